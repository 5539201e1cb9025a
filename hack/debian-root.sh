#!/usr/bin/env bash
# Usage: debian-root.sh ARCHIVE [PACKAGE,...]
# Writes the root file system for lab hosts with an init system: the machine's own release, with systemd, OpenRC, sshd and those packages.
set -euo pipefail
# shellcheck source=hack/apt.sh
source "$(dirname "$0")/apt.sh"

archive=$1
"$hack/install-packages.sh" mmdebstrap

retry_after_update find_sources

"$hack/as-root.sh" mmdebstrap --mode=root --variant=essential --format=tar \
	--include=systemd,dbus,openrc,openssh-server,sudo,opendoas,iproute2,netbase,procps"${2:+,$2}" \
	--dpkgopt='path-exclude=/usr/share/'{doc,info,locale,man}'/*' \
	--customize-hook="$hack/debian-root-customize.sh" \
	"$release" - "${sources[@]}" >"$archive"
