package firewall

import "encoding/binary"

// matchExtension evaluates an iptables "-m" match, whose settings both kinds of iptables store alike.
func matchExtension(name string, revision uint32, info []byte, p packet) answer {
	switch {
	case name == "comment":
		return yes
	case name == "state" && len(info) >= 4:
		return answerOf(binary.NativeEndian.Uint32(info)&p.state != 0)
	case name == "conntrack" && revision >= 2:
		return matchConntrack(info, p)
	}
	return maybe
}

// matchConntrack reads the kernel's struct xt_conntrack_mtinfo2, with which later revisions begin.
func matchConntrack(info []byte, p packet) answer {
	const (
		flagsOffset, invertOffset, statesOffset = 146, 148, 150
		byState, stateAlias                     = 1 << 0, 1 << 13
	)
	if len(info) < statesOffset+2 {
		return maybe
	}
	flags := binary.NativeEndian.Uint16(info[flagsOffset:])
	if flags&byState != 0 {
		listed := uint32(binary.NativeEndian.Uint16(info[statesOffset:]))&p.state != 0
		inverted := binary.NativeEndian.Uint16(info[invertOffset:])&byState != 0
		if listed == inverted {
			return no
		}
	}
	if flags&^(byState|stateAlias) != 0 {
		return maybe
	}
	return yes
}

// targetExtension gives the verdict of an iptables "-j" target that is neither a chain nor built in.
func targetExtension(name string) verdict {
	switch name {
	case "REJECT":
		return verdict{action: reject}
	case "NFQUEUE":
		return verdict{action: accept}
	}
	return verdict{action: proceed}
}
