#!/usr/bin/env bash
# Usage: fetch-packages.sh DIR PACKAGE...
# Unpacks the packages and all they depend on into DIR/<package>/, each with its DEBIAN/control.
# Nothing is installed, so no service starts. DIR/complete marks success.
# With DEB_ARCH they are those of that architecture, and with DEB_RELEASE of that release of Debian.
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

# Gives apt package lists of its own, so that the machine's stay as they are.
use_other_lists() {
	state=$(mktemp -d)
	trap 'rm -rf "$state"' EXIT
	mkdir -p "$state/lists/partial"
	retry_after_update find_sources
	printf '%s\n' "${sources[@]// $release / ${DEB_RELEASE:-$release} }" >"$state/sources.list"
	cat >"$state/apt.conf" <<-END
		APT::Architecture "$DEB_ARCH"; APT::Architectures { "$DEB_ARCH"; }; APT::Sandbox::User "$(id -un)";
		Dir::State::lists "$state/lists"; Dir::Cache "$state"; Dir::Etc::SourceList "$state/sources.list"; Dir::Etc::SourceParts "-";
	END
	export APT_CONFIG=$state/apt.conf
	apt-get -qq --error-on=any update
}

rm -rf "$dir"
mkdir -p "$dir"
cd "$dir"
if [[ -n ${DEB_ARCH:-} ]]; then
	use_other_lists
	download "$@"
else
	retry_after_update download "$@"
fi
for deb in *.deb; do
	dpkg-deb --raw-extract "$deb" "${deb%%_*}"
	rm "$deb"
done
printf %s "${DEB_RELEASE:+Debian $DEB_RELEASE}" >complete
