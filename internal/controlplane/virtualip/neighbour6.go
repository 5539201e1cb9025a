package virtualip

import (
	"errors"
	"net"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// An unsolicited neighbour advertisement begins so: its type, a checksum that the kernel
// fills in, and the flags of a router whose word overrides what was cached (RFC 4861, section 4.4).
var (
	neighbourAdvert = []byte{136, 0, 0, 0, 0xa0, 0, 0, 0}
	targetMACOption = []byte{2, 1}
)

// announceIPv6 tells all neighbours that this interface has the address.
func announceIPv6(index int, mac net.HardwareAddr, addr netip.Addr) error {
	fd, err := unix.Socket(unix.AF_INET6, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_ICMPV6)
	if err != nil {
		return err
	}
	// Just after a boot, the interface's link-local address may not be usable yet.
	if err = errors.Join(
		unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_HOPS, unrouted), unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_LOOP, 0),
		unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_FREEBIND, 1), unix.Bind(fd, &unix.SockaddrInet6{Addr: addr.As16()}),
	); err == nil {
		everyone := &unix.SockaddrInet6{Addr: netip.IPv6LinkLocalAllNodes().As16(), ZoneId: uint32(index)}
		err = unix.Sendto(fd, slices.Concat(neighbourAdvert, addr.AsSlice(), targetMACOption, mac), 0, everyone)
	}
	return errors.Join(err, unix.Close(fd))
}
