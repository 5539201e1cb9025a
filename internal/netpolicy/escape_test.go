package netpolicy_test

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/netpolicy/compile"
)

// The slots of the pods in guardedWorld: only the friend may reach the server, the prisoner may reach nothing, and no policy selects the others.
const (
	server = iota
	friend
	stranger
	prisoner
)

func runningPod(namespace, name string, slot int) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID("uid-" + name), Labels: map[string]string{"app": name}},
		Spec:       corev1.PodSpec{NodeName: thisNode},
		Status:     corev1.PodStatus{PodIPs: podIPs(slotAddrs(thisNode, slot)...)},
	}
}

func guardedWorld() world {
	app := func(name string) metav1.LabelSelector {
		return metav1.LabelSelector{MatchLabels: map[string]string{"app": name}}
	}
	w := world{local: map[int]*corev1.Pod{}, Cluster: compile.Cluster{Ranges: nodeRanges, Policies: []*networkingv1.NetworkPolicy{
		{ObjectMeta: metav1.ObjectMeta{Namespace: "one", Name: "server"}, Spec: networkingv1.NetworkPolicySpec{
			PodSelector: app("server"), PolicyTypes: []networkingv1.PolicyType{"Ingress"},
			Ingress: []networkingv1.NetworkPolicyIngressRule{{From: []networkingv1.NetworkPolicyPeer{{PodSelector: new(app("friend"))}}}},
		}},
		{ObjectMeta: metav1.ObjectMeta{Namespace: "one", Name: "prisoner"}, Spec: networkingv1.NetworkPolicySpec{
			PodSelector: app("prisoner"), PolicyTypes: []networkingv1.PolicyType{"Egress"},
		}},
	}}}
	for slot, name := range []string{"server", "friend", "stranger", "prisoner"} {
		w.local[slot] = runningPod("one", name, slot)
		w.Pods = append(w.Pods, w.local[slot])
	}
	return w
}

func v4(slot int) netip.Addr { return slotAddrs(thisNode, slot)[0] }
func v6(slot int) netip.Addr { return slotAddrs(thisNode, slot)[1] }

func linkLocal(slot int) netip.Addr { return netip.MustParseAddr(fmt.Sprint("fe80::ff:fe00:", slot)) }

func (n *node) udp(from, to netip.Addr) packet { return n.packet(from, to, "UDP", 80) }

// onBridge sends a packet from a pod's port, whatever it says, and reports whether the receiver gets it.
func (n *node) onBridge(sender int, to net.HardwareAddr, receiver netip.Addr, p packet) bool {
	return n.carries(n.pods[sender], slices.Concat(to, mac(sender), p.ip()), p.mark, receiver)
}

func (n *node) discovery(kind byte, from, to, target netip.Addr) packet {
	p := n.udp(from, to)
	p.protocol, p.body = unix.IPPROTO_ICMPV6, append([]byte{kind, 0, 0, 0, 0, 0, 0, 0}, target.AsSlice()...)
	return p
}

func (n *node) arp(sender int, claimed netip.Addr, receiver int) bool {
	mark := n.udp(claimed, claimed).mark
	frame := slices.Concat(mac(receiver), mac(sender), []byte{8, 6, 0, 1, 8, 0, 6, 4, 0, 2}, mac(sender), claimed.AsSlice(), mac(receiver), v4(receiver).AsSlice(), mark)
	return n.carries(n.pods[sender], frame, mark, v4(receiver))
}

