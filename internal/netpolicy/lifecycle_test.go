package netpolicy_test

import (
	"fmt"
	"net/netip"
	"os"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/netpolicy"
	"atoll.dev/atoll/internal/netpolicy/attach"
	"atoll.dev/atoll/internal/netpolicy/enforce"
)

// spare is a slot that guardedWorld leaves free.
const spare = 4

func (n *node) want(reaches bool, from, to netip.Addr) {
	n.t.Helper()
	if n.delivers(n.udp(from, to)) != reaches {
		n.t.Fatalf("%s reaches %s is not %t with\n%s", from, to, reaches, n.ruleset())
	}
}

func (n *node) admit(slot int, pod *corev1.Pod) error {
	return n.Admit(n.t.Context(), n.lease(slot, pod))
}

func (n *node) use(w world) {
	n.Use(published(n.t, &n.compiler, w.Cluster))
	hosttest.Must(n.t, n.Sync(n.t.Context()))
}

func (n *node) wantWarning(parts ...string) {
	n.t.Helper()
	err := n.Sync(n.t.Context())
	if hosttest.WantError(n.t, err, parts...); !health.IsWarning(err) {
		n.t.Errorf("%v is no warning", err)
	}
}

func TestNewPodWaitsForItsRules(t *testing.T) {
	onNode(t, func(n *node) {
		w := guardedWorld()
		n.become(t, w)
		n.Patience = time.Hour
		pod := runningPod("one", "second-friend", spare)
		pod.Labels["app"], pod.Status.PodIPs = "friend", nil
		request, admitted := n.lease(spare, pod), make(chan error)
		go func() { admitted <- n.Admit(t.Context(), request) }()
		hosttest.Must(t, n.Sync(t.Context()))
		n.want(false, v4(stranger), v4(spare))
		n.want(false, v6(spare), outsiders[2])

		w.Pods = append(w.Pods, pod)
		n.Use(published(t, &n.compiler, w.Cluster))
		hosttest.Must(t, <-admitted)
		// The API does not know its address yet.
		n.want(true, v4(spare), v4(server))
		n.want(true, v4(stranger), v4(spare))
	})
}

func TestPodThatTheLeaderNeverNames(t *testing.T) {
	onNode(t, func(n *node) {
		w := guardedWorld()
		n.become(t, w)
		hosttest.Must(t, n.admit(spare, runningPod("two", "unguarded", spare)))
		n.want(true, v4(stranger), v4(spare))
		n.want(false, v4(spare), v4(server))

		// It has the name of a pod in the feed, as in a StatefulSet.
		pod := runningPod("one", "friend", spare+1)
		pod.UID = "another"
		hosttest.Must(t, n.admit(spare+1, pod))
		n.want(false, v4(stranger), v4(spare+1))
		n.want(false, v4(spare+1), v4(stranger))
		n.wantWarning("the pod one/friend is cut off")

		// The kubelet gives a static pod a UID of its own.
		mirror := pod.DeepCopy()
		mirror.UID, mirror.Annotations = "the mirror's", map[string]string{corev1.MirrorPodAnnotationKey: "another"}
		w.Pods[friend] = mirror
		hosttest.Shell(t, fmt.Sprintf("cd %s/atoll; rm %s %s", leases, v4(friend), v6(friend)))
		n.use(w)
		n.want(true, v4(spare+1), v4(server))
	})
}

func TestAddressOfADeletedPod(t *testing.T) {
	onNode(t, func(n *node) {
		w := guardedWorld()
		heir := runningPod("one", "heir", friend)
		heir.Status.PodIPs, w.Pods = nil, append(w.Pods, heir)
		n.become(t, w)
		old := n.udp(v4(friend), v4(server))
		if !n.delivers(old) || !n.delivers(old.reply()) {
			t.Fatal("the friend has no connection")
		}
		hosttest.Must(t, n.admit(friend, heir))
		if n.delivers(old) {
			t.Error("the new pod has inherited a connection")
		}
		n.want(false, v6(friend), v6(server))
		n.want(true, v4(friend), v4(stranger))
		// Other nodes still take the address for the friend's.
		remote := slotAddrs(otherNode, 0)[0]
		n.want(false, v4(friend), remote)
		n.want(false, remote, v4(friend))
		n.want(true, v4(friend), outsiders[0])
		n.wantWarning("one/heir is cut off from other nodes' pods")

		w.Pods[friend].Status.Phase = corev1.PodSucceeded
		n.use(w)
		n.want(true, v4(friend), remote)
	})
}

