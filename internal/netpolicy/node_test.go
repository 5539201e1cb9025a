package netpolicy_test

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/netpolicy/attach"
	"atoll.dev/atoll/internal/netpolicy/compile"
	"atoll.dev/atoll/internal/netpolicy/enforce"
)

const (
	leases, records = "/run/leases", "/run/records"
	// The real nft, behind a script that keeps what it is given.
	nftProgram, nftLog = "/run/nft", "/run/nft.log"
	overlayPort        = 4789
	overlayID          = 167
)

// node is an Enforcer on a wire, with the files that a container runtime would write.
type node struct {
	*wire
	*enforce.Enforcer
	compiler compile.Compiler
	// fromScratch counts the worlds with a policy that followed one without.
	fromScratch int
	active      bool
}

func onNode(t *testing.T, body func(*node)) {
	t.Parallel()
	hosttest.Isolated(t, func() {
		if _, err := os.Stat("/proc/sys/net/bridge"); err != nil {
			hosttest.Unavailable(t, "this test needs the kernel module br_netfilter")
		}
		hosttest.Must(t, os.WriteFile(nftProgram, []byte("#!/bin/sh\ntee -a "+nftLog+" | nft \"$@\"\n"), 0o755))
		body(&node{wire: newWire(t), Enforcer: enforce.New(config())})
	}, "nft", "ip")
}

func config() enforce.Config {
	return enforce.Config{
		NFT: nftProgram, Leases: leases, Records: records, PodRanges: podRanges, DNS: nodeDNS, OverlayPort: overlayPort, OverlayID: overlayID,
	}
}

func (n *node) transactions(holding string) int {
	log, _ := os.ReadFile(nftLog)
	return strings.Count(string(log), holding)
}

// lease does what the bridge plugin does for a pod, and returns what the next plugin is told.
func (n *node) lease(slot int, pod *corev1.Pod) attach.Request {
	sandbox, list := fmt.Sprint(pod.Namespace, pod.UID), slotAddrs(thisNode, slot)
	for _, addr := range list {
		hosttest.Write(n.t, leases+"/atoll/"+addr.String(), sandbox+"\r\neth0")
	}
	return attach.Request{
		Sandbox: sandbox,
		Args:    [][2]string{{"K8S_POD_NAMESPACE", pod.Namespace}, {"K8S_POD_NAME", pod.Name}, {"K8S_POD_UID", string(pod.UID)}},
		Result: fmt.Appendf(nil, `{"interfaces":[{"name":"atoll0"},{"name":%q},{"name":"eth0","mac":%q,"sandbox":"/run/netns/pod"}],`+
			`"ips":[{"interface":2,"address":"%s/24"},{"interface":2,"address":"%s/64"}]}`, portName(slot), mac(slot), list[0], list[1]),
	}
}

// place leaves the traces of a pod that the Enforcer was never told of.
func (n *node) place(slot int, pod *corev1.Pod) {
	request := n.lease(slot, pod)
	record, err := json.Marshal(request)
	hosttest.Must(n.t, err)
	hosttest.Write(n.t, records+"/any-network-"+request.Sandbox+"-eth0", string(record))
}

func (n *node) become(t rapid.TB, w world) {
	hosttest.Must(n.t, os.RemoveAll(leases+"/atoll"))
	// Source ports come round again, and a connection outlives the policy that allowed it.
	hosttest.Must(n.t, netlink.ConntrackTableFlush(netlink.ConntrackTable))
	for slot, pod := range w.local {
		n.place(slot, pod)
	}
	feed := published(t, &n.compiler, w.Cluster)
	if feed.Active() && !n.active {
		n.fromScratch++
	}
	n.active = feed.Active()
	n.Use(feed)
	if err := n.Sync(n.t.Context()); err != nil {
		t.Fatal(err)
	}
}
