package netpolicy_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"atoll.dev/atoll/internal/host/hosttest"
)

// wire is a node's network in a throwaway host. Pods and the world outside are tap devices. The kernel
// carries a frame all the way within the write, so one that has not arrived by then was dropped.
type wire struct {
	t      *testing.T
	pods   [slots]int
	uplink int
	// own are raw sockets, which see what the node itself receives.
	own  []int
	sent uint32
}

var (
	bridgeMAC, uplinkMAC, routerMAC = mac(0xb0), mac(0xb1), mac(0xb2)
	protocolNumbers                 = map[corev1.Protocol]byte{"TCP": 6, "UDP": 17, "SCTP": 132}
)

func mac(n int) net.HardwareAddr { return net.HardwareAddr{2, 0, 0, 0, 0, byte(n)} }

func portName(slot int) string { return fmt.Sprint("veth", slot) }

func newWire(t *testing.T) *wire {
	w := &wire{t: t, uplink: openTap(t, "uplink")}
	script := fmt.Sprintf(`
		cd /proc/sys/net
		echo 0 | tee netfilter/nf_conntrack_checksum ipv4/conf/*/rp_filter ipv6/conf/*/accept_dad
		echo 1 | tee ipv4/ip_forward ipv6/conf/all/forwarding bridge/bridge-nf-call-iptables bridge/bridge-nf-call-ip6tables
		ip link set lo up
		ip link add atoll0 address %s up type bridge mcast_snooping 0
		ip link set uplink address %s up
		ip address add 10.244.1.1/24 dev atoll0; ip address add fd00:10:0:1::1/64 dev atoll0 nodad
		ip address add 192.0.2.1/24 dev uplink; ip address add 2001:db8::1/64 dev uplink nodad
		for router in 192.0.2.254 2001:db8::fe; do ip neighbour add $router lladdr %s dev uplink; ip route add default via $router; done
	`, bridgeMAC, uplinkMAC, routerMAC)
	for slot := range slots {
		w.pods[slot] = openTap(t, portName(slot))
		script += fmt.Sprintf("ip link set %s master atoll0 up; ip link set %[1]s type bridge_slave hairpin on\n", portName(slot))
		for _, addr := range slotAddrs(thisNode, slot) {
			script += fmt.Sprintf("ip neighbour add %s lladdr %s dev atoll0\n", addr, mac(slot))
		}
	}
	hosttest.Shell(t, script)
	for _, family := range []int{unix.AF_INET, unix.AF_INET6} {
		for _, protocol := range protocolNumbers {
			fd, err := unix.Socket(family, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, int(protocol))
			hosttest.Must(t, err)
			w.own = append(w.own, fd)
		}
	}
	// Links come up in the background.
	for slot := range slots {
		for i, addr := range slotAddrs(thisNode, slot) {
			await(t, "a link", func() bool {
				p := w.packet(addr, outsiders[1+i], "UDP", 9)
				return w.delivers(p) && w.delivers(p.reply())
			})
		}
	}
	return w
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func openTap(t *testing.T, name string) int {
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		hosttest.Unavailable(t, "this test needs /dev/net/tun: "+err.Error())
	}
	request, err := unix.NewIfreq(name)
	hosttest.Must(t, err)
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
	hosttest.Must(t, unix.IoctlIfreq(fd, unix.TUNSETIFF, request))
	return fd
}

// packet is the first of a connection. Its mark tells it from all others.
type packet struct {
	from, to   netip.AddrPort
	protocol   byte
	body, mark []byte
}

func (w *wire) packet(from, to netip.Addr, protocol corev1.Protocol, port uint16) packet {
	w.sent++
	return packet{
		from: netip.AddrPortFrom(from, uint16(20000+w.sent%40000)), to: netip.AddrPortFrom(to, port),
		protocol: protocolNumbers[protocol], mark: fmt.Appendf(nil, "<%010d>", w.sent),
	}
}

func (p packet) reply() packet {
	p.from, p.to = p.to, p.from
	return p
}

