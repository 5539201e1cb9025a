package virtualip

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
)

// Adverts carry this TTL, so that one from beyond the segment shows.
const unrouted = 255

// transport carries adverts: version 2 over IPv4, or version 3 over IPv6.
type transport interface {
	io.Closer
	// send goes to all routers on the segment if to is not valid.
	send(a advert, from, to netip.Addr) error
	// receive waits for an advert, and tells whether it is from the interface's own segment.
	receive() (h heard, near bool, err error)
}

// heard is an advert with its sender.
type heard struct {
	advert
	from netip.Addr
}

func senderOf(sender net.Addr) netip.Addr {
	from, _ := netip.ParseAddr(sender.String())
	return from.WithZone("")
}

type overIPv4 struct {
	*ipv4.PacketConn
	index int
}

var routers4 = &net.IPAddr{IP: net.IPv4(224, 0, 0, 18)}

func listenIPv4(index int) (transport, error) {
	raw, err := (&net.ListenConfig{}).ListenPacket(context.Background(), "ip4:112", "0.0.0.0")
	if err != nil {
		return nil, err
	}
	c := ipv4.NewPacketConn(raw)
	return overIPv4{c, index}, errors.Join(
		c.JoinGroup(&net.Interface{Index: index}, routers4), c.SetMulticastLoopback(false),
		c.SetMulticastTTL(unrouted), c.SetTTL(unrouted), c.SetControlMessage(ipv4.FlagTTL|ipv4.FlagInterface, true))
}

func (t overIPv4) send(a advert, from, to netip.Addr) error {
	via, destination := &ipv4.ControlMessage{Src: from.AsSlice()}, &net.IPAddr{IP: to.AsSlice()}
	if !to.IsValid() {
		via.IfIndex, destination = t.index, routers4
	}
	_, err := t.WriteTo(a.encode(), via, destination)
	return err
}

func (t overIPv4) receive() (heard, bool, error) {
	for packet := make([]byte, 2048); ; {
		n, via, sender, err := t.ReadFrom(packet)
		if err != nil {
			return heard{}, false, err
		}
		if a, ok := decodeAdvert(packet[:n]); ok {
			return heard{a, senderOf(sender)}, via != nil && via.TTL == unrouted && via.IfIndex == t.index, nil
		}
	}
}

type overIPv6 struct {
	*ipv6.PacketConn
	index int
}

var routers6 = &net.IPAddr{IP: net.ParseIP("ff02::12")}

func listenIPv6(index int) (transport, error) {
	raw, err := (&net.ListenConfig{}).ListenPacket(context.Background(), "ip6:112", "::")
	if err != nil {
		return nil, err
	}
	c := ipv6.NewPacketConn(raw)
	return overIPv6{c, index}, errors.Join(
		c.JoinGroup(&net.Interface{Index: index}, routers6), c.SetMulticastLoopback(false), c.SetChecksum(true, checksumOffset),
		c.SetMulticastHopLimit(unrouted), c.SetHopLimit(unrouted), c.SetControlMessage(ipv6.FlagHopLimit|ipv6.FlagInterface, true))
}

func (t overIPv6) send(a advert, from, to netip.Addr) error {
	via, destination := &ipv6.ControlMessage{Src: from.AsSlice()}, &net.IPAddr{IP: to.AsSlice()}
	if !to.IsValid() {
		via.IfIndex, destination = t.index, routers6
	}
	_, err := t.WriteTo(a.encodeV3(), via, destination)
	return err
}

func (t overIPv6) receive() (heard, bool, error) {
	for packet := make([]byte, 8192); ; {
		n, via, sender, err := t.ReadFrom(packet)
		if err != nil {
			return heard{}, false, err
		}
		if a, ok := decodeAdvertV3(packet[:n]); ok {
			return heard{a, senderOf(sender)}, via != nil && via.HopLimit == unrouted && via.IfIndex == t.index, nil
		}
	}
}
