#!/bin/sh
# The files lie one level below PGDATA: the root of a volume is seldom this user's own, which the
# server insists on, and a first start that is cut off must leave nothing that looks whole.
set -eu
cluster=$PGDATA/cluster
if [ ! -d "$cluster" ]; then
	printf '%s\n' "${POSTGRES_PASSWORD:?must be set for the first start}" >/tmp/password
	rm -rf "$cluster.new"
	initdb --pgdata="$cluster.new" --username=postgres --pwfile=/tmp/password --no-locale --encoding=UTF8 \
		--auth-local=trust --auth-host=scram-sha-256 --no-instructions
	rm /tmp/password
	echo 'host all all all scram-sha-256' >>"$cluster.new/pg_hba.conf"
	mv "$cluster.new" "$cluster"
	busybox sync -f "$cluster"
fi
# A kubelet that applies fsGroup opens the directory to the group.
chmod 0700 "$cluster"
exec postgres -D "$cluster" -c 'listen_addresses=*' -c jit=off -c shared_buffers=16MB "$@"