func TestWithoutPoliciesThereAreNoRules(t *testing.T) {
	onNode(t, func(n *node) {
		n.Patience, n.Courtesy = time.Hour, time.Hour
		// With no feed, as under a leader of an earlier version, and with an empty one.
		hosttest.Must(t, n.admit(server, runningPod("one", "server", server)))
		n.use(world{})
		hosttest.Must(t, n.admit(friend, runningPod("one", "friend", friend)))
		if _, err := os.Stat(nftLog); err == nil {
			t.Error("nft was run")
		}
		// The runtime has recorded neither pod yet.
		n.use(guardedWorld())
		n.want(true, v4(friend), v4(server))
		n.want(false, outsiders[0], v4(server))
		n.use(world{})
		if rules := n.ruleset(); rules != "" {
			t.Errorf("rules are left:\n%s", rules)
		}
	})
}

func TestNoPodStartsAheadOfTheFirstFeed(t *testing.T) {
	onNode(t, func(n *node) {
		n.Expect(true)
		hosttest.WantError(t, n.admit(server, runningPod("two", "any", server)), "has not told this node")
		n.Use(netpolicy.Feed{Pending: true, Namespaces: []string{"one"}})
		hosttest.WantError(t, n.admit(server, runningPod("one", "server", server)), "has not told this node")
		hosttest.Must(t, n.admit(server, runningPod("two", "any", server)))

		n.become(t, guardedWorld())
		n.Use(netpolicy.Feed{Pending: true, Namespaces: []string{"one"}})
		hosttest.Must(t, n.Sync(t.Context()))
		n.want(false, v4(stranger), v4(server))
	})
}

func TestRulesReturn(t *testing.T) {
	onNode(t, func(n *node) {
		n.become(t, guardedWorld())
		rules := n.ruleset()
		for _, damage := range []string{"flush ruleset", "flush table inet atoll-policy", "delete table bridge atoll-policy"} {
			hosttest.Shell(t, "nft "+damage)
			hosttest.Must(t, n.Sync(t.Context()))
			if now := n.ruleset(); now != rules {
				t.Errorf("after %s the rules are\n%s", damage, now)
			}
		}
		written := n.transactions("\n")
		hosttest.Must(t, n.Sync(t.Context()))
		n.use(guardedWorld())
		if n.transactions("\n") != written {
			t.Error("nft was run although nothing had changed")
		}

		// A daemon that knows nothing leaves them.
		hosttest.Must(t, enforce.New(config()).Sync(t.Context()))
		n.want(false, v4(stranger), v4(server))
	})
}

func TestTroubleIsReported(t *testing.T) {
	onNode(t, func(n *node) {
		n.become(t, guardedWorld())
		for _, result := range []string{``, `[]`, `{}`, `{"ips":[{}]}`, `{"ips":[{"address":"none"}]}`} {
			hosttest.WantError(t, n.Admit(t.Context(), attach.Request{Result: []byte(result)}), "bridge plugin's result")
		}
		n.lease(spare, runningPod("one", "unrecorded", spare))
		n.wantWarning(v4(spare).String() + " is closed")

		// A kernel without bridge tables.
		hosttest.Shell(t, "nft flush ruleset")
		hosttest.Write(t, nftProgram, "#!/bin/sh\nsed 's/ bridge / unknown /' | nft \"$@\"\n")
		n.wantWarning("CONFIG_NF_TABLES_BRIDGE")
		n.want(false, v4(stranger), v4(server))

		hosttest.Shell(t, "nft flush ruleset")
		hosttest.Write(t, nftProgram, "#!/bin/sh\necho out of order; exit 1\n")
		hosttest.WantError(t, n.Sync(t.Context()), "atoll-policy", "out of order")
		hosttest.WantError(t, n.admit(server, runningPod("one", "server", server)), "out of order")
		hosttest.Must(t, n.admit(spare, runningPod("two", "unguarded", spare)))
	})
}
