package virtualip

import (
	"encoding/binary"
	"fmt"
	"math"
	"net/netip"
	"slices"
)

// advert is a packet of VRRP: of version 2 (RFC 3768) with the plain password of RFC 2338, or for IPv6 of version 3 (RFC 5798), which has none.
type advert struct {
	router, priority, interval uint8
	addresses                  []netip.Addr
	password                   [8]byte
}

const (
	versionAndType   = 2<<4 | 1
	versionAndTypeV3 = 3<<4 | 1
	checksumOffset   = 6
	plainPassword    = 1
	headerSize       = 8
	// A holder that gives up says so with this priority.
	resigning = 0
)

func (a advert) encode() []byte {
	packet := []byte{versionAndType, a.router, a.priority, uint8(len(a.addresses)), plainPassword, a.interval, 0, 0}
	for _, addr := range a.addresses {
		packet = append(packet, addr.AsSlice()...)
	}
	packet = append(packet, a.password[:]...)
	binary.BigEndian.PutUint16(packet[checksumOffset:], checksum(packet))
	return packet
}

func decodeAdvert(packet []byte) (a advert, ok bool) {
	if len(packet) < headerSize || packet[0] != versionAndType || len(packet) != headerSize+4*int(packet[3])+len(a.password) || checksum(packet) != 0 {
		return a, false
	}
	a.router, a.priority, a.interval = packet[1], packet[2], packet[5]
	body := packet[headerSize:]
	for addr := range slices.Chunk(body[:len(body)-len(a.password)], 4) {
		a.addresses = append(a.addresses, netip.AddrFrom4([4]byte(addr)))
	}
	if packet[4] == plainPassword {
		a.password = [8]byte(body[len(body)-len(a.password):])
	}
	return a, true
}

// encodeV3 leaves the checksum to the kernel, as it covers the IPv6 header.
func (a advert) encodeV3() []byte {
	packet := binary.BigEndian.AppendUint16([]byte{versionAndTypeV3, a.router, a.priority, uint8(len(a.addresses))}, 100*uint16(a.interval))
	packet = append(packet, 0, 0)
	for _, addr := range a.addresses {
		packet = append(packet, addr.AsSlice()...)
	}
	return packet
}

func decodeAdvertV3(packet []byte) (a advert, ok bool) {
	if len(packet) < headerSize || packet[0] != versionAndTypeV3 || len(packet) != headerSize+16*int(packet[3]) {
		return a, false
	}
	hundredths := binary.BigEndian.Uint16(packet[4:]) & (1<<12 - 1)
	a.router, a.priority, a.interval = packet[1], packet[2], uint8((hundredths+99)/100)
	for addr := range slices.Chunk(packet[headerSize:], 16) {
		a.addresses = append(a.addresses, netip.AddrFrom16([16]byte(addr)))
	}
	return a, true
}

// checksum is the Internet's, over an even number of bytes.
func checksum(packet []byte) uint16 {
	var sum uint32
	for word := range slices.Chunk(packet, 2) {
		sum += uint32(binary.BigEndian.Uint16(word))
	}
	for sum > math.MaxUint16 {
		sum = sum&math.MaxUint16 + sum>>16
	}
	return ^uint16(sum)
}

// disagreement says how another's advert for the same router differs in what all must share.
func (a advert) disagreement(other advert) string {
	sorted := func(addresses []netip.Addr) []netip.Addr {
		return slices.SortedFunc(slices.Values(addresses), netip.Addr.Compare)
	}
	switch {
	case a.password != other.password:
		return "authPass"
	case !slices.ContainsFunc(a.addresses, func(addr netip.Addr) bool { return slices.Contains(other.addresses, addr) }):
		return fmt.Sprint("virtualIPs ", sorted(other.addresses))
	}
	return ""
}
