package enforce

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"atoll.dev/atoll/internal/host/netnames"
)

// table is the content of one nftables table, in nft's language.
type table struct {
	family string
	sets   map[string]*set
	chains map[string]*chain
}

// set is a set or a verdict map.
type set struct {
	// kind is "set" or "map".
	kind, declaration string
	// elements holds each key's verdict, which is empty in a set.
	elements map[string]string
}

type chain struct {
	// hook is empty unless this is a base chain.
	hook  string
	rules []string
}

func newTable(family string) table {
	return table{family: family, sets: map[string]*set{}, chains: map[string]*chain{}}
}

// declare returns the elements of a set, which it adds if need be.
func (t table) declare(kind, name, declaration string) map[string]string {
	if t.sets[name] == nil {
		t.sets[name] = &set{kind: kind, declaration: declaration, elements: map[string]string{}}
	}
	return t.sets[name].elements
}

func (t table) hook(name, hook string, priority int, rules ...string) {
	t.chains[name] = &chain{hook: fmt.Sprintf("{ type filter hook %s priority %d; }", hook, priority), rules: rules}
}

// script is one transaction.
type script struct{ strings.Builder }

func (s *script) command(verb string, t table, words ...string) {
	fmt.Fprintln(s, verb, t.family, netnames.PolicyTable, strings.Join(words, " "))
}

// replace makes t the table, whatever is there.
func (s *script) replace(t table) {
	s.command("add table", t)
	s.command("delete table", t)
	s.command("add table", t)
	s.update(table{}, t)
}

// update turns the table from into to. What stays is not touched, so one pod's change is a few lines.
func (s *script) update(from, to table) {
	sets, chains := slices.Sorted(maps.Keys(to.sets)), slices.Sorted(maps.Keys(to.chains))
	for _, name := range sets {
		if from.sets[name] == nil {
			s.command("add "+to.sets[name].kind, to, name, "{", to.sets[name].declaration, "}")
		}
	}
	var rewritten []string
	for _, name := range chains {
		if before := from.chains[name]; before == nil {
			s.command("add chain", to, name, to.chains[name].hook)
		} else if slices.Equal(before.rules, to.chains[name].rules) {
			continue
		} else {
			s.command("flush chain", to, name)
		}
		rewritten = append(rewritten, name)
	}
	for _, name := range sets {
		var before map[string]string
		if from.sets[name] != nil {
			before = from.sets[name].elements
		}
		s.elements("delete", to, name, before, to.sets[name].elements)
		s.elements("add", to, name, to.sets[name].elements, before)
	}
	for _, name := range rewritten {
		for _, rule := range to.chains[name].rules {
			s.command("add rule", to, name, rule)
		}
	}
	// Only what nothing refers to can be deleted.
	gone := missing(from.chains, to.chains)
	for _, name := range gone {
		s.command("flush chain", to, name)
	}
	for _, name := range gone {
		s.command("delete chain", to, name)
	}
	for _, name := range missing(from.sets, to.sets) {
		s.command("delete "+from.sets[name].kind, to, name)
	}
}

// elements adds or deletes those that are not the same in except.
func (s *script) elements(verb string, t table, name string, elements, except map[string]string) {
	var list []string
	for key, verdict := range elements {
		if other, found := except[key]; found && other == verdict {
			continue
		}
		if verdict != "" && verb == "add" {
			key += " : " + verdict
		}
		list = append(list, key)
	}
	slices.Sort(list)
	// A netlink attribute holds 64 KiB, which older versions of nft do not mind.
	for part := range slices.Chunk(list, 256) {
		s.command(verb+" element", t, name, "{", strings.Join(part, ", "), "}")
	}
}

func missing[T any](from, to map[string]T) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(from)), func(name string) bool {
		_, stays := to[name]
		return stays
	})
}
