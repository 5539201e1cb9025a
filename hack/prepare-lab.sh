#!/usr/bin/env bash
# Loads the one kernel module that lab hosts need and that the kernel does not load on demand.
# A lab itself changes nothing on the machine, so this is the caller's step.
set -euo pipefail
cd "$(dirname "$0")/.."

[[ ! -e /proc/sys/net/bridge/bridge-nf-call-iptables ]] || exit 0
echo "Loading the kernel module br_netfilter, which Services between pods on one node need." >&2
hack/install-packages.sh kmod
hack/as-root.sh env PATH=/usr/sbin:/sbin:/usr/bin:/bin modprobe br_netfilter
