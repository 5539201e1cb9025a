#!/usr/bin/env bash
# Usage: busybox-root.sh PACKAGES ARCHIVE
# Writes a root file system whose only programs are BusyBox and OpenRC, as on Alpine. PACKAGES is from fetch-packages.sh.
set -euo pipefail

packages=$1 archive=$2
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT

mkdir -p "$root"/{usr/{bin,sbin,lib,lib64,local/bin},root,run,tmp,var/log}
for dir in bin sbin lib lib64; do ln -s "usr/$dir" "$root/$dir"; done
ln -s ../run "$root/var/run"
for package in "$packages"/{openrc,busybox-static,lib*}; do
	tar -C "$package" --exclude=./DEBIAN --exclude=./usr/share -c . | tar -C "$root" --keep-directory-symlink -x
done
for applet in $("$root/bin/busybox" --list); do
	[[ -e $root/bin/$applet || -e $root/sbin/$applet ]] || ln -s busybox "$root/bin/$applet"
done

# The stock services would reach past a lab host's namespaces.
rm -rf "$root"/etc/{init.d,runlevels}
mkdir -p "$root"/etc/{init.d,runlevels/{sysinit,boot,default,shutdown}}
echo 'root:x:0:0:root:/root:/bin/sh' >"$root/etc/passwd"
printf 'root:x:0:\nuucp:x:10:\n' >"$root/etc/group"
chmod 755 "$root"
chmod 1777 "$root/tmp"
tar -C "$root" --owner=0 --group=0 -cf "$archive" .
