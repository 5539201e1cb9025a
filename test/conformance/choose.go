package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// test is the full name of one.
type test string

// The groups of tests, as their names show them.
const (
	conformance   = "[Conformance]"
	networkPolicy = "[Feature:NetworkPolicy]"
	needsSCTP     = "[Feature:SCTPConnectivity]"
)

func (t test) has(mark string) bool { return strings.Contains(string(t), mark) }

// choose deals the tests out in turn, so that each shard gets its share of the slow ones.
func choose(all []test, focus *regexp.Regexp, shard string) (chosen []test, err error) {
	var part, parts int
	if _, err := fmt.Sscanf(shard+"\n", "%d/%d\n", &part, &parts); err != nil || part < 1 || part > parts {
		return nil, fmt.Errorf("SHARD=%s names no part; write it like 2/3", shard)
	}
	for i, t := range all {
		if i%parts == part-1 && focus.MatchString(string(t)) {
			chosen = append(chosen, t)
		}
	}
	if len(chosen) == 0 {
		return nil, fmt.Errorf("no test of the shard %s matches %q", shard, focus)
	}
	return chosen, nil
}

// batch is one run of the suite, and so the most that is lost with a run that is killed.
type batch struct {
	tests    []test
	parallel int
}

func batches(tests []test, parallel int) (all []batch) {
	var quick, alone, heavy []test
	for _, t := range tests {
		switch {
		case t.has("[Serial]"):
			alone = append(alone, t)
		case t.has(networkPolicy):
			// Each starts nine pods.
			heavy = append(heavy, t)
		default:
			quick = append(quick, t)
		}
	}
	for _, kind := range []batch{{quick, parallel}, {alone, 1}, {heavy, max(1, parallel/4)}} {
		for part := range slices.Chunk(kind.tests, 15*kind.parallel) {
			all = append(all, batch{part, kind.parallel})
		}
	}
	return all
}
