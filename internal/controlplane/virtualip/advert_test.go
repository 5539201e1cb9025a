package virtualip

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"reflect"
	"slices"
	"testing"
)

var (
	first, second, third = netip.MustParseAddr("192.0.2.100"), netip.MustParseAddr("192.0.2.101"), netip.MustParseAddr("192.0.2.102")

	sample = advert{router: 51, priority: 200, interval: 1, addresses: []netip.Addr{first, second}, password: [8]byte{'s', 'e', 'c', 'r', 'e', 't'}}
	// The rows of RFC 3768, section 5.1.
	samplePacket = []byte{
		0x21, 51, 200, 2,
		1, 1, 0x54, 0xb2,
		192, 0, 2, 100,
		192, 0, 2, 101,
		's', 'e', 'c', 'r',
		'e', 't', 0, 0,
	}
)

// edited is the sample with one byte changed, and a checksum that fits.
func edited(at int, value byte) []byte {
	packet := slices.Clone(samplePacket)
	packet[at], packet[6], packet[7] = value, 0, 0
	binary.BigEndian.PutUint16(packet[6:], checksum(packet))
	return packet
}

func TestAnAdvertIsThatOfTheRFC(t *testing.T) {
	if got := sample.encode(); !bytes.Equal(got, samplePacket) {
		t.Errorf("got % x, want % x", got, samplePacket)
	}
	if got, ok := decodeAdvert(samplePacket); !ok || !reflect.DeepEqual(got, sample) {
		t.Errorf("got %+v, %t", got, ok)
	}
	if got, ok := decodeAdvert(edited(4, 0)); !ok || got.password != [8]byte{} {
		t.Errorf("without authentication: %+v, %t", got, ok)
	}
}

func TestDamagedPacketsAreDropped(t *testing.T) {
	packets := [][]byte{edited(0, 0x31), edited(0, 0x22), edited(3, 1), edited(3, 255), slices.Concat(samplePacket, []byte{0}), slices.Concat(samplePacket, []byte{0, 0, 0, 0})}
	for i := range samplePacket {
		flipped := slices.Clone(samplePacket)
		flipped[i] ^= 0x10
		packets = append(packets, flipped, samplePacket[:i])
	}
	for _, packet := range packets {
		if got, ok := decodeAdvert(packet); ok {
			t.Errorf("% x was taken for %+v", packet, got)
		}
	}
}

func TestOnlyAnotherClusterDisagrees(t *testing.T) {
	for name, tt := range map[string]struct {
		change func(*advert)
		want   string
	}{
		"another interval":      {func(a *advert) { a.interval = 5 }, ""},
		"one address exchanged": {func(a *advert) { a.addresses = []netip.Addr{third, second} }, ""},
		"no address in common":  {func(a *advert) { a.addresses = []netip.Addr{third} }, "virtualIPs [192.0.2.102]"},
		"another password":      {func(a *advert) { a.password[7] = 'x' }, "authPass"},
	} {
		other := sample
		if tt.change(&other); sample.disagreement(other) != tt.want {
			t.Errorf("%s: got %q, want %q", name, sample.disagreement(other), tt.want)
		}
	}
}

func TestAnIPv6AdvertIsThatOfTheRFC(t *testing.T) {
	addr := netip.MustParseAddr("2001:db8::64")
	a := advert{router: 51, priority: 200, interval: 3, addresses: []netip.Addr{addr}}
	// The rows of RFC 5798, section 5.1.
	packet := append([]byte{0x31, 51, 200, 1, 0x01, 0x2c, 0, 0}, addr.AsSlice()...)
	if got := a.encodeV3(); !bytes.Equal(got, packet) {
		t.Errorf("got % x, want % x", got, packet)
	}
	if got, ok := decodeAdvertV3(packet); !ok || !reflect.DeepEqual(got, a) {
		t.Errorf("got %+v, %t", got, ok)
	}
	for _, damaged := range [][]byte{packet[:5], packet[:23], append(packet, 0), samplePacket} {
		if got, ok := decodeAdvertV3(damaged); ok {
			t.Errorf("% x was taken for %+v", damaged, got)
		}
	}
}
