package virtualip

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// hardware is an Ethernet address.
type hardware [6]byte

var broadcast = hardware{255, 255, 255, 255, 255, 255}

func (h hardware) String() string { return net.HardwareAddr(h[:]).String() }

// rank settles a tie between two holders.
func (h hardware) rank() netip.Addr {
	return netip.AddrFrom16([16]byte(append(make([]byte, 10), h[:]...)))
}

// bulletin is one node's adverts. It is a bare Ethernet frame, so it serves both families and needs no open port.
type bulletin struct {
	from    hardware
	entries []entry
}

type entry struct {
	addr     netip.Addr
	priority uint8
}

// clusterTag keeps the elections of two clusters apart.
type clusterTag [8]byte

const (
	// IEEE 802 sets this type aside for local use.
	bulletinEtherType = 0x88b5
	bulletinMagic     = "atoll\x01"
	entrySize         = 17
	// So many fit the smallest frame that IPv6 allows.
	entriesPerBulletin = 64
)

var bulletinGroup = hardware{3, 'a', 't', 'o', 'l', 'l'}

func (b bulletin) encode(tag clusterTag) []byte {
	frame := slices.Concat([]byte(bulletinMagic), tag[:], b.from[:], []byte{uint8(len(b.entries))})
	for _, e := range b.entries {
		addr := e.addr.As16()
		frame = append(append(frame, addr[:]...), e.priority)
	}
	return frame
}

// decodeBulletin allows for padding after the entries.
func decodeBulletin(frame []byte, tag clusterTag) (b bulletin, ok bool) {
	rest, ours := bytes.CutPrefix(frame, append([]byte(bulletinMagic), tag[:]...))
	if !ours || len(rest) < 7 || len(rest) < 7+entrySize*int(rest[6]) {
		return b, false
	}
	b.from = hardware(rest)
	for e := range slices.Chunk(rest[7:7+entrySize*int(rest[6])], entrySize) {
		b.entries = append(b.entries, entry{netip.AddrFrom16([16]byte(e)).Unmap(), e[16]})
	}
	return b, true
}

// utterance is a message of ARP or of IPv6's neighbour discovery. A probe speaks as nobody, and an announcement to nobody.
type utterance struct {
	speaker hardware
	// as is the address that the speaker claims, and asks the one that it looks for.
	as, asks netip.Addr
	// to and toAddr are the one that asked.
	to     hardware
	toAddr netip.Addr
}

const arpReply = 2

func (u utterance) encodeARP() (to hardware, packet []byte) {
	none := netip.IPv4Unspecified()
	packet = slices.Concat(arpRequest, u.speaker[:], cmp.Or(u.as, none).AsSlice(), u.to[:])
	if u.to == (hardware{}) {
		return broadcast, append(packet, cmp.Or(u.asks, u.as).AsSlice()...)
	}
	packet[len(arpRequest)-1] = arpReply
	return u.to, append(packet, cmp.Or(u.toAddr, none).AsSlice()...)
}

func decodeARP(packet []byte) (u utterance, ok bool) {
	if len(packet) < 28 || !bytes.HasPrefix(packet, arpRequest[:len(arpRequest)-1]) {
		return u, false
	}
	u = utterance{speaker: hardware(packet[8:]), as: specified(packet[14:18])}
	if target := specified(packet[24:28]); bytes.HasPrefix(packet, arpRequest) && target != u.as {
		u.asks = target
	}
	return u, true
}

// specified returns no address for all zeros.
func specified(raw []byte) netip.Addr {
	if addr, _ := netip.AddrFromSlice(raw); !addr.IsUnspecified() {
		return addr
	}
	return netip.Addr{}
}

// From RFC 4861.
const (
	ipv6HeaderSize                        = 40
	neighbourSolicitation, neighbourReply = 135, 136
	solicitedFlag, overrideFlag           = 0x40, 0x20
	targetHardwareOption                  = 2
)

// solicitedNode is the group in which neighbours ask for an address.
func solicitedNode(addr netip.Addr) netip.Addr {
	raw := addr.As16()
	return netip.AddrFrom16([16]byte{0: 0xff, 1: 2, 11: 1, 12: 0xff, 13: raw[13], 14: raw[14], 15: raw[15]})
}

// encodeND includes the IPv6 header, as the kernel sends from no address that it does not have.
func (u utterance) encodeND() (to hardware, packet []byte) {
	source, destination := cmp.Or(u.as, netip.IPv6Unspecified()), netip.IPv6LinkLocalAllNodes()
	message := slices.Concat([]byte{neighbourReply, 0, 0, 0, overrideFlag, 0, 0, 0}, u.as.AsSlice(), []byte{targetHardwareOption, 1}, u.speaker[:])
	switch {
	case u.asks.IsValid():
		destination, message = solicitedNode(u.asks), append([]byte{neighbourSolicitation, 0, 0, 0, 0, 0, 0, 0}, u.asks.AsSlice()...)
	case u.toAddr.IsValid():
		destination, to = u.toAddr, u.to
		message[4] |= solicitedFlag
	}
	if destination.IsMulticast() {
		to = hardware(append([]byte{0x33, 0x33}, destination.AsSlice()[12:]...))
	}
	ends, size := append(source.AsSlice(), destination.AsSlice()...), uint8(len(message))
	binary.BigEndian.PutUint16(message[2:], checksum(slices.Concat(ends, []byte{0, size, 0, unix.IPPROTO_ICMPV6}, message)))
	return to, slices.Concat([]byte{6 << 4, 0, 0, 0, 0, size, unix.IPPROTO_ICMPV6, unrouted}, ends, message)
}

func decodeND(packet []byte, from hardware) (u utterance, ok bool) {
	if len(packet) < ipv6HeaderSize+24 || packet[6] != unix.IPPROTO_ICMPV6 || packet[7] != unrouted {
		return u, false
	}
	message := packet[ipv6HeaderSize:]
	switch target := specified(message[8:24]); message[0] {
	case neighbourSolicitation:
		return utterance{speaker: from, as: specified(packet[8:24]), asks: target}, true
	case neighbourReply:
		if option := message[24:]; len(option) >= 8 && option[0] == targetHardwareOption {
			from = hardware(option[2:])
		}
		return utterance{speaker: from, as: target}, true
	}
	return u, false
}
