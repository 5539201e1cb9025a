package firewall

import (
	"encoding/binary"
	"errors"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// nftConn asks the kernel about nftables. github.com/google/nftables does not
// serve here: it silently leaves out the expressions that it does not know,
// which makes a conditional drop look unconditional, and cannot look up one element of a set.
type nftConn struct{ *netlink.Conn }

// attributes are netlink attributes. One that is absent reads as zero.
type attributes []netlink.Attribute

func parseAttributes(raw []byte) attributes {
	parsed, err := netlink.UnmarshalAttributes(raw)
	if err != nil {
		return nil
	}
	return parsed
}

func (a attributes) bytes(kind uint16) []byte {
	for _, attr := range a {
		if attr.Type&^netlink.Nested == kind {
			return attr.Data
		}
	}
	return nil
}

func (a attributes) has(kind uint16) bool          { return a.bytes(kind) != nil }
func (a attributes) text(kind uint16) string       { return unix.ByteSliceToString(a.bytes(kind)) }
func (a attributes) nested(kind uint16) attributes { return parseAttributes(a.bytes(kind)) }

func (a attributes) number(kind uint16) uint32 {
	if raw := a.bytes(kind); len(raw) >= 4 {
		return binary.BigEndian.Uint32(raw[len(raw)-4:])
	}
	return 0
}

// value unwraps the constant in an attribute of nftables' data type.
func (a attributes) value(kind uint16) []byte { return a.nested(kind).bytes(unix.NFTA_DATA_VALUE) }

func textAttribute(kind uint16, text string) netlink.Attribute {
	return netlink.Attribute{Type: kind, Data: append([]byte(text), 0)}
}

// wrap nests attr in attributes of the given kinds, innermost first.
func wrap(attr netlink.Attribute, kinds ...uint16) (netlink.Attribute, error) {
	for _, kind := range kinds {
		raw, err := netlink.MarshalAttributes([]netlink.Attribute{attr})
		if err != nil {
			return attr, err
		}
		attr = netlink.Attribute{Type: kind | netlink.Nested, Data: raw}
	}
	return attr, nil
}

// get returns the objects that filter selects, and none if they do not exist.
func (c nftConn) get(message int, flags netlink.HeaderFlags, family uint8, filter ...netlink.Attribute) ([]attributes, error) {
	const headerSize = 4
	raw, err := netlink.MarshalAttributes(filter)
	if err != nil {
		return nil, err
	}
	replies, err := c.Execute(netlink.Message{
		Header: netlink.Header{Type: netlink.HeaderType(unix.NFNL_SUBSYS_NFTABLES<<8 | message), Flags: netlink.Request | flags},
		Data:   append([]byte{family, unix.NFNETLINK_V0, 0, 0}, raw...),
	})
	if errors.Is(err, unix.ENOENT) {
		return nil, nil
	}
	var objects []attributes
	for _, reply := range replies {
		if len(reply.Data) > headerSize {
			objects = append(objects, parseAttributes(reply.Data[headerSize:]))
		}
	}
	return objects, err
}
