#!/usr/bin/env bash
# Usage: vm-disk.sh DIR
# Writes disk.img, vmlinuz and initrd.img of the machine's own release of Debian, and the key that opens it as root.
set -euo pipefail
# shellcheck source=hack/apt.sh
source "$(dirname "$0")/apt.sh"

dir=$(realpath "$1")
"$hack/install-packages.sh" mmdebstrap e2fsprogs openssh-client
retry_after_update find_sources

rm -f "$dir"/key*
ssh-keygen -q -t ed25519 -N '' -C vm-test -f "$dir/key"
"$hack/as-root.sh" mmdebstrap --mode=root --variant=essential --format=null --architectures=amd64 \
	--include=linux-image-cloud-amd64,systemd-sysv,udev,dbus,e2fsprogs,openssh-server,iproute2,netbase,procps,nftables,iptables,ipset,ipvsadm,docker.io,apparmor,selinux-policy-default \
	--dpkgopt='path-exclude=/usr/share/'{doc,info,locale,man}'/*' \
	--customize-hook="$(printf '%q "$1" %q %q' "$hack/vm-customize.sh" "$dir" "$(id -u)")" \
	"$release" /dev/null "${sources[@]}"
