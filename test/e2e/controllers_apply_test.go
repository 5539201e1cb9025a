package e2e

import (
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// TestApplyControllers takes three controllers through loss, replacement, removal and reset.
func TestApplyControllers(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	d := s.desk(t)
	c1, c2, c3 := s.machine(t, machineSpec("c1", "192.0.2.3")), s.machine(t, machineSpec("c2", "192.0.2.4")), s.machine(t, machineSpec("c3", "192.0.2.5"))
	c2.addUser(t, "pat", withSudoPassword)
	d.sh(t, `printf '#!/bin/sh\necho "%s"\n' "$1" >/root/askpass; chmod +x /root/askpass`, userPassword)
	hosts := []string{entry(c1, "controller"), "role: controller, ssh: {address: 192.0.2.4, user: pat}", entry(c3, "controller+worker", flags())}
	const settings = "  k0s: {dynamicConfig: true, config: {spec: {workerProfiles: [{name: %s}]}}}"
	profile := "small"
	declare := func(t *testing.T) { d.declare(t, hosts, fmt.Sprintf(settings, profile)) }
	members := func(t *testing.T, on host) int { return strings.Count(on.atoll(t, "etcd", "member-list"), ":2380") }
	var c cluster
	part := func(name string, run func(*testing.T)) {
		if !t.Failed() {
			t.Run(name, run)
		}
	}

	part("Founds", func(t *testing.T) {
		declare(t)
		d.fails(t, []string{"apply"}, "192.0.2.4", "password")
		must(t, containing(d.sh(t, "cd /root; HOME=/root SUDO_ASKPASS=/root/askpass atoll cluster apply 2>&1"), "192.0.2.5: Ready", "tolerates 1 failed controller"))
		hosts[1] = entry(c2, "controller")
		declare(t)
		equal(t, "the number of members", members(t, c1), 3)
		c = d.admin(t, c2)
		c.awaitTaints(t, "c3", "node-role.kubernetes.io/control-plane:NoSchedule")
		d.changesNothing(t, c1, c2, c3)
	})

	part("DynamicConfig", func(t *testing.T) {
		profiles := func() string {
			return c.kubectl(t, "-n", "kube-system", "get", "clusterconfig", "k0s", "-o", "jsonpath={.spec.workerProfiles[*].name}")
		}
		edit := `cd /root; HOME=/root EDITOR="sed -i $1" atoll cluster config edit 2>&1 || true`
		must(t, containing(d.sh(t, edit, "s/small/Not_Valid/"), "workerProfiles", "the config was not changed"))
		d.sh(t, edit, "s/small/edited/")
		equal(t, "the profiles", profiles(), "edited")
		d.says(t, []string{"config", "status"}, "SuccessfulReconcile")
		d.apply(t, "the dynamic config differs", "nothing was changed")
		equal(t, "the profiles", profiles(), "edited")

		profile, hosts[2] = "large", entry(c3, "controller+worker", "noTaints: true", flags())
		declare(t)
		d.apply(t, "192.0.2.3: restarting\n192.0.2.3: restarted\n192.0.2.4: restarting\n192.0.2.4: restarted\n192.0.2.5: restarting")
		equal(t, "the profiles", profiles(), "large")
		c.awaitTaints(t, "c3")
	})

	part("WipedController", func(t *testing.T) {
		system, err := c.CoreV1().Namespaces().Get(t.Context(), metav1.NamespaceSystem, metav1.GetOptions{})
		must(t, err)
		c1.sh(t, "k0s stop; k0s reset")
		for _, h := range []host{c2, c3} {
			h.nft(t, `table ip cut { chain input { type filter hook input priority 0; tcp dport 22 reject with tcp reset; }; }`)
		}
		d.fails(t, []string{"apply", "--force"}, "192.0.2.4", "192.0.2.5", "none is founded while another may have it")
		equal(t, "what c1 has", c1.sh(t, "ls -A /var/lib/k0s 2>/dev/null || true"), "")
		for _, h := range []host{c2, c3} {
			h.nft(t, "delete table ip cut")
		}

		check := untouched(t, c2, c3)
		d.apply(t, "dismissing the controller c1", "192.0.2.3: joining")
		check()
		equal(t, "the number of members", members(t, c1), 3)
		equal(t, "the cluster that c1 is in", c1.atoll(t, "kubectl", "get", "namespace", "kube-system", "-o", "jsonpath={.metadata.uid}"), string(system.UID))
	})

	part("Shrinks", func(t *testing.T) {
		hosts[2] += ", reset: true"
		declare(t)
		const stamp, foreign = "_c3_20250101T000000Z.tar.gz", "atoll_00000000_c3_20250101T000000Z.tar.gz"
		c3.write(t, dataDir+"/backups/atoll_"+c.kubectl(t, "get", "namespace", "kube-system", "-o", "jsonpath={.metadata.uid}")[:8]+stamp, "this cluster's keys")
		c3.write(t, dataDir+"/backups/"+foreign, "an earlier cluster")
		d.apply(t, "two controllers tolerate no failure", "dismissing the controller c3", "192.0.2.5: removed", "the scheduled backups in /var/lib/k0s/backups stay")
		equal(t, "the backups that stay", c3.sh(t, "ls /var/lib/k0s/backups"), foreign)
		blank(t, c3)
		equal(t, "the number of members", members(t, c1), 2)
		equal(t, "the nodes", c.kubectl(t, "get", "nodes", "-o", "name"), "")

		// The one that leaves is the one that the run began to work through.
		hosts[0] += ", reset: true"
		declare(t)
		d.apply(t, "192.0.2.3: removed")
		blank(t, c1)
		equal(t, "the number of members", members(t, c2), 1)
	})

	part("EncryptedBackupAndReset", func(t *testing.T) {
		c.kubectl(t, "create", "configmap", "kept")
		d.sh(t, "ssh-keygen -y -f "+operatorKeyFile+" >/root/key.pub")
		d.says(t, []string{"backup", "-o", "site.age", "--encrypt-to", "key.pub"})
		d.fails(t, []string{"apply", "--restore-from", "site.age", "--identity", operatorKeyFile}, "a backup is restored only onto blank controllers")

		// script gives the command a terminal.
		const onTerminal = `cd /root; echo "$1" | HOME=/root TERM=xterm script -qec "atoll cluster reset" /dev/null || true`
		check := untouched(t, c2)
		must(t, containing(d.sh(t, onTerminal, "yes"), "192.0.2.4 (controller, data in /var/lib/k0s)", "that is not the cluster's name"))
		check()
		must(t, containing(d.sh(t, onTerminal, "site"), "192.0.2.4: wiping (0s)", "\x1b[1A\x1b[J", "site is gone"))
		blank(t, c1, c2, c3)

		d.fails(t, []string{"apply", "--restore-from", "site.age"}, "--identity")
		d.sh(t, "head -c -100 /root/site.age >/root/cut.age")
		d.fails(t, []string{"apply", "--restore-from", "cut.age", "--identity", operatorKeyFile}, "the backup cannot be restored, so nothing was changed")
		blank(t, c2)
		d.says(t, []string{"apply", "--restore-from", "site.age", "--identity", operatorKeyFile})
		c.kubectl(t, "get", "configmap", "kept")
	})
}
