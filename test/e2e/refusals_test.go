package e2e

import (
	"strings"
	"testing"
)

// TestApplyRefusals checks that nothing is changed until every host is fit.
func TestApplyRefusals(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	d := s.desk(t)
	c, w1, w2 := s.machine(t, machineSpec("c", "192.0.2.3")), s.machine(t, machineSpec("w1", "192.0.2.4")), s.machine(t, machineSpec("w2", "192.0.2.5"))
	apply := []string{"apply"}
	part := func(name string, run func(*testing.T)) {
		t.Run(name, func(t *testing.T) {
			run(t)
			blank(t, c, w1, w2)
		})
	}

	part("DryRun", func(t *testing.T) {
		d.declare(t, []string{
			entry(c, "controller", `environment: {TOKEN: hunter2}`, `hooks: {apply: {before: ["touch /root/hooked"]}, connect: {after: ["touch /root/hooked"]}}`),
			entry(w1, "controller+worker"), entry(w2, "worker"),
		})
		plan := d.says(t, []string{"apply", "--dry-run"}, "recorded", "SHA256:", "gets the address 192.0.2.3", "found the cluster", "join as w2",
			"+ --data-dir=/var/lib/k0s", "hook apply.before: touch /root/hooked", "two controllers tolerate no failure", "tolerates no failed controller")
		if strings.Contains(plan, "hunter2") || strings.Contains(plan, "10.0.2.15") {
			t.Errorf("the plan shows a secret or the shared address:\n%s", plan)
		}
		c.sh(t, "test ! -e /root/hooked")
	})

	part("AllProblemsAtOnce", func(t *testing.T) {
		w1.addUser(t, "nell", unprivileged)
		// Hosts share the machine's clock, so this one only says that its own is wrong.
		w2.sh(t, `printf '#!/bin/sh\nexec /usr/bin/date -d "+1 hour" "$@"\n' >/usr/local/sbin/date; chmod +x /usr/local/sbin/date
			mkdir /small; mount -t tmpfs -o size=8m,noexec none /small`)
		defer w2.sh(t, "rm /usr/local/sbin/date; umount /small")
		d.declare(t, []string{
			entry(c, "controller", "hostname: w2", "privateAddress: 10.0.2.15", "k0sBinaryPath: /usr/bin/ssh"),
			"role: worker, ssh: {address: 192.0.2.4, user: nell}",
			entry(w2, "worker", "dataDir: /small/k0s", "privateAddress: 192.0.2.55", "files: [{src: absent.tar, dstDir: /tmp}]"),
		})
		d.fails(t, apply, "nothing was changed", "has the address 10.0.2.15 too", "k0sctl.yaml:6: spec.hosts[0].privateAddress", "is not atoll",
			"sudo", "192.0.2.55 is no address of this host", "is also named w2", "noexec", "/small has 8.0 MiB free", "its clock is", "absent.tar")
	})

	d.declare(t, []string{entry(c, "controller"), entry(w1, "worker")})
	for name, verdict := range map[string]string{"PortsDropped": "drop", "PortsRejected": "reject with tcp reset"} {
		part(name, func(t *testing.T) {
			c.nft(t, `table ip wall { chain input { type filter hook input priority 0; tcp dport 8132 `+verdict+`; }; }`)
			defer c.nft(t, "delete table ip wall")
			d.fails(t, apply, "nothing was changed", "192.0.2.4: it cannot reach 192.0.2.3 at 192.0.2.3 (TCP 8132)", "spec.hosts[0].privateAddress")
		})
	}

	part("HostOfK0s", func(t *testing.T) {
		// k0s cannot be installed here; these are the files that it leaves.
		w1.sh(t, `mkdir -p /var/lib/k0s/pki; echo theirs >/var/lib/k0s/kubelet.conf`)
		defer w1.sh(t, "rm -r /var/lib/k0s")
		w2.sh(t, `printf '[Service]\nExecStart=/usr/local/bin/k0s worker\n' >/etc/systemd/system/k0sworker.service`)
		defer w2.sh(t, "rm /etc/systemd/system/k0sworker.service")
		hook := `hooks: {connect: {after: ["touch /root/hooked"]}}`
		d.declare(t, []string{entry(c, "controller"), entry(w1, "worker", "reset: true", hook), entry(w2, "worker")})
		for _, args := range [][]string{{"apply", "--force"}, {"reset", "--force"}} {
			d.fails(t, args, "192.0.2.4: /var/lib/k0s holds a node that atoll did not write", "192.0.2.5: it has the service /etc/systemd/system/k0sworker.service")
		}
		equal(t, "k0s's file", w1.sh(t, "test ! -e /root/hooked; cat /var/lib/k0s/kubelet.conf"), "theirs")
	})

	part("OtherVersion", func(t *testing.T) {
		d.declare(t, []string{entry(c, "controller")}, "  k0s: {version: v1.36.3+k0s.0}")
		d.fails(t, apply, "spec.k0s.version", "1.36")
		own := strings.TrimSpace(d.atoll(t, "version"))
		d.declare(t, []string{entry(c, "controller")}, "  k0s: {version: "+own+"99}")
		d.fails(t, apply, "the file asks for "+own+"99, and the executable is "+own)
	})
}
