#!/usr/bin/env bash
# Usage: vm-customize.sh ROOT DIR OWNER
# Fits a fresh Debian root to QEMU, and writes it to DIR for that user. vm-disk.sh has mmdebstrap call it.
set -euo pipefail
dir=$2 owner=$3
cd "${1:?}"

echo vm >etc/hostname
printf '127.0.0.1 localhost\n127.0.1.1 vm\n' >etc/hosts
echo '/dev/vda / ext4 defaults 0 1' >etc/fstab
: >etc/resolv.conf
printf '[Match]\nName=en*\n[Network]\nAddress=10.0.2.15/24\nGateway=10.0.2.2\n' >etc/systemd/network/wired.network
install -D -m 600 "$dir/key.pub" root/.ssh/authorized_keys
cp etc/ssh/ssh_host_ed25519_key.pub "$dir/host.pub"
systemctl --root=. enable systemd-networkd
# Only the test of the image starts Docker.
systemctl --root=. disable docker.service docker.socket containerd.service
systemctl --root=. mask getty.target {apt-daily,apt-daily-upgrade,dpkg-db-backup,fstrim,e2scrub_all}.timer

cp boot/vmlinuz-* "$dir/vmlinuz"
cp boot/initrd.img-* "$dir/initrd.img"
# A bind mount shows the tree without the /dev, /proc and /sys that are mounted in it now.
view=$(mktemp -d)
mount --bind . "$view"
trap 'umount "$view" && rmdir "$view"' EXIT
rm -f "$dir/disk.new"
mke2fs -q -t ext4 -d "$view" "$dir/disk.new" 16G
chown "$owner" "$dir"/{disk.new,vmlinuz,initrd.img,host.pub}
mv "$dir/disk.new" "$dir/disk.img"
