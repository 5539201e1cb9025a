package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"atoll.dev/atoll/internal/lab"
)

// TestGrowth moves a single host from SQLite to etcd, and has controllers join it.
func TestGrowth(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	c1, c2, c3 := s.host(t, lab.HostSpec{Name: "c1"}), s.host(t, lab.HostSpec{Name: "c2"}), s.host(t, lab.HostSpec{Name: "c3"})
	c1.load(t, "nginx.tar", "probe.tar")
	c := found(t, c1, withPods("controller", "--single")...)
	c.deployWeb(t)
	c.run(t, probePod("one", c1))
	c.storeBeforeBackup(t)
	for _, value := range []string{"first", "second"} {
		awaitWrite(t, c, "rewritten", value)
		awaitWrite(t, c, "deleted", value)
	}
	c.kubectl(t, "delete", "configmap", "deleted")
	c.kubectl(t, "-n", "default", "create", "quota", "generous", "--hard=pods=50")
	objects := func(on host) string {
		return on.atoll(t, "kubectl", "get", "namespaces,services,deployments,replicasets,pods,secrets,serviceaccounts,resourcequotas,clusterroles,nodes,configmaps",
			"-o", `jsonpath={range .items[*]}{.kind} {.metadata.name} {.metadata.uid} {.data}{"\n"}{end}`)
	}
	before, pods, step := objects(c1), workload(t, c1), steps(t)
	keepsAll := func(t *testing.T, on host) {
		t.Helper()
		now := objects(on)
		must(t, containing(now, slices.Collect(strings.Lines(before))...))
		equal(t, "having the deleted object", strings.Contains(now, "ConfigMap deleted"), false)
	}
	joinFrom := func(t *testing.T, h host) {
		h.write(t, tokenFile, c.token(t, "--role=controller"))
		h.start(t, "controller", "--token-file", tokenFile)
	}

	step("MovesToEtcd", func(t *testing.T) {
		grown := withPods("controller", "--enable-worker", "--no-taints")
		c1.stop(t)
		c1.refuses(t, grown, "the cluster has kine on sqlite", "atoll etcd migrate")
		must(t, containing(c1.atoll(t, "etcd", "migrate"), "move to etcd at the next start"))
		// The first try loses its power once etcd runs.
		c1.start(t, grown...)
		for deadline := time.Now().Add(patience); errorOf(c1.process("etcd")) != nil; time.Sleep(5 * time.Millisecond) {
			equal(t, "waiting for etcd in vain", time.Now().After(deadline), false)
		}
		must(t, c1.KillDaemon(t.Context()))
		c = found(t, c1, grown...)
		keepsAll(t, c1)
		awaitVoters(t, c1)
		must(t, containing(c1.read(t, dataDir+"/db/state.db.before-etcd")[:16], "SQLite format 3"))
		must(t, containing(c1.atoll(t, "etcd", "migrate"), "in etcd already"))
		c.awaitLogs(t, "one")
		c.awaitFetch(t, "one", "http://web/", "200 ")
		sameWorkload(t, pods, c1)
	})
	step("StuckLearnerMakesWay", func(t *testing.T) {
		c2.nft(t, "table ip site { chain input { type filter hook input priority 0; tcp dport 2380 drop; }; }")
		joinFrom(t, c2)
		c1.awaitStatus(t, "is joining, but does not answer there")
		eventually(t, func() error {
			must(t, put(t.Context(), c, "meanwhile", time.Now().String()))
			return voters(t, c1)
		})
		joinFrom(t, c3)
		awaitVoters(t, c1, c3)
		awaitHealthy(t, c1, c3)
		keepsAll(t, c3)
	})
	step("ThirdController", func(t *testing.T) {
		must(t, c2.StopDaemon(t.Context()))
		must(t, errorOf(c2.WaitDaemon(t.Context())))
		c2.nft(t, "delete table ip site")
		c2.atoll(t, "reset")
		joinFrom(t, c2)
		awaitVoters(t, c1, c2, c3)
		awaitHealthy(t, c1, c2, c3)
		sameWorkload(t, pods, c1)
		cut(t, c1)
		awaitWrite(t, c2.client(t, c2.atoll(t, "kubeconfig", "admin")), "without", "the first")
		keepsAll(t, c2)
	})
}
