package virtualip

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/mdlayher/socket"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/host/address"
)

// link is an instance's interface, with its sockets.
type link struct {
	device   netlink.Link
	source   netip.Addr
	prefixes []netip.Prefix
	peers    []netip.Addr
	own      advert
	vrrp     transport
	arp      *socket.Conn
	// failure is the first since it was last cleared.
	failure error
}

// findDevice returns the interface that an instance names, or else the one whose segment has its address, or else the host's.
func findDevice(instance v1beta1.VRRPInstance, host netip.Addr) (netlink.Link, netip.Addr, error) {
	network, err := address.Observe()
	if err != nil {
		return nil, netip.Addr{}, err
	}
	prefixes := instance.Prefixes()
	hosts, _ := network.Find(host)
	own := slices.DeleteFunc(network.Addresses, func(l address.Local) bool {
		return v1beta1.FamilyOf(l.Prefix.Addr()) != instance.Family() || slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Addr() == l.Prefix.Addr() })
	})
	mac, _ := net.ParseMAC(instance.Interface)
	fits := []func(address.Local, netlink.Link) bool{
		func(l address.Local, _ netlink.Link) bool {
			return l.Usable() && slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return l.Prefix.Contains(p.Addr()) })
		},
		func(l address.Local, _ netlink.Link) bool { return l.Prefix.Addr() == host },
		func(l address.Local, _ netlink.Link) bool { return l.Index == hosts.Index },
		func(l address.Local, _ netlink.Link) bool { return l.Index == network.DefaultInterface },
	}
	if instance.Interface != "" {
		fits = []func(address.Local, netlink.Link) bool{func(l address.Local, device netlink.Link) bool {
			return l.Interface == instance.Interface || mac != nil && bytes.Equal(device.Attrs().HardwareAddr, mac)
		}}
	}
	for _, fit := range fits {
		for _, local := range own {
			if device, err := netlink.LinkByIndex(local.Index); err == nil && fit(local, device) {
				return device, local.Prefix.Addr(), nil
			}
		}
	}
	return nil, netip.Addr{}, fmt.Errorf("this host has no interface %s with an %s address of its own, among %s; set interface to the one on the controllers' segment",
		cmp.Or(instance.Interface, "for "+prefixes[0].String()), instance.Family(), strings.Join(network.Interfaces, ", "))
}

func openLink(instance v1beta1.VRRPInstance, host netip.Addr) (_ *link, err error) {
	l := &link{prefixes: instance.Prefixes(), own: advert{router: uint8(instance.VirtualRouterID), interval: uint8(instance.AdvertIntervalSeconds)}}
	if instance.Family() == v1beta1.IPv4 {
		copy(l.own.password[:], instance.AuthPass)
	}
	// An advert lists one family. The IPv6 addresses of a mixed instance go where its IPv4 ones do.
	for _, prefix := range l.prefixes {
		if v1beta1.FamilyOf(prefix.Addr()) == instance.Family() {
			l.own.addresses = append(l.own.addresses, prefix.Addr())
		}
	}
	for _, peer := range instance.UnicastPeers {
		if addr, err := netip.ParseAddr(peer); err == nil {
			l.peers = append(l.peers, addr)
		}
	}
	if err := l.checkFree(host); err != nil {
		return nil, err
	}
	if l.device, l.source, err = findDevice(instance, host); err != nil {
		return nil, err
	}
	if source, err := netip.ParseAddr(instance.UnicastSourceIP); err == nil {
		l.source = source
	}
	if err := l.openSockets(); err != nil {
		l.close()
		return nil, fmt.Errorf("cannot speak VRRP and ARP on %s: %w", l.device.Attrs().Name, err)
	}
	return l, nil
}

// checkFree keeps an address that the host was given for good from ever being removed as a virtual one.
func (l *link) checkFree(host netip.Addr) error {
	present, err := address.Dump(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_ALL) })
	for _, a := range present {
		// Ours last three intervals, and a DHCP lease longer.
		lasting := a.Flags&unix.IFA_F_PERMANENT != 0 || a.ValidLft > 3*math.MaxUint8
		if addr := address.Prefix(a.IPNet).Addr(); l.moves(addr) && (addr == host || lasting) {
			return fmt.Errorf("%s is an address of this host's own, so it cannot move between controllers; choose a free one for virtualIPs", addr)
		}
	}
	return err
}

