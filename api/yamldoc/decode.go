package yamldoc

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Schema adds what a Go type cannot say. Its paths start at the decoded node
// and stand for every item of a list with "[]", as in "spec.hosts[].ssh".
type Schema struct {
	// Raw gives the type that a json.RawMessage field is checked against. The
	// field receives only the keys in the file, in that type's spelling. A
	// json.RawMessage that is not listed takes anything.
	Raw map[Path]reflect.Type
	// Retired lists keys that are skipped, each with the notice to give.
	Retired map[Path]string
	// Refused lists keys that are errors, each with the message to give.
	Refused map[Path]string
	// Shorthand lists sections that may be written as the value of one of their keys.
	Shorthand map[Path]string
	// FreeMaps lists maps that take any key. In other maps, a key that names
	// a field of a section around the map is taken as wrongly indented.
	FreeMaps []Path
}

// Decode lays the node over target, a pointer to a struct with json tags.
// Fields that are absent, null or wrong keep their value. Problems are
// recorded in the File. Top-level keys that start with "x-" may hold anchors.
func (n Node) Decode(target any, schema Schema) {
	t := reflect.TypeOf(target)
	d := &decoder{document: n.doc, schema: schema, base: n.path}
	d.homes = homesOf(t, schema)
	at := place{path: n.path, line: n.doc.seen[n.path].line}
	// Going through JSON leaves overlays and custom types to encoding/json.
	if encoded := d.value(n.node, t, at); encoded != nil {
		if err := json.Unmarshal(encoded, target); err != nil {
			d.reject(at, "cannot be read: %v", err)
		}
	}
}

type decoder struct {
	*document
	schema Schema
	base   Path
	homes  homes
}

// place is where a value is: in the document, in the schema and in the file.
type place struct {
	path, shape Path
	line        int
}

func (p place) key(key string, line int) place {
	return place{path: p.path.Key(key), shape: p.shape.Key(key), line: line}
}

var (
	anyType         = reflect.TypeFor[any]()
	rawType         = reflect.TypeFor[json.RawMessage]()
	unmarshalerType = reflect.TypeFor[json.Unmarshaler]()
)

// checkedType returns the type that a value of type t at shape is read as.
func (s Schema) checkedType(t reflect.Type, shape Path) reflect.Type {
	if t = indirect(t); t != rawType {
		return t
	}
	if listed, ok := s.Raw[shape]; ok {
		return listed
	}
	return anyType
}

func decodesItself(t reflect.Type) bool { return reflect.PointerTo(t).Implements(unmarshalerType) }

// value returns n as JSON that fits t, or nil if it is null or was rejected.
func (d *decoder) value(n *yaml.Node, t reflect.Type, at place) json.RawMessage {
	n, t = resolve(n), d.schema.checkedType(t, at.shape)
	d.seen[at.path] = sighting{line: at.line, null: isNull(n), quoted: n.Style&quotes != 0}
	if key, ok := d.schema.Shorthand[at.shape]; ok && n.Kind == yaml.ScalarNode && !isNull(n) {
		n = &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{{Kind: yaml.ScalarNode, Value: key, Line: at.line}, n}}
	}
	switch {
	case isNull(n):
		return nil
	case t == anyType:
		return d.untyped(n, at)
	case t != durationType && decodesItself(t):
		return d.custom(n, t, at)
	case n.Kind != nodeKindFor(t):
		d.reject(at, "%s", d.mismatchAdvice(n, t, at))
		return nil
	case n.Kind == yaml.ScalarNode:
		return d.scalar(n.Value, t, at)
	case n.Kind == yaml.SequenceNode:
		return d.list(n, t.Elem(), at)
	case t.Kind() == reflect.Map:
		return d.dictionary(n, t.Elem(), at)
	}
	return d.section(n, fieldsOf(t), at)
}

func nodeKindFor(t reflect.Type) yaml.Kind {
	switch {
	case t.Kind() == reflect.Slice:
		return yaml.SequenceNode
	case t.Kind() == reflect.Map, t.Kind() == reflect.Struct && t != durationType:
		return yaml.MappingNode
	}
	return yaml.ScalarNode
}

func (d *decoder) section(n *yaml.Node, fields []field, at place) json.RawMessage {
	object := map[string]json.RawMessage{}
	// A key that is indented too little belongs to the section before it.
	preceding := at.shape
	for _, e := range d.entries(n, strings.ToLower, at) {
		i := slices.IndexFunc(fields, func(f field) bool { return strings.EqualFold(f.name, e.key) })
		if i < 0 {
			d.unknownKey(e, fields, at, preceding)
			continue
		}
		child := at.key(fields[i].name, e.line)
		preceding = child.shape
		if encoded := d.value(e.value, fields[i].typ, child); encoded != nil {
			object[fields[i].name] = encoded
		}
	}
	return d.encode(object, at)
}

