package virtualip

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"math"
	"net/netip"
	"slices"

	"github.com/mdlayher/socket"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// tap is a station's sockets.
type tap struct {
	station
	tag                   clusterTag
	bulletins, neighbours frames
	// groups holds a socket for each IPv6 group, whose membership makes the card and the switches pass questions on.
	groups map[netip.Addr]*socket.Conn
	// failure is the first.
	failure error
}

// frames sends and receives those of one Ethernet type on one interface.
type frames struct {
	*socket.Conn
	at unix.SockaddrLinklayer
}

// onlyNeighbourDiscovery leaves all other IPv6 traffic in the kernel.
var onlyNeighbourDiscovery = []bpf.Instruction{
	bpf.LoadAbsolute{Off: 6, Size: 1},
	bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: unix.IPPROTO_ICMPV6, SkipTrue: 4},
	bpf.LoadAbsolute{Off: ipv6HeaderSize, Size: 1},
	bpf.JumpIf{Cond: bpf.JumpLessThan, Val: neighbourSolicitation, SkipTrue: 2},
	bpf.JumpIf{Cond: bpf.JumpGreaterThan, Val: neighbourReply, SkipTrue: 1},
	bpf.RetConstant{Val: math.MaxUint16},
	bpf.RetConstant{},
}

func (f *frames) open(index int, etherType uint16, filter []bpf.Instruction) (err error) {
	// The kernel takes a link's protocol in network order.
	f.at = unix.SockaddrLinklayer{Protocol: binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, etherType)), Ifindex: index}
	if f.Conn, err = socket.Socket(unix.AF_PACKET, unix.SOCK_DGRAM, 0, "packet", nil); err != nil {
		return err
	}
	if filter != nil {
		program, err := bpf.Assemble(filter)
		if err = cmp.Or(err, f.SetBPF(program)); err != nil {
			return err
		}
	}
	return f.Bind(new(f.at))
}

func (f frames) send(to hardware, payload []byte) error {
	at := f.at
	at.Halen = uint8(copy(at.Addr[:], to[:]))
	// A full queue loses one frame, as the wire may.
	if err := f.Sendto(context.Background(), payload, 0, &at); !errors.Is(err, unix.ENOBUFS) {
		return err
	}
	return nil
}

// receive waits for a frame that decodes. It passes over those of VLANs on the same card, and those that a bridge only forwards.
func receive[T bulletin | utterance](f frames, decode func([]byte, hardware) (T, bool)) (value T, err error) {
	for frame := make([]byte, 1500); ; {
		n, sender, err := f.Recvfrom(context.Background(), frame, 0)
		if err != nil {
			return value, err
		}
		if from, ok := sender.(*unix.SockaddrLinklayer); ok && from.Ifindex == f.at.Ifindex && from.Pkttype != unix.PACKET_OTHERHOST {
			if value, ok = decode(frame[:n], hardware(from.Addr[:])); ok {
				return value, nil
			}
		}
	}
}

func openTap(at station, tag clusterTag) (_ *tap, err error) {
	t := &tap{station: at, tag: tag, groups: map[netip.Addr]*socket.Conn{}}
	if at.ipv6 {
		err = t.neighbours.open(at.index, unix.ETH_P_IPV6, onlyNeighbourDiscovery)
	} else {
		err = t.neighbours.open(at.index, unix.ETH_P_ARP, nil)
	}
	if err = cmp.Or(err, t.bulletins.open(at.index, bulletinEtherType, nil)); err == nil {
		group := &unix.PacketMreq{Ifindex: int32(at.index), Type: unix.PACKET_MR_MULTICAST}
		group.Alen = uint16(copy(group.Address[:], bulletinGroup[:]))
		err = t.bulletins.SetsockoptPacketMreq(unix.SOL_PACKET, unix.PACKET_ADD_MEMBERSHIP, group)
	}
	if err != nil {
		t.close()
		return nil, err
	}
	return t, nil
}

func (t *tap) close() {
	t.listenFor(nil)
	for _, f := range []frames{t.bulletins, t.neighbours} {
		if f.Conn != nil {
			_ = f.Close()
		}
	}
}

// listenFor joins the groups of these addresses, and leaves all others.
func (t *tap) listenFor(addresses []netip.Addr) {
	for addr, member := range t.groups {
		if !slices.Contains(addresses, addr) {
			_ = member.Close()
			delete(t.groups, addr)
		}
	}
	for _, addr := range addresses {
		if !addr.Is6() || t.groups[addr] != nil {
			continue
		}
		member, err := socket.Socket(unix.AF_INET6, unix.SOCK_DGRAM, 0, "group", nil)
		if err == nil {
			t.groups[addr] = member
			request := binary.NativeEndian.AppendUint32(solicitedNode(addr).AsSlice(), uint32(t.index))
			err = member.SetsockoptString(unix.IPPROTO_IPV6, unix.IPV6_JOIN_GROUP, string(request))
		}
		t.failure = cmp.Or(t.failure, err)
	}
}

func (t *tap) publish(entries []entry) {
	for some := range slices.Chunk(entries, entriesPerBulletin) {
		t.failure = cmp.Or(t.failure, t.bulletins.send(bulletinGroup, bulletin{t.mac, some}.encode(t.tag)))
	}
}

func (t *tap) say(u utterance) {
	encode := u.encodeARP
	if t.ipv6 {
		encode = u.encodeND
	}
	t.failure = cmp.Or(t.failure, t.neighbours.send(encode()))
}

func (t *tap) readBulletin() (bulletin, error) {
	return receive(t.bulletins, func(frame []byte, _ hardware) (bulletin, bool) { return decodeBulletin(frame, t.tag) })
}

func (t *tap) readUtterance() (utterance, error) {
	if t.ipv6 {
		return receive(t.neighbours, decodeND)
	}
	return receive(t.neighbours, func(packet []byte, _ hardware) (utterance, bool) { return decodeARP(packet) })
}