// Each frame is first shown to arrive without policies, so that it is the rules which stop it.
func TestNoWayRoundAPolicy(t *testing.T) {
	const solicitation, advertisement, routerAdvertisement = 135, 136, 134
	everyone, allNodes := net.HardwareAddr{255, 255, 255, 255, 255, 255}, net.HardwareAddr{0x33, 0x33, 0, 0, 0, 1}
	onNode(t, func(n *node) {
		overlay := func(to netip.Addr, id byte) bool {
			p := n.packet(v4(stranger), to, "UDP", overlayPort)
			p.body = []byte{8, 0, 0, 0, 0, 0, id, 0}
			return n.delivers(p)
		}
		broadcast := func(receiver int) bool {
			return n.onBridge(friend, everyone, v4(receiver), n.udp(v4(friend), netip.MustParseAddr("10.244.1.255")))
		}
		stopped := map[string]func() bool{
			"a friend's IPv4 address": func() bool { return n.onBridge(stranger, mac(server), v4(server), n.udp(v4(friend), v4(server))) },
			"a friend's IPv6 address": func() bool { return n.onBridge(stranger, mac(server), v6(server), n.udp(v6(friend), v6(server))) },
			"a friend's address, outside": func() bool {
				p := n.udp(v4(friend), v4(server))
				return n.carries(n.uplink, slices.Concat(uplinkMAC, routerMAC, p.ip()), p.mark, v4(server))
			},
			"a free pod's address": func() bool { return n.onBridge(prisoner, bridgeMAC, outsiders[1], n.udp(v4(stranger), outsiders[1])) },
			"an address of no pod": func() bool { return n.onBridge(prisoner, bridgeMAC, outsiders[1], n.udp(outsiders[0], outsiders[1])) },
			"from a link-local address": func() bool {
				return n.onBridge(prisoner, mac(friend), v6(friend), n.udp(linkLocal(prisoner), linkLocal(friend)))
			},
			"to a link-local address": func() bool {
				return n.onBridge(stranger, mac(server), v6(server), n.udp(v6(stranger), linkLocal(server)))
			},
			"an IPv4 broadcast": func() bool { return broadcast(server) },
			"an IPv6 multicast": func() bool {
				return n.onBridge(stranger, allNodes, v6(server), n.udp(v6(stranger), netip.IPv6LinkLocalAllNodes()))
			},
			"a prisoner's multicast": func() bool {
				return n.onBridge(prisoner, allNodes, v6(friend), n.udp(v6(prisoner), netip.IPv6LinkLocalAllNodes()))
			},
			"ARP for another's address":   func() bool { return n.arp(stranger, v4(friend), server) },
			"the overlay of this node":    func() bool { return overlay(nodeAddrs[0], overlayID) },
			"the overlay of another node": func() bool { return overlay(outsiders[0], overlayID) },
			"an advertisement for another": func() bool {
				return n.onBridge(stranger, mac(server), v6(server), n.discovery(advertisement, v6(stranger), v6(server), v6(friend)))
			},
			"a router advertisement": func() bool {
				return n.onBridge(stranger, mac(friend), v6(friend), n.discovery(routerAdvertisement, linkLocal(stranger), linkLocal(friend), v6(friend)))
			},
			"a VLAN tag": func() bool {
				p := n.udp(v4(stranger), v4(server))
				return n.carries(n.pods[stranger], slices.Concat(mac(server), mac(stranger), []byte{0x81, 0, 0, 0}, p.ip()), p.mark, v4(server))
			},
			"another's hardware address": func() bool {
				// The bridge learns the forgery, and must learn the truth again.
				defer n.delivers(n.udp(v4(friend), outsiders[1]))
				p := n.udp(v4(stranger), outsiders[1])
				return n.carries(n.pods[stranger], slices.Concat(bridgeMAC, mac(friend), p.ip()), p.mark, outsiders[1])
			},
		}
		passed := map[string]func() bool{
			"the friend": func() bool { return n.delivers(n.udp(v4(friend), v4(server))) },
			"ARP":        func() bool { return n.arp(prisoner, v4(prisoner), server) },
			"a solicitation": func() bool {
				return n.onBridge(prisoner, allNodes, v6(server), n.discovery(solicitation, v6(prisoner), netip.MustParseAddr("ff02::1:ff00:2"), v6(server)))
			},
			"a link-local solicitation": func() bool {
				return n.onBridge(prisoner, mac(server), v6(server), n.discovery(solicitation, linkLocal(prisoner), v6(server), v6(server)))
			},
			"an advertisement": func() bool {
				return n.onBridge(prisoner, mac(server), v6(server), n.discovery(advertisement, v6(prisoner), v6(server), v6(prisoner)))
			},
			"a broadcast to a free pod": func() bool { return broadcast(stranger) },
			"an overlay of the user's":  func() bool { return overlay(outsiders[0], 1) },
		}
		for _, enforced := range []bool{false, true} {
			if enforced {
				n.become(t, guardedWorld())
			}
			for name, arrives := range stopped {
				if got := arrives(); got == enforced {
					t.Errorf("%s: arrives is %t, and enforced is %t", name, got, enforced)
				}
			}
			for name, arrives := range passed {
				if !arrives() {
					t.Errorf("%s: does not arrive, and enforced is %t", name, enforced)
				}
			}
		}
	})
}

// IPVS sends a Service's packets through the output hook with the client's address, as a transparent socket does.
func TestOutputHookWithIPVS(t *testing.T) {
	onNode(t, func(n *node) {
		n.IPVS = true
		n.become(t, guardedWorld())
		for from, want := range map[netip.Addr]bool{v4(friend): true, v4(stranger): false, nodeAddrs[0]: true} {
			fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
			hosttest.Must(t, err)
			hosttest.Must(t, unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_TRANSPARENT, 1))
			hosttest.Must(t, unix.Bind(fd, &unix.SockaddrInet4{Addr: from.As4()}))
			mark := n.udp(from, from).mark
			err = unix.Sendto(fd, mark, 0, &unix.SockaddrInet4{Addr: v4(server).As4(), Port: 80})
			if got := n.arrived(v4(server), mark); got != want {
				t.Errorf("from %s: arrives is %t (%v)", from, got, err)
			}
		}
	})
}