func (d *decoder) unknownKey(e entry, fields []field, section place, preceding Path) {
	at := section.key(e.key, e.line)
	for shape, notice := range d.schema.Retired {
		if strings.EqualFold(string(shape), string(at.shape)) {
			d.file.add(Notice, at.line, at.path, notice)
			return
		}
	}
	for shape, message := range d.schema.Refused {
		if strings.EqualFold(string(shape), string(at.shape)) {
			if !isNull(e.value) {
				d.reject(place{path: section.path.Key(shape.last()), line: at.line}, "%s", message)
			}
			return
		}
	}
	switch {
	case section.path == "" && strings.HasPrefix(strings.ToLower(e.key), "x-"):
		d.anchorHolder(e.value, at)
	case d.file.full(Invalid):
		// Advice is costly, and this one would not be shown.
		d.reject(at, "unknown key")
	default:
		advice, meant := d.unknownKeyAdvice(e.key, fields, section.shape, preceding)
		d.reject(at, "unknown key; %s", advice)
		if meant != "" && !d.has(section.path.Key(meant)) {
			// Spare the user "is required" for the key that was misspelt.
			d.rejected[section.path.Key(meant)] = true
		}
	}
}

func (d *decoder) anchorHolder(n *yaml.Node, at place) {
	switch {
	case !contains(n, func(n *yaml.Node) bool { return n.Anchor != "" }):
		d.reject(at, `an "x-" key can only hold anchors, and this one has none; add one with "&name", or remove the key`)
	case !contains(n, func(n *yaml.Node) bool { return d.file.usedAnchors[n] }):
		d.file.add(Notice, at.line, at.path, "has no effect: no alias refers to its anchors")
	}
}

func contains(n *yaml.Node, match func(*yaml.Node) bool) bool {
	return match(n) || slices.ContainsFunc(n.Content, func(child *yaml.Node) bool { return contains(child, match) })
}

func (d *decoder) dictionary(n *yaml.Node, elem reflect.Type, at place) json.RawMessage {
	free := elem == anyType || slices.Contains(d.schema.FreeMaps, at.shape)
	object := map[string]json.RawMessage{}
	for _, e := range d.entries(n, func(key string) string { return key }, at) {
		child := at.key(e.key, e.line)
		if section, stray := d.homes.around(e.key, at.shape); stray && !free {
			d.reject(child, "is indented too far; it belongs %s", d.under(section))
			continue
		}
		if isNull(e.value) && elem != anyType && elem.Kind() != reflect.String {
			d.reject(child, "has no value; give one, or remove the key")
			continue
		}
		// Nil stands for null, which a map of strings reads as "".
		if encoded := d.value(e.value, elem, child); encoded != nil || isNull(e.value) {
			object[e.key] = encoded
		}
	}
	return d.encode(object, at)
}

func (d *decoder) list(n *yaml.Node, elem reflect.Type, at place) json.RawMessage {
	// A rejected item stays as null, so that the others keep their index.
	items := make([]json.RawMessage, len(n.Content))
	for i, item := range n.Content {
		child := place{path: at.path.Index(i), shape: at.shape + "[]", line: item.Line}
		if isNull(item) && elem != anyType {
			d.reject(child, "is empty; fill it in, or remove the item")
			continue
		}
		items[i] = d.value(item, elem, child)
	}
	return d.encode(items, at)
}

// untyped reads a value for which there is no type to go by.
func (d *decoder) untyped(n *yaml.Node, at place) json.RawMessage {
	if n.Kind == yaml.MappingNode {
		return d.dictionary(n, anyType, at)
	}
	if n.Kind == yaml.SequenceNode {
		return d.list(n, anyType, at)
	}
	if n.ShortTag() != "!!str" && json.Valid([]byte(n.Value)) {
		return json.RawMessage(n.Value)
	}
	return d.encode(n.Value, at)
}

// custom reads a value of a type that has its own UnmarshalJSON.
func (d *decoder) custom(n *yaml.Node, t reflect.Type, at place) json.RawMessage {
	encoded := d.untyped(n, at)
	err := json.Unmarshal(encoded, reflect.New(t).Interface())
	if err != nil && n.Kind == yaml.ScalarNode {
		encoded = d.encode(n.Value, at)
		err = json.Unmarshal(encoded, reflect.New(t).Interface())
	}
	if err != nil {
		d.reject(at, "cannot be read: %v", err)
		return nil
	}
	return encoded
}

func (d *decoder) entries(n *yaml.Node, fold func(string) string, at place) []entry {
	return entries(n, fold, func(key *yaml.Node, message string) {
		path := at.path
		if key.Kind == yaml.ScalarNode {
			path = path.Key(key.Value)
		}
		d.file.add(Invalid, key.Line, path, message)
	})
}

func (d *decoder) encode(value any, at place) json.RawMessage {
	encoded, err := json.Marshal(value)
	if err != nil {
		d.reject(at, "cannot be read: %v", err)
	}
	return encoded
}

func (d *decoder) reject(at place, format string, args ...any) {
	d.file.add(Invalid, at.line, at.path, fmt.Sprintf(format, args...))
	d.rejected[at.path] = true
}
