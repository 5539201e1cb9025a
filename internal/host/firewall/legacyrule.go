package firewall

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
)

// legacyABI tells the kernel's struct ipt_entry from its struct ip6t_entry.
type legacyABI struct {
	namesFile     string
	domain, level int
	addressSize   int
	// Offsets in an entry.
	flags, size, matches int
	// Bits at flags. Only fragments, or packets of some type of service, meet the special ones.
	gotoFlag, specialFlags byte
}

var (
	legacyIPv4 = legacyABI{
		namesFile: "ip_tables_names", domain: unix.AF_INET, level: unix.SOL_IP, addressSize: 4,
		flags: 82, size: 90, matches: 112, gotoFlag: 0x02, specialFlags: 0x01,
	}
	legacyIPv6 = legacyABI{
		namesFile: "ip6_tables_names", domain: unix.AF_INET6, level: unix.SOL_IPV6, addressSize: 16,
		flags: 131, size: 142, matches: 168, gotoFlag: 0x04, specialFlags: 0x02,
	}

	errMalformed = errors.New("the kernel's reply has an unknown layout")
)

// extension is a match or a target.
type extension struct {
	name     string
	revision uint32
	info     []byte
}

// legacyEntry is a rule, or the heading of a user's chain.
type legacyEntry struct {
	offset  uint32
	header  []byte
	matches []extension
	target  extension
}

func (abi legacyABI) parse(table string, info legacyInfo, raw []byte) (hook, error) {
	entries, err := abi.split(raw)
	if err != nil {
		return hook{}, err
	}
	h := hook{tool: iptablesLegacy, table: table, chain: "FORWARD"}
	// Jumps name a chain by the offset of its first rule.
	chainAt := map[uint32]string{}
	for i, name := range []string{"PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"} {
		if info.ValidHooks&(1<<i) != 0 {
			chainAt[info.Starts[i]] = name
		}
	}
	for i, e := range entries {
		if e.target.name == "ERROR" && i+1 < len(entries) {
			chainAt[entries[i+1].offset] = unix.ByteSliceToString(e.target.info)
		}
	}
	chains := map[string][]rule{}
	var chain string
	for _, e := range entries {
		if name, starts := chainAt[e.offset]; starts {
			chain = name
		}
		v := abi.verdict(e, chainAt)
		if e.offset == info.Policies[unix.NF_INET_FORWARD] {
			h.policyDrops = v.action == drop
			continue
		}
		chains[chain] = append(chains[chain], rule{
			label: fmt.Sprintf("rule %d", len(chains[chain])+1),
			apply: func(p packet) (answer, verdict) { return abi.match(e, p), v },
		})
	}
	h.rules = func(name string) ([]rule, error) { return chains[name], nil }
	return h, nil
}

func (abi legacyABI) split(raw []byte) ([]legacyEntry, error) {
	var entries []legacyEntry
	for offset := 0; offset < len(raw); {
		rest := raw[offset:]
		if len(rest) < abi.matches {
			return nil, errMalformed
		}
		size := int(binary.NativeEndian.Uint16(rest[abi.size:]))
		if size < abi.matches || size > len(rest) {
			return nil, errMalformed
		}
		extensions := splitExtensions(rest[abi.matches:size])
		last := len(extensions) - 1
		if last < 0 {
			return nil, errMalformed
		}
		entries = append(entries, legacyEntry{uint32(offset), rest[:abi.matches], extensions[:last], extensions[last]})
		offset += size
	}
	return entries, nil
}

// splitExtensions reads a run of struct xt_entry_match, the last of which is the target.
func splitExtensions(raw []byte) []extension {
	const headerSize = 32
	var extensions []extension
	for len(raw) >= headerSize {
		size := int(binary.NativeEndian.Uint16(raw))
		if size < headerSize || size > len(raw) {
			return nil
		}
		extensions = append(extensions, extension{unix.ByteSliceToString(raw[2 : headerSize-1]), uint32(raw[headerSize-1]), raw[headerSize:size]})
		raw = raw[size:]
	}
	return extensions
}

func (abi legacyABI) verdict(e legacyEntry, chainAt map[uint32]string) verdict {
	if e.target.name != "" || len(e.target.info) < 4 {
		return targetExtension(e.target.name)
	}
	code := int32(binary.NativeEndian.Uint32(e.target.info))
	chain, isChain := chainAt[uint32(code)]
	switch {
	case code == unix.NFT_RETURN: // the same number in iptables
		return verdict{action: back}
	case code < 0:
		return verdict{action: actionOf(-code - 1)}
	case !isChain: // a rule without a target jumps to the next
		return verdict{action: proceed}
	case e.header[abi.flags]&abi.gotoFlag != 0:
		return verdict{goTo, chain}
	}
	return verdict{jump, chain}
}

func (abi legacyABI) match(e legacyEntry, p packet) answer {
	const invertIn, invertOut, invertSource, invertDestination, invertProtocol = 0x01, 0x02, 0x08, 0x10, 0x40
	inverted := func(bit byte) bool { return e.header[abi.flags+1]&bit != 0 }
	// The header begins with two addresses and their masks, then two interface names and their masks.
	addresses := slices.Collect(slices.Chunk(e.header[:4*abi.addressSize], abi.addressSize))
	rest := e.header[4*abi.addressSize:]
	names := slices.Collect(slices.Chunk(rest[:4*unix.IFNAMSIZ], unix.IFNAMSIZ))
	protocol := binary.NativeEndian.Uint16(rest[4*unix.IFNAMSIZ:])

	if equalMasked(p.src.AsSlice(), addresses[0], addresses[2]) == inverted(invertSource) ||
		equalMasked(p.dst.AsSlice(), addresses[1], addresses[3]) == inverted(invertDestination) ||
		equalMasked(p.in.paddedName(), names[0], names[2]) == inverted(invertIn) ||
		equalMasked(p.out.paddedName(), names[1], names[3]) == inverted(invertOut) ||
		protocol != 0 && (protocol == unix.IPPROTO_TCP) == inverted(invertProtocol) {
		return no
	}
	matches := yes
	if e.header[abi.flags]&abi.specialFlags != 0 {
		matches = maybe
	}
	for _, m := range e.matches {
		matches = min(matches, matchExtension(m.name, m.revision, m.info, p))
	}
	return matches
}

func equalMasked(a, b, mask []byte) bool {
	for i := range mask {
		if (a[i]^b[i])&mask[i] != 0 {
			return false
		}
	}
	return true
}
