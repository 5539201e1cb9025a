#!/usr/bin/env bash
# Usage: debian-root-customize.sh ROOT
# Fits a fresh Debian root to a lab host. debian-root.sh has mmdebstrap call it.
set -euo pipefail
cd "${1:?}/etc"

# These would reach past the host's namespaces, or wait for what it lacks.
masked=(
	systemd-{sysctl,modules-load,binfmt,pstore,random-seed,remount-fs,firstboot,repart,logind,udevd,udev-trigger,timesyncd}.service
	modprobe@.service systemd-journald-audit.socket proc-sys-fs-binfmt_misc.{automount,mount}
	sys-kernel-{config,debug,tracing}.mount sys-fs-fuse-connections.mount dev-hugepages.mount
	getty.target {apt-daily,apt-daily-upgrade,dpkg-db-backup,fstrim,e2scrub_all}.timer
)
for unit in "${masked[@]}"; do
	ln -sf /dev/null "systemd/system/$unit"
done
printf 'ReadKMsg=no\nAudit=\n' >>systemd/journald.conf
rm -f init.d/* runlevels/*/*

# The lab gives each host its own.
rm -f ssh/ssh_host_* hostname machine-id ../var/lib/dbus/machine-id resolv.conf apt/sources.list

# Without RSA, whose key would take longer than the rest of the boot.
cat >ssh/make-host-keys <<'END'
#!/bin/sh -e
for type in ecdsa ed25519; do
	key=/etc/ssh/ssh_host_${type}_key
	[ -f "$key" ] || ssh-keygen -q -t "$type" -N '' -f "$key"
done
END

mkdir systemd/system/ssh.service.d
cat >systemd/system/ssh.service.d/host-keys.conf <<'END'
[Service]
ExecStartPre=
ExecStartPre=/etc/ssh/make-host-keys
END

cat >init.d/ssh <<'END'
#!/sbin/openrc-run
command=/usr/sbin/sshd
pidfile=/run/sshd.pid

start_pre() {
	checkpath --directory --mode 0755 /run/sshd && /etc/ssh/make-host-keys
}
END
chmod 755 ssh/make-host-keys init.d/ssh
ln -s /etc/init.d/ssh runlevels/default/ssh
