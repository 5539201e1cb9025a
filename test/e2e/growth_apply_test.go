package e2e

import (
	"errors"
	"fmt"
	"slices"
	"testing"
)

func (s site) machines(t *testing.T, prefix string, firstAddress, count int) (hosts []host) {
	for i := range count {
		hosts = append(hosts, s.machine(t, machineSpec(fmt.Sprint(prefix, i+1), fmt.Sprint("192.0.2.", firstAddress+i))))
	}
	return hosts
}

func entries(role string, hosts ...host) (all []string) {
	for _, h := range hosts {
		all = append(all, entry(h, role))
	}
	return all
}

// podHost is the entry of a host that runs the test images.
func (d desk) podHost(t *testing.T, h host, role string, fields ...string) string {
	d.carry(t, "probe.tar", "/root/probe.tar")
	return entry(h, role, append(fields, flags(), "files: [{src: probe.tar, dstDir: "+dataDir+"/images}]")...)
}

// TestApplyGrows takes a cluster from a single host to five controllers, back to three, and onto other hosts.
func TestApplyGrows(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	d, c, w1 := s.desk(t), s.machines(t, "c", 10, 5), s.machines(t, "w", 20, 1)[0]
	first, worker := d.podHost(t, c[0], "controller+worker", "noTaints: true"), d.podHost(t, w1, "worker")
	var admin cluster
	var token string
	step := steps(t)
	step("SingleToThree", func(t *testing.T) {
		d.declare(t, []string{d.podHost(t, c[0], "single")})
		d.apply(t)
		admin = d.admin(t, c[0])
		admin.run(t, probePod("first", c[0]))
		token = admin.storeBeforeBackup(t)
		pods := workload(t, c[0])
		d.declare(t, append(entries("controller", c[1:3]...), first, worker))
		d.says(t, []string{"apply", "--dry-run"}, "move the objects from")
		d.apply(t, "tolerates 1 failed controller")
		awaitVoters(t, c[:3]...)
		sameWorkload(t, pods, c[0])
		equal(t, "the Secret", c[2].atoll(t, "kubectl", "get", "secret/kept", "-o", "jsonpath={.data.key}"), "dmFsdWU=")
		admin.run(t, probePod("one", w1))
		admin.kubectl(t, "delete", "pod", "first")
	})
	step("Five", func(t *testing.T) {
		d.declare(t, append(entries("controller", c[1:]...), first, worker))
		check := untouched(t, c[1], c[2], w1)
		d.apply(t, "tolerates 2 failed controllers")
		check()
		awaitVoters(t, c...)
		awaitHealthy(t, append(c, w1)...)
	})
	step("NoRemovalThatCostsTheQuorum", func(t *testing.T) {
		must(t, errors.Join(c[3].Remove(), c[4].Remove()))
		d.declare(t, append(entries("controller", c[1]), entry(c[2], "controller", "reset: true"), first, worker))
		check := untouched(t, c[2])
		d.fails(t, []string{"apply", "--force"}, "quorum")
		check()
		awaitWrite(t, admin, "without", "two of five")
	})
	step("ShrinksByTheDeadAndReplacesOne", func(t *testing.T) {
		dead := []string{"role: controller, hostname: c4, ssh: {address: 192.0.2.13}, reset: true", "role: controller, hostname: c5, ssh: {address: 192.0.2.14}, reset: true"}
		d.declare(t, slices.Concat(entries("controller", c[1:3]...), dead, []string{first, worker}))
		d.says(t, []string{"apply", "--force"})
		awaitVoters(t, c[:3]...)

		must(t, c[2].Remove())
		c[2] = s.machine(t, machineSpec("c3", "192.0.2.33"))
		d.declare(t, append(entries("controller", c[1:3]...), first, worker))
		d.apply(t, "dismissing the controller c3")
		awaitVoters(t, c[:3]...)
		awaitHealthy(t, c[0], c[1], c[2], w1)
	})
	step("RestoresThreeAtNewAddresses", func(t *testing.T) {
		d.says(t, []string{"backup", "-o", "site.tar.gz", "--no-images"})
		pods := workload(t, w1)
		must(t, errors.Join(c[0].Remove(), c[1].Remove(), c[2].Remove()))
		n := s.machines(t, "n", 40, 3)
		d.declare(t, append(entries("controller", n...), worker))
		d.says(t, []string{"apply", "--restore-from", "site.tar.gz"}, "restoring the backup")
		awaitVoters(t, n...)
		awaitHealthy(t, append(n, w1)...)
		sameWorkload(t, pods, w1)
		for _, h := range n {
			equal(t, "the Secret", h.atoll(t, "kubectl", "get", "secret/kept", "-o", "jsonpath={.data.key}"), "dmFsdWU=")
			must(t, errorOf(w1.asRobot(t, token, h.Address().String()+":6443", w1.read(t, dataDir+"/pki/ca.crt")).Discovery().ServerVersion()))
			cluster{controller: h}.awaitLogs(t, "one")
		}
	})
}
