package firewall

import (
	"bytes"
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"
)

// Netfilter's own verdicts.
const (
	netfilterDrop   = 0
	netfilterAccept = 1
	netfilterQueue  = 3
)

// expression is one instruction of an nftables rule.
type expression struct {
	name string
	args attributes
}

func parseExpressions(list attributes) []expression {
	expressions := make([]expression, len(list))
	for i, item := range list {
		e := parseAttributes(item.Data)
		expressions[i] = expression{e.text(unix.NFTA_EXPR_NAME), e.nested(unix.NFTA_EXPR_DATA)}
	}
	return expressions
}

// machine runs one rule on one packet as the kernel would, but knows which values it does not know.
type machine struct {
	table   *nftTable
	packet  packet
	regs    registers
	verdict verdict
}

func evaluate(table *nftTable, expressions []expression, p packet) (answer, verdict) {
	m := machine{table: table, packet: p}
	matches := yes
	for _, e := range expressions {
		if matches = min(matches, m.step(e)); matches == no {
			break
		}
	}
	return matches, m.verdict
}

// step returns whether the rule goes on after e.
func (m *machine) step(e expression) answer {
	a := e.args
	switch e.name {
	case "counter", "log", "flow_offload":
	case "objref": // a named limit or quota is a condition
		if a.number(unix.NFTA_OBJREF_IMM_TYPE) != unix.NFT_OBJECT_COUNTER {
			return maybe
		}
	case "meta":
		m.regs.store(a.number(unix.NFTA_META_DREG), m.meta(a.number(unix.NFTA_META_KEY)))
	case "ct":
		m.regs.store(a.number(unix.NFTA_CT_DREG), m.conntrack(a.number(unix.NFTA_CT_KEY)))
	case "payload":
		m.regs.store(a.number(unix.NFTA_PAYLOAD_DREG), m.payload(a))
	case "bitwise":
		m.regs.store(a.number(unix.NFTA_BITWISE_DREG), m.bitwise(a))
	case "immediate":
		m.put(a.number(unix.NFTA_IMMEDIATE_DREG), a.nested(unix.NFTA_IMMEDIATE_DATA))
	case "cmp":
		return m.compare(a.number(unix.NFTA_CMP_SREG), a.number(unix.NFTA_CMP_OP), a.value(unix.NFTA_CMP_DATA))
	case "range":
		return m.inRange(a)
	case "lookup":
		return m.lookUp(a)
	case "match":
		return matchExtension(a.text(unix.NFTA_MATCH_NAME), a.number(unix.NFTA_MATCH_REV), a.bytes(unix.NFTA_MATCH_INFO), m.packet)
	case "target":
		m.verdict = targetExtension(a.text(unix.NFTA_TARGET_NAME))
	case "reject":
		m.verdict.action = reject
	case "queue":
		m.verdict.action = accept
	default:
		m.regs = registers{}
		return maybe
	}
	return yes
}

func hostOrder(n uint32) []byte { return binary.NativeEndian.AppendUint32(nil, n) }

func (m *machine) meta(key uint32) []byte {
	p := m.packet
	nfProto, etherType := byte(unix.NFPROTO_IPV4), uint16(unix.ETH_P_IP)
	if p.src.Is6() {
		nfProto, etherType = unix.NFPROTO_IPV6, unix.ETH_P_IPV6
	}
	switch key {
	case unix.NFT_META_IIF:
		return hostOrder(p.in.index)
	case unix.NFT_META_OIF:
		return hostOrder(p.out.index)
	case unix.NFT_META_IIFNAME:
		return p.in.paddedName()
	case unix.NFT_META_OIFNAME:
		return p.out.paddedName()
	case unix.NFT_META_NFPROTO:
		return []byte{nfProto}
	case unix.NFT_META_PROTOCOL:
		return binary.BigEndian.AppendUint16(nil, etherType)
	case unix.NFT_META_L4PROTO:
		return []byte{unix.IPPROTO_TCP}
	}
	return nil
}

func (m *machine) conntrack(key uint32) []byte {
	switch {
	case key == unix.NFT_CT_STATE:
		return hostOrder(m.packet.state)
	case key == unix.NFT_CT_STATUS && m.packet.state == stateNew:
		return hostOrder(0)
	}
	return nil
}

func (m *machine) payload(a attributes) []byte {
	var header []byte
	switch a.number(unix.NFTA_PAYLOAD_BASE) {
	case unix.NFT_PAYLOAD_NETWORK_HEADER:
		header = m.packet.networkHeader()
	case unix.NFT_PAYLOAD_TRANSPORT_HEADER:
		header = m.packet.transportHeader()
	}
	start := uint64(a.number(unix.NFTA_PAYLOAD_OFFSET))
	end := start + uint64(a.number(unix.NFTA_PAYLOAD_LEN))
	if end > uint64(len(header)) {
		return nil
	}
	return header[start:end]
}

