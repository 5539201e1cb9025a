package firewall

import (
	"encoding/binary"
	"math"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"atoll.dev/atoll/internal/host/netnames"
)

// Connection states, as both nftables and iptables number them.
const (
	stateEstablished = 1 << 1
	stateNew         = 1 << 3
)

// packet is an imagined TCP packet on the forward hook. None is ever sent.
type packet struct {
	traffic  string
	in, out  link
	src, dst netip.Addr
	state    uint32
}

type link struct {
	name  string
	index uint32
}

func samplePackets(pods netip.Prefix, uplinkName string) []packet {
	local, remote := pods.Addr().Next().Next(), lastAddr(pods).Prev()
	// Firewalls often drop the documentation ranges, so ordinary addresses stand for the outside.
	outside := netip.AddrFrom4([4]byte{44, 1, 1, 1})
	if pods.Addr().Is6() {
		outside = netip.AddrFrom16([16]byte{0: 0x26, 15: 1})
	}
	bridge, tunnel := linkNamed(netnames.Bridge), linkNamed(netnames.VXLAN)
	uplink := findUplink(uplinkName, family(pods))
	return []packet{
		{"traffic from pods to other nodes' pods", bridge, uplink, local, remote, stateNew},
		{"traffic from other nodes' pods", uplink, bridge, remote, local, stateNew},
		{"traffic from pods into the VXLAN tunnel", bridge, tunnel, local, remote, stateNew},
		{"traffic from the VXLAN tunnel to pods", tunnel, bridge, remote, local, stateNew},
		{"traffic between this node's pods", bridge, bridge, local, local.Next(), stateNew},
		{"traffic from pods to the outside", bridge, uplink, local, outside, stateNew},
		{"replies from the outside to pods", uplink, bridge, outside, local, stateEstablished},
	}
}

// family is the prefix's address family, whose number netfilter shares for IPv4 and IPv6.
func family(prefix netip.Prefix) uint8 {
	if prefix.Addr().Is6() {
		return unix.NFPROTO_IPV6
	}
	return unix.NFPROTO_IPV4
}

func lastAddr(prefix netip.Prefix) netip.Addr {
	raw := prefix.Addr().AsSlice()
	for bit := prefix.Bits(); bit < len(raw)*8; bit++ {
		raw[bit/8] |= 0x80 >> (bit % 8)
	}
	addr, _ := netip.AddrFromSlice(raw)
	return addr
}

// linkNamed gives a link that does not exist yet an index that no rule can name.
func linkNamed(name string) link {
	if l, err := netlink.LinkByName(name); err == nil {
		return link{name, uint32(l.Attrs().Index)}
	}
	return link{name, math.MaxInt32}
}

func findUplink(name string, family uint8) link {
	if name != "" {
		return linkNamed(name)
	}
	uplink, shortest := link{"uplink", math.MaxInt32}, math.MaxInt
	// Without the routes only rules about the uplink's name are misjudged, which is no reason to give up.
	_ = netlink.RouteListFilteredIter(int(family), &netlink.Route{}, 0, func(r netlink.Route) bool {
		bits := 0
		if r.Dst != nil {
			bits, _ = r.Dst.Mask.Size()
		}
		if bits >= shortest || r.Protocol == netnames.RouteProtocol || r.LinkIndex == 0 {
			return true
		}
		if l, err := netlink.LinkByIndex(r.LinkIndex); err == nil && l.Attrs().Name != netnames.Bridge {
			uplink, shortest = link{l.Attrs().Name, uint32(r.LinkIndex)}, bits
		}
		return true
	})
	return uplink
}

// paddedName is the link's name as the kernel compares it.
func (l link) paddedName() []byte {
	name := make([]byte, unix.IFNAMSIZ)
	copy(name, l.name)
	return name
}

func (p packet) networkHeader() []byte {
	const hops = 63
	header := []byte{0x45, 0, 0, 40, 0, 0, 0x40, 0, hops, unix.IPPROTO_TCP, 0, 0}
	if p.src.Is6() {
		header = []byte{0x60, 0, 0, 0, 0, 20, unix.IPPROTO_TCP, hops}
	}
	return append(append(header, p.src.AsSlice()...), p.dst.AsSlice()...)
}

// transportHeader has ports that no service uses, so that rules about one service do not apply.
func (p packet) transportHeader() []byte {
	const flagsOffset, syn, ack = 13, 0x02, 0x10
	header := make([]byte, 20)
	binary.BigEndian.PutUint16(header, 50123)
	binary.BigEndian.PutUint16(header[2:], 50124)
	header[flagsOffset] = syn
	if p.state == stateEstablished {
		header[flagsOffset] |= ack
	}
	return header
}
