package yamldoc

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// homes lists every key of a schema with the section that has it.
type homes []home

type home struct {
	key     string
	section Path
}

func homesOf(root reflect.Type, schema Schema) homes {
	var h homes
	var visit func(t reflect.Type, shape Path, outer []reflect.Type)
	visit = func(t reflect.Type, shape Path, outer []reflect.Type) {
		switch t = schema.checkedType(t, shape); {
		case decodesItself(t), slices.Contains(outer, t):
		case t.Kind() == reflect.Slice:
			visit(t.Elem(), shape+"[]", outer)
		case t.Kind() == reflect.Struct:
			for _, f := range fieldsOf(t) {
				h = append(h, home{f.name, shape})
				visit(f.typ, shape.Key(f.name), append(outer, t))
			}
		}
	}
	visit(root, "", nil)
	return h
}

// around returns the innermost section around shape that has the key. Case
// counts here: the feature gate SeccompDefault is not the field seccompDefault.
func (h homes) around(key string, shape Path) (section Path, found bool) {
	for _, candidate := range h {
		if candidate.key == key && candidate.section.encloses(shape) && len(candidate.section) >= len(section) {
			section, found = candidate.section, true
		}
	}
	return section, found
}

// closest returns the sections that have the key and are the fewest steps
// from shape. Among equals, one in the preceding section wins.
func (h homes) closest(key string, shape, preceding Path) []Path {
	var best []Path
	var bestCost int
	for _, home := range h {
		if !strings.EqualFold(home.key, key) {
			continue
		}
		candidate := home.section
		cost := 2 * stepsBetween(candidate, shape)
		if preceding != shape && (preceding.encloses(candidate) || (preceding + "[]").encloses(candidate)) {
			cost--
		}
		if best == nil || cost < bestCost {
			best, bestCost = nil, cost
		}
		if cost == bestCost {
			best = append(best, candidate)
		}
	}
	return best
}

func stepsBetween(a, b Path) int {
	from, to := a.steps(), b.steps()
	for len(from) > 0 && len(to) > 0 && from[0] == to[0] {
		from, to = from[1:], to[1:]
	}
	return len(from) + len(to)
}

func (d *decoder) under(sections ...Path) string {
	names := make([]string, len(sections))
	for i, shape := range sections {
		names[i] = "under " + string(d.base.join(shape))
		if d.base.join(shape) == "" {
			names[i] = "at the top level"
		}
	}
	return strings.Join(names, " or ")
}

// unknownKeyAdvice also returns the field that the key was probably meant for.
func (d *decoder) unknownKeyAdvice(key string, fields []field, shape, preceding Path) (advice, meant string) {
	names := make([]string, len(fields))
	for i, f := range fields {
		names[i] = f.name
	}
	meant, similar := Nearest(key, names)
	elsewhere := d.homes.closest(key, shape, preceding)
	const fewEnoughToList = 12
	switch {
	case strings.ContainsAny(key, ":="):
		return `write "key: value", with a space after the colon`, ""
	case similar && len(elsewhere) > 0:
		return fmt.Sprintf("did you mean %q? As written it belongs %s", meant, d.under(elsewhere...)), meant
	case similar:
		return fmt.Sprintf("did you mean %q?", meant), meant
	case len(elsewhere) > 0:
		return "it belongs " + d.under(elsewhere...), ""
	case len(names) == 0:
		return "this section takes no keys, so remove it", ""
	case len(names) <= fewEnoughToList:
		return "remove it, or use one of " + strings.Join(names, ", "), ""
	}
	return fmt.Sprintf("remove it, or correct it (the closest is %q)", meant), ""
}

// mismatchAdvice explains a section, list or single value where t needs another.
func (d *decoder) mismatchAdvice(n *yaml.Node, t reflect.Type, at place) string {
	want := nodeKindFor(t)
	var advice string
	switch {
	case want == yaml.MappingNode && n.Kind == yaml.SequenceNode:
		advice = `must be a section, not a list; write "key: value" lines without "- "`
	case want == yaml.MappingNode:
		advice = `must be a section, not a single value; write "key: value" lines, with a space after each colon`
	case want == yaml.SequenceNode:
		advice = `must be a list; start each item on its own line with "- "`
	case n.Kind == yaml.SequenceNode:
		advice = `must be a single value, not a list; give one value, in quotes if it starts with "["`
	case t.Kind() == reflect.String:
		advice = `must be text, not a section; put it in quotes, or write "|" after the colon for several lines`
	default:
		advice = "must be a single value, not a section; write it after the colon"
	}
	if n.Kind == yaml.MappingNode && len(n.Content) > 0 {
		first := n.Content[0].Value
		itemHasKey := slices.Contains(d.homes, home{first, at.shape + "[]"})
		if section, stray := d.homes.around(first, at.shape); stray && !itemHasKey {
			advice += fmt.Sprintf(" (if %q is just indented too far, it belongs %s)", first, d.under(section))
		}
	}
	return advice
}