func (m *machine) bitwise(a attributes) []byte {
	mask, xor := a.value(unix.NFTA_BITWISE_MASK), a.value(unix.NFTA_BITWISE_XOR)
	value := m.regs.load(a.number(unix.NFTA_BITWISE_SREG), len(mask))
	if len(xor) != len(mask) {
		return nil
	}
	for i := range value {
		value[i] = value[i]&mask[i] ^ xor[i]
	}
	return value
}

func (m *machine) compare(register, op uint32, constant []byte) answer {
	value := m.regs.load(register, len(constant))
	if value == nil {
		return maybe
	}
	order := bytes.Compare(value, constant)
	switch op {
	case unix.NFT_CMP_EQ:
		return answerOf(order == 0)
	case unix.NFT_CMP_NEQ:
		return answerOf(order != 0)
	case unix.NFT_CMP_LT:
		return answerOf(order < 0)
	case unix.NFT_CMP_LTE:
		return answerOf(order <= 0)
	case unix.NFT_CMP_GT:
		return answerOf(order > 0)
	case unix.NFT_CMP_GTE:
		return answerOf(order >= 0)
	}
	return maybe
}

func (m *machine) inRange(a attributes) answer {
	register := a.number(unix.NFTA_RANGE_SREG)
	inside := min(m.compare(register, unix.NFT_CMP_GTE, a.value(unix.NFTA_RANGE_FROM_DATA)),
		m.compare(register, unix.NFT_CMP_LTE, a.value(unix.NFTA_RANGE_TO_DATA)))
	if a.number(unix.NFTA_RANGE_OP) == unix.NFT_RANGE_NEQ {
		return yes - inside
	}
	return inside
}

func (m *machine) lookUp(a attributes) answer {
	set := a.text(unix.NFTA_LOOKUP_SET)
	var element attributes
	found := maybe
	if key := m.regs.load(a.number(unix.NFTA_LOOKUP_SREG), m.table.keyLength(set)); key != nil {
		element, found = m.table.lookUp(set, key)
	}
	if a.has(unix.NFTA_LOOKUP_DREG) {
		m.put(a.number(unix.NFTA_LOOKUP_DREG), element.nested(unix.NFTA_SET_ELEM_DATA))
	}
	if a.number(unix.NFTA_LOOKUP_FLAGS)&unix.NFT_LOOKUP_F_INV != 0 {
		return yes - found
	}
	return found
}

// put stores a constant or a verdict.
func (m *machine) put(register uint32, data attributes) {
	if register != unix.NFT_REG_VERDICT {
		m.regs.store(register, data.bytes(unix.NFTA_DATA_VALUE))
		return
	}
	if data == nil {
		// A verdict map that could not be searched may well accept.
		m.verdict.action = accept
		return
	}
	v := data.nested(unix.NFTA_DATA_VERDICT)
	m.verdict = verdict{actionOf(int32(v.number(unix.NFTA_VERDICT_CODE))), v.text(unix.NFTA_VERDICT_CHAIN)}
}

func actionOf(code int32) action {
	switch code {
	case netfilterDrop:
		return drop
	case netfilterAccept, netfilterQueue:
		return accept
	case unix.NFT_JUMP:
		return jump
	case unix.NFT_GOTO:
		return goTo
	case unix.NFT_RETURN:
		return back
	}
	return proceed
}

// registers are nftables' 64 bytes of data, which rules address in units of 16 or of 4 bytes.
type registers struct {
	data  [64]byte
	known [64]bool
}

// span locates length bytes at a register. The verdict register has no place here.
func (r *registers) span(register uint32, length int) (start, end int, ok bool) {
	start = (int(register) - unix.NFT_REG_1) * unix.NFT_REG_SIZE
	if register >= unix.NFT_REG32_00 {
		start = (int(register) - unix.NFT_REG32_00) * unix.NFT_REG32_SIZE
	}
	end = min(start+length, len(r.data))
	return start, end, start >= 0 && start < end
}

// store takes nil for a value that is not known.
func (r *registers) store(register uint32, value []byte) {
	length := (len(value) + 3) &^ 3
	if value == nil {
		length = unix.NFT_REG_SIZE
	}
	start, end, ok := r.span(register, length)
	if !ok {
		return
	}
	clear(r.data[start:end])
	copy(r.data[start:end], value)
	for i := start; i < end; i++ {
		r.known[i] = value != nil
	}
}

// load returns nil unless every byte is known.
func (r *registers) load(register uint32, length int) []byte {
	start, end, ok := r.span(register, length)
	if !ok || end-start < length || slices.Contains(r.known[start:end], false) {
		return nil
	}
	return slices.Clone(r.data[start:end])
}
