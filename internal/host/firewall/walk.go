package firewall

import (
	"fmt"
	"strings"
)

// answer says whether a condition holds. The order makes min the logical "and".
type answer int

const (
	no answer = iota
	maybe
	yes
)

func answerOf(holds bool) answer {
	if holds {
		return yes
	}
	return no
}

type action int

const (
	proceed action = iota
	accept
	drop
	reject
	jump
	goTo
	back
)

type verdict struct {
	action action
	chain  string // for jump and goTo
}

type rule struct {
	// label lets the user find the rule in its chain's listing.
	label string
	apply func(packet) (answer, verdict)
}

// tool is the program that manages a table.
type tool string

const (
	nft            tool = "nftables"
	iptablesNft    tool = "iptables-nft"
	iptablesLegacy tool = "iptables-legacy"
)

// hook is a base chain on the forward hook.
type hook struct {
	tool        tool
	family      string // as nft names it
	table       string
	chain       string
	policyDrops bool
	// rules returns any chain of the same table.
	rules func(chain string) ([]rule, error)
}

// maxDepth is beyond what real rulesets need. It ends the loop that a ruleset
// can seem to have when it changes between the reading of two chains.
const maxDepth = 32

// walk follows one packet through one hook. A rule whose conditions are not
// understood is taken not to match: it is never blamed, and never trusted.
type walk struct {
	hook   hook
	packet packet

	visited []string
	culprit string // what dropped the packet
	doubt   string // the first rule that might have let it pass
}

func (w *walk) run() (dropped bool, err error) {
	result, err := w.chain(w.hook.chain, 0)
	if result == back && w.hook.policyDrops {
		w.culprit = "the drop policy of chain " + w.hook.chain
		result = drop
	}
	return result == drop, err
}

// chain returns accept, drop or back.
func (w *walk) chain(name string, depth int) (action, error) {
	// kube-proxy's chains are large, and drop only what is meant to be dropped.
	if strings.HasPrefix(name, "KUBE-") || depth > maxDepth {
		return back, nil
	}
	rules, err := w.hook.rules(name)
	if err != nil {
		return accept, err
	}
	w.visited = append(w.visited, name)
	for _, r := range rules {
		matches, v := r.apply(w.packet)
		if matches == maybe && w.doubt == "" && w.mightPass(v, depth) {
			w.doubt = fmt.Sprintf("%s of chain %s", r.label, name)
		}
		if matches != yes {
			continue
		}
		switch v.action {
		case proceed:
		case accept, back:
			return v.action, nil
		case drop:
			w.culprit = fmt.Sprintf("%s (drop) of chain %s", r.label, name)
			return drop, nil
		case reject:
			w.culprit = fmt.Sprintf("%s (reject) of chain %s", r.label, name)
			return drop, nil
		case jump, goTo:
			if result, err := w.chain(v.chain, depth+1); result != back || v.action == goTo {
				return result, err
			}
		}
	}
	return back, nil
}

func (w *walk) mightPass(v verdict, depth int) bool {
	if v.action != jump && v.action != goTo {
		return v.action == accept || v.action == back && depth > 0
	}
	branch := walk{hook: w.hook, packet: w.packet}
	result, _ := branch.chain(v.chain, depth+1) // an unreadable chain counts as accepting
	return result == accept || branch.doubt != ""
}
