package machine

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"atoll.dev/atoll/internal/host/address"
)

// Address is one of a host's addresses.
type Address struct {
	address.Local
	// DefaultRoute is set on the interface that the default route leaves by.
	DefaultRoute bool
}

// Addr returns the address without its segment.
func (a Address) Addr() netip.Addr { return a.Prefix.Addr() }

type route struct {
	device      string
	destination netip.Prefix
	direct      bool
}

func parseAddresses(ip, trie, routeLines []string) []Address {
	routes := parseRoutes(routeLines)
	addresses := fromIP(ip)
	if len(addresses) == 0 {
		addresses = fromTrie(trie, routes)
	}
	for i, a := range addresses {
		addresses[i].DefaultRoute = slices.ContainsFunc(routes, func(r route) bool { return r.destination.Bits() == 0 && r.device == a.Interface })
	}
	return slices.DeleteFunc(addresses, func(a Address) bool { return a.Addr().IsLoopback() })
}

// fromIP reads lines such as "2: eth0    inet 10.0.0.5/24 brd 10.0.0.255 scope global secondary eth0".
func fromIP(lines []string) []Address {
	var addresses []Address
	for _, line := range lines {
		fields := strings.Fields(line)
		if len(fields) < 4 || fields[2] != "inet" {
			continue
		}
		if !strings.Contains(fields[3], "/") {
			fields[3] += "/32" // One end of a point-to-point link.
		}
		prefix, err := netip.ParsePrefix(fields[3])
		if err != nil {
			continue
		}
		// A virtual IP is often a /32, which the kernel does not call secondary.
		secondary := slices.Contains(fields, "secondary") ||
			prefix.IsSingleIP() && slices.ContainsFunc(addresses, func(a Address) bool { return a.Interface == fields[1] })
		addresses = append(addresses, Address{Local: address.Local{Prefix: prefix, Interface: fields[1], Secondary: secondary, Up: true}})
	}
	return addresses
}

// fromTrie serves hosts without ip. The kernel's table lists each address as "|-- 10.0.0.5" above
// "/32 host LOCAL", but not its interface, which is that of the narrowest direct route around it.
func fromTrie(lines []string, routes []route) []Address {
	var addresses []Address
	var leaf netip.Addr
	for _, line := range lines {
		line = strings.TrimSpace(line)
		if text, ok := strings.CutPrefix(line, "|-- "); ok {
			leaf, _ = netip.ParseAddr(text)
		}
		if line != "/32 host LOCAL" || !leaf.IsValid() || slices.ContainsFunc(addresses, func(a Address) bool { return a.Addr() == leaf }) {
			continue
		}
		local, length := address.Local{Prefix: netip.PrefixFrom(leaf, 32), Up: true}, 0
		for _, r := range routes {
			if r.direct && r.destination.Contains(leaf) && r.destination.Bits() > length {
				length = r.destination.Bits()
				local.Prefix, local.Interface = netip.PrefixFrom(leaf, length), r.device
			}
		}
		addresses = append(addresses, Address{Local: local})
	}
	return addresses
}

// parseIPv6 reads /proc/net/if_inet6: an address, an index, a prefix length, a scope and flags in hexadecimal, and a name.
func parseIPv6(lines []string) []Address {
	// Temporary, duplicate and tentative addresses stand for no host.
	const passing, deprecated = 0x01 | 0x08 | 0x40, 0x20
	var addresses []Address
	for _, line := range lines {
		var raw []byte
		var index, length, scope, flags int
		var name string
		if _, err := fmt.Sscanf(line, "%x %x %x %x %x %s", &raw, &index, &length, &scope, &flags, &name); err != nil || flags&passing != 0 {
			continue
		}
		if addr, _ := netip.AddrFromSlice(raw); addr.IsGlobalUnicast() {
			addresses = append(addresses, Address{Local: address.Local{Prefix: netip.PrefixFrom(addr, length), Interface: name, Secondary: flags&deprecated != 0, Up: true}})
		}
	}
	// The kernel lists them in the order of its hash table.
	slices.SortFunc(addresses, func(a, b Address) int { return a.Addr().Compare(b.Addr()) })
	return addresses
}

// parseRoutes reads /proc/net/route, whose numbers are little-endian on every architecture that atoll runs on.
func parseRoutes(lines []string) []route {
	var routes []route
	for _, line := range lines {
		fields := strings.Fields(line)
		if len(fields) < 8 {
			continue
		}
		destination, destinationErr := strconv.ParseUint(fields[1], 16, 32)
		mask, maskErr := strconv.ParseUint(fields[7], 16, 32)
		if destinationErr != nil || maskErr != nil {
			continue
		}
		addr := netip.AddrFrom4([4]byte(binary.LittleEndian.AppendUint32(nil, uint32(destination))))
		routes = append(routes, route{fields[0], netip.PrefixFrom(addr, bits.OnesCount64(mask)), fields[2] == "00000000"})
	}
	return routes
}