func (l *link) moves(addr netip.Addr) bool {
	return slices.ContainsFunc(l.prefixes, func(p netip.Prefix) bool { return p.Addr() == addr })
}

// The kernel takes a link's protocol in network order.
var arpProtocol = binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ARP))

func (l *link) openSockets() (err error) {
	listen, index := listenIPv4, l.device.Attrs().Index
	if l.source.Is6() {
		listen = listenIPv6
	}
	if l.vrrp, err = listen(index); err != nil {
		return err
	}
	if l.arp, err = socket.Socket(unix.AF_PACKET, unix.SOCK_DGRAM, 0, "arp", nil); err != nil {
		return err
	}
	return l.arp.Bind(&unix.SockaddrLinklayer{Protocol: arpProtocol, Ifindex: index})
}

func (l *link) close() {
	if l.vrrp != nil {
		_ = l.vrrp.Close()
	}
	if l.arp != nil {
		_ = l.arp.Close()
	}
}

func (l *link) note(what string, err error) {
	if err != nil && l.failure == nil {
		l.failure = fmt.Errorf("cannot %s on %s: %w", what, l.device.Attrs().Name, err)
	}
}

func (l *link) advertise(priority uint8) {
	a := l.own
	a.priority = priority
	if len(l.peers) == 0 {
		l.note("send VRRP", l.vrrp.send(a, l.source, netip.Addr{}))
	}
	for _, peer := range l.peers {
		// A peer that is down must not cost the addresses.
		if err := l.vrrp.send(a, l.source, peer); !errors.Is(err, unix.EHOSTUNREACH) {
			l.note("send VRRP from "+l.source.String(), err)
		}
	}
}

// hold gives the addresses a lifetime, so that the kernel drops them if the daemon is killed.
func (l *link) hold() {
	seconds := 3 * int(l.own.interval)
	for _, prefix := range l.prefixes {
		addr := &netlink.Addr{IPNet: address.IPNet(prefix), ValidLft: seconds, PreferedLft: seconds}
		if prefix.Addr().Is6() {
			// It is usable at once, and, being deprecated, never the source of the host's own connections.
			addr.Flags, addr.PreferedLft = unix.IFA_F_NODAD, 0
		}
		l.note("add "+prefix.String(), netlink.AddrReplace(l.device, addr))
	}
}

func (l *link) release() {
	for _, prefix := range l.prefixes {
		// One that stays ends with its lifetime.
		_ = netlink.AddrDel(l.device, &netlink.Addr{IPNet: address.IPNet(prefix)})
	}
}

// An ARP request over Ethernet for IPv4 begins so. The sender's and the target's addresses follow.
var arpRequest = []byte{0, 1, 8, 0, 6, 4, 0, 1}

// announce asks for each address in its own name, which updates the neighbours' tables.
func (l *link) announce() {
	mac := l.device.Attrs().HardwareAddr
	if len(mac) != 6 {
		return
	}
	everyone := &unix.SockaddrLinklayer{Protocol: arpProtocol, Ifindex: l.device.Attrs().Index, Halen: 6, Addr: [8]byte{255, 255, 255, 255, 255, 255}}
	for _, prefix := range l.prefixes {
		addr := prefix.Addr()
		if addr.Is6() {
			l.note("announce "+addr.String(), announceIPv6(l.device.Attrs().Index, mac, addr))
			continue
		}
		packet := slices.Concat(arpRequest, mac, addr.AsSlice(), make([]byte, 6), addr.AsSlice())
		l.note("send ARP", l.arp.Sendto(context.Background(), packet, 0, everyone))
	}
}

// readAdvert waits for one for this instance's router.
func (l *link) readAdvert() (heard, error) {
	for {
		h, near, err := l.vrrp.receive()
		if err != nil || (near || slices.Contains(l.peers, h.from)) && h.router == l.own.router && h.from != l.source {
			return h, err
		}
	}
}

// readRival waits until another machine speaks as one of the addresses, and returns its MAC address.
func (l *link) readRival() (net.HardwareAddr, error) {
	for packet := make([]byte, 64); ; {
		n, err := l.arp.Read(packet)
		if err != nil {
			return nil, err
		}
		mac, sender := net.HardwareAddr(packet[8:14]), netip.AddrFrom4([4]byte(packet[14:18]))
		if n >= 28 && slices.Contains(l.own.addresses, sender) && !bytes.Equal(mac, l.device.Attrs().HardwareAddr) {
			return mac, nil
		}
	}
}
