#!/usr/bin/env bash
# Usage: fetch-packages.sh DIR PACKAGE...
# Unpacks the packages and all they depend on into DIR/<package>/, each with its DEBIAN/control.
# Nothing is installed, so no service starts. DIR/complete marks success.
set -euo pipefail
# shellcheck source=hack/apt.sh
source "$(dirname "$0")/apt.sh"

dir=$1
shift

download() {
	local plan names
	# With an empty status file, apt plans for a machine that has nothing installed.
	plan=$(LC_ALL=C apt-get --simulate --no-install-recommends -o Dir::State::status=/dev/null \
		-o Dir::Cache::pkgcache= install "$@") || return
	mapfile -t names < <(awk '$1 == "Inst" { print $2 }' <<<"$plan")
	# The user is named because apt's own, _apt, may not be able to write here.
	apt-get -qq -o Dir::State::status=/dev/null -o Dir::Cache::pkgcache= -o APT::Sandbox::User="$(id -un)" \
		download "${names[@]}"
}

rm -rf "$dir"
mkdir -p "$dir"
cd "$dir"
retry_after_update download "$@"
for deb in *.deb; do
	dpkg-deb --raw-extract "$deb" "${deb%%_*}"
	rm "$deb"
done
touch complete
