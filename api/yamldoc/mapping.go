package yamldoc

import (
	"fmt"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"
)

// entry is one key of a mapping.
type entry struct {
	key   string
	line  int
	value *yaml.Node
}

// entries lists a mapping's own keys, then those that "<<" adds. Two keys are
// the same if they fold to the same text. Unusable keys go to reject.
func entries(mapping *yaml.Node, fold func(string) string, reject func(key *yaml.Node, message string)) []entry {
	var all []entry
	var merged []*yaml.Node
	firstLine := map[string]int{}
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		key, value := resolve(mapping.Content[i]), mapping.Content[i+1]
		if key.Kind != yaml.ScalarNode {
			reject(key, "a key must be a name, not a list or a section; fill in any {{ placeholder }}, or put it in quotes")
			continue
		}
		if line, repeated := firstLine[fold(key.Value)]; repeated {
			reject(key, fmt.Sprintf("is given twice, first on line %d; merge the two or remove one", line%linesPerFile))
			continue
		}
		firstLine[fold(key.Value)] = key.Line
		if key.ShortTag() == "!!merge" {
			merged = mergeSources(key, resolve(value), reject)
			continue
		}
		all = append(all, entry{key: key.Value, line: key.Line, value: value})
	}
	for _, source := range merged {
		for _, e := range entries(source, fold, reject) {
			if _, overridden := firstLine[fold(e.key)]; !overridden {
				firstLine[fold(e.key)] = e.line
				all = append(all, e)
			}
		}
	}
	return all
}

func mergeSources(key, value *yaml.Node, reject func(*yaml.Node, string)) []*yaml.Node {
	candidates := []*yaml.Node{value}
	if value.Kind == yaml.SequenceNode {
		candidates = value.Content
	}
	var sources []*yaml.Node
	for _, candidate := range candidates {
		if source := resolve(candidate); source.Kind == yaml.MappingNode {
			sources = append(sources, source)
		} else {
			reject(key, "can merge only sections; give *name or [*first, *second], where each anchor is on a section")
		}
	}
	return sources
}

// field is a key that a struct accepts.
type field struct {
	name string
	typ  reflect.Type
}

// fieldsOf lists the keys of a struct as encoding/json sees them.
func fieldsOf(t reflect.Type) []field {
	var fields []field
	for f := range t.Fields() {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		switch {
		case name == "" && f.Anonymous && indirect(f.Type).Kind() == reflect.Struct:
			fields = append(fields, fieldsOf(indirect(f.Type))...)
		case name == "-" || !f.IsExported():
		case name == "":
			fields = append(fields, field{f.Name, f.Type})
		default:
			fields = append(fields, field{name, f.Type})
		}
	}
	return fields
}

func indirect(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}
