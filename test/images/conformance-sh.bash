#!/bin/bash
# Debian's ash drops variables with a dash in their names, and bash words its errors differently. The suite looks for both.
mapfile -d '' variables </proc/self/environ
for variable in "${variables[@]}"; do
	[[ ${variable%%=*} != *-* ]] || exec -a "$0" /bin/bash "$@"
done
exec -a "$0" /bin/busybox "$@"
