#!/usr/bin/env bash
# Usage: debian-root.sh ARCHIVE [PACKAGE,...]
# Writes the root file system for lab hosts with an init system: the machine's own release, with systemd, OpenRC, sshd and those packages.
set -euo pipefail
# shellcheck source=hack/apt.sh
source "$(dirname "$0")/apt.sh"

archive=$1
"$hack/install-packages.sh" mmdebstrap

# shellcheck source=/dev/null
release=$(source /etc/os-release && echo "$VERSION_CODENAME")

# The machine's own sources, so that a local mirror is used.
find_sources() {
	# shellcheck disable=SC2016 # apt fills these in.
	mapfile -t sources < <(apt-get indextargets --format '$(ORIGIN) deb $(REPO_URI) $(RELEASE) $(COMPONENT)' \
		'Identifier: Packages' "Release: $release" | sed -En 's/^(Debian|Ubuntu) //p' | sort -u)
	((${#sources[@]} > 0))
}
retry_after_update find_sources

"$hack/as-root.sh" mmdebstrap --mode=root --variant=essential --format=tar \
	--include=systemd,dbus,openrc,openssh-server,sudo,opendoas,iproute2,netbase,procps"${2:+,$2}" \
	--dpkgopt='path-exclude=/usr/share/'{doc,info,locale,man}'/*' \
	--customize-hook="$hack/debian-root-customize.sh" \
	"$release" - "${sources[@]}" >"$archive"