func (p packet) ip() []byte {
	be, data := binary.BigEndian, slices.Concat(p.body, p.mark)
	header := be.AppendUint16(be.AppendUint16(nil, p.from.Port()), p.to.Port())
	switch p.protocol {
	case unix.IPPROTO_TCP:
		header = append(header, 0, 0, 0, 1, 0, 0, 0, 0, 5<<4, 2, 0xff, 0xff, 0, 0, 0, 0) // a SYN
	case unix.IPPROTO_UDP:
		header = append(be.AppendUint16(header, uint16(8+len(data))), 0, 0)
	case unix.IPPROTO_SCTP:
		header = append(header, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, byte(4+len(data))) // an INIT
	case unix.IPPROTO_ICMPV6:
		header = nil
	}
	data = append(header, data...)
	ends := slices.Concat(p.from.Addr().AsSlice(), p.to.Addr().AsSlice())
	if p.from.Addr().Is6() {
		return slices.Concat(be.AppendUint16([]byte{0x86, 0xdd, 0x60, 0, 0, 0}, uint16(len(data))), []byte{p.protocol, 255}, ends, data)
	}
	ip := slices.Concat(be.AppendUint16([]byte{0x45, 0}, uint16(20+len(data))), []byte{0, 0, 0, 0, 64, p.protocol, 0, 0}, ends)
	sum := 0
	for word := range slices.Chunk(ip, 2) {
		sum += int(be.Uint16(word))
	}
	be.PutUint16(ip[10:], ^uint16(sum%0xffff))
	return slices.Concat([]byte{0x08, 0}, ip, data)
}

// slotOf returns -1 for an address that is not that of a local pod.
func slotOf(addr netip.Addr) int {
	for slot := range slots {
		if slices.Contains(slotAddrs(thisNode, slot), addr) {
			return slot
		}
	}
	return -1
}

// delivers sends a packet the way that its source would, and reports whether its destination gets it.
func (w *wire) delivers(p packet) bool { return w.deliversTo(p.to.Addr(), p) }

// deliversTo is for a packet whose destination is translated.
func (w *wire) deliversTo(receiver netip.Addr, p packet) bool {
	from, to := slotOf(p.from.Addr()), slotOf(p.to.Addr())
	switch {
	case from < 0:
		return w.carries(w.uplink, slices.Concat(uplinkMAC, routerMAC, p.ip()), p.mark, receiver)
	case to < 0:
		return w.carries(w.pods[from], slices.Concat(bridgeMAC, mac(from), p.ip()), p.mark, receiver)
	}
	return w.carries(w.pods[from], slices.Concat(mac(to), mac(from), p.ip()), p.mark, receiver)
}

func (w *wire) carries(sender int, frame, mark []byte, receiver netip.Addr) bool {
	w.arrived(receiver, mark)
	_, err := unix.Write(sender, frame)
	hosttest.Must(w.t, err)
	return w.arrived(receiver, mark)
}

// arrived reads all that waits for a receiver.
func (w *wire) arrived(receiver netip.Addr, mark []byte) (found bool) {
	fds := []int{w.uplink}
	if slot := slotOf(receiver); slot >= 0 {
		fds = []int{w.pods[slot]}
	} else if slices.Contains(nodeAddrs, receiver) {
		fds = w.own
	}
	var buffer [512]byte
	for _, fd := range fds {
		for n, err := unix.Read(fd, buffer[:]); err == nil; n, err = unix.Read(fd, buffer[:]) {
			found = found || bytes.HasSuffix(buffer[:n], mark) && !isICMPError(buffer[:n])
		}
	}
	return found
}

// isICMPError tells the node's complaint, which quotes a packet, from the packet.
func isICMPError(frame []byte) bool {
	const etherType, nextHeader, protocol, icmpv6Type = 12, 20, 23, 54
	switch {
	case len(frame) <= icmpv6Type:
		return false
	case bytes.HasPrefix(frame[etherType:], []byte{0x08, 0, 0x45}):
		return frame[protocol] == unix.IPPROTO_ICMP
	}
	return bytes.HasPrefix(frame[etherType:], []byte{0x86, 0xdd}) && frame[nextHeader] == unix.IPPROTO_ICMPV6 && frame[icmpv6Type] < 128
}

func (w *wire) ruleset() string { return strings.TrimSpace(hosttest.Shell(w.t, "nft list ruleset")) }
