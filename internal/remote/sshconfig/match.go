package sshconfig

import (
	"net"
	"os/exec"
	"runtime"
	"slices"
	"strings"
)

// MatchList reports whether name fits one of OpenSSH's patterns, and none of those that start with "!".
func MatchList(patterns []string, name string) bool {
	matched := false
	for _, pattern := range patterns {
		pattern, negated := strings.CutPrefix(pattern, "!")
		if fits(pattern, name) {
			if negated {
				return false
			}
			matched = true
		}
	}
	return matched
}

// fits knows only * and ?. Brackets are plain text, as in "[host]:2222".
func fits(pattern, name string) bool {
	for ; pattern != "" && pattern[0] != '*'; pattern, name = pattern[1:], name[1:] {
		if name == "" || pattern[0] != '?' && pattern[0] != name[0] {
			return false
		}
	}
	if pattern == "" {
		return name == ""
	}
	for i := range len(name) + 1 {
		if fits(strings.TrimLeft(pattern, "*"), name[i:]) {
			return true
		}
	}
	return false
}

// match reports whether all criteria of a Match line hold.
func (r *reader) match(d directive) bool {
	holds := true
	for words := d.args; len(words) > 0; words = words[1:] {
		criterion, value, hasValue := strings.Cut(words[0], "=")
		criterion, negated := strings.CutPrefix(strings.ToLower(criterion), "!")
		if !hasValue && !slices.Contains([]string{"all", "final", "canonical"}, criterion) {
			if words = words[1:]; len(words) == 0 {
				r.refuse(d, criterion+" has no value")
				return false
			}
			value = words[0]
		}
		r.wantsFinal = r.wantsFinal || criterion == "final"
		holds = holds && r.criterion(d, criterion, value) != negated
	}
	return holds
}

func (r *reader) criterion(d directive, name, value string) bool {
	patterns := strings.Split(value, ",")
	hostPatterns := strings.Split(strings.ToLower(value), ",")
	switch name {
	case "all":
		return true
	case "final", "canonical":
		return r.settledName != ""
	case "host":
		return MatchList(hostPatterns, r.hostName())
	case "originalhost":
		return MatchList(hostPatterns, strings.ToLower(r.query.Host))
	case "user":
		return MatchList(patterns, r.user())
	case "localuser":
		return MatchList(patterns, LocalUser())
	case "tagged":
		return MatchList(patterns, r.word("tag"))
	case "sessiontype":
		return MatchList(patterns, "exec")
	case "localnetwork":
		return slices.ContainsFunc(patterns, func(cidr string) bool { return r.onNetwork(d, cidr) })
	case "exec":
		command := r.expand(d, value)
		return r.problem == nil && exec.CommandContext(r.ctx, Shell(), "-c", command).Run() == nil
	}
	r.refuse(d, name+" is known only to ssh itself: reach this host with openSSH in place of ssh")
	return false
}

func (r *reader) onNetwork(d directive, cidr string) bool {
	_, network, err := net.ParseCIDR(cidr)
	if err != nil {
		r.refuse(d, "localnetwork needs ranges such as 192.0.2.0/24")
		return false
	}
	addresses, err := net.InterfaceAddrs()
	if err != nil {
		r.refuse(d, "localnetwork: "+err.Error())
	}
	return slices.ContainsFunc(addresses, func(address net.Addr) bool {
		own, ok := address.(*net.IPNet)
		return ok && network.Contains(own.IP)
	})
}

// Shell runs the commands in a config. On Windows that takes one on the PATH, such as Git's.
func Shell() string {
	if runtime.GOOS == "windows" {
		return "sh"
	}
	return "/bin/sh"
}
