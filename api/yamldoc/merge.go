package yamldoc

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const quotes = yaml.SingleQuotedStyle | yaml.DoubleQuotedStyle

// Merge lays nodes of the same File over n, as a new document in which every
// value keeps its file and line. Sections merge key by key. Anything else is
// replaced, with a notice if that changes it.
func (n Node) Merge(others ...Node) Node {
	root := n.node
	for _, other := range others {
		root = n.doc.file.merge(root, other.withoutAnchorHolders(), n.path)
	}
	line, _ := n.doc.nearest(n.path)
	merged := n.doc.file.newDocument(root)
	merged.path, merged.doc.seen[n.path] = n.path, sighting{line: line}
	return merged
}

func (f *File) merge(lower, upper *yaml.Node, path Path) *yaml.Node {
	lower, upper = resolve(lower), resolve(upper)
	switch {
	case isNull(upper):
		return lower
	case isNull(lower):
		return upper
	case lower.Kind != yaml.MappingNode || upper.Kind != yaml.MappingNode:
		if !bytes.Equal(Encode(f.plain(lower, path)), Encode(f.plain(upper, path))) {
			f.add(Notice, lower.Line, path, "has no effect: "+f.locate(upper.Line, "").Where()+" replaces it")
		}
		return upper
	}
	all := f.entries(lower, path)
	inLower := len(all)
	for _, e := range f.entries(upper, path) {
		i := slices.IndexFunc(all[:inLower], func(other entry) bool { return strings.EqualFold(other.key, e.key) })
		if i < 0 {
			all = append(all, e)
			continue
		}
		if !isNull(e.value) {
			all[i].line = e.line
		}
		all[i].value = f.merge(all[i].value, e.value, path.Key(e.key))
	}
	return mappingOf(all, lower.Line)
}

func (f *File) entries(mapping *yaml.Node, path Path) []entry {
	return entries(mapping, func(key string) string { return key }, func(key *yaml.Node, message string) {
		at := path
		if key.Kind == yaml.ScalarNode {
			at = path.Key(key.Value)
		}
		f.add(Invalid, key.Line, at, message)
	})
}

func mappingOf(all []entry, line int) *yaml.Node {
	mapping := &yaml.Node{Kind: yaml.MappingNode, Line: line}
	for _, e := range all {
		mapping.Content = append(mapping.Content, textNode(e.key, e.line), e.value)
	}
	return mapping
}

// textNode gets quotes wherever some reader would take the text for another type.
func textNode(text string, line int) *yaml.Node {
	n := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text, Line: line}
	// The encoder's blocks do not read back if they start with white space.
	if _, err := boolLiteral(text); err == nil || text == "<<" || strings.TrimLeft(text, " \t\n") != text {
		n.Style = yaml.DoubleQuotedStyle
	}
	return n
}

// Tree returns a copy of the node in one fixed form: keys sorted, and without
// comments, aliases or "x-" keys that held anchors. Values keep their text.
// A key that is given twice is recorded in the File.
func (n Node) Tree() *yaml.Node { return n.doc.file.plain(n.withoutAnchorHolders(), n.path) }

// YAML returns Tree as text.
func (n Node) YAML() []byte { return encode(n.Tree()) }

func (n Node) withoutAnchorHolders() *yaml.Node {
	section := resolve(n.node)
	if section.Kind != yaml.MappingNode {
		return section
	}
	all := n.doc.file.entries(section, n.path)
	return mappingOf(slices.DeleteFunc(all, func(e entry) bool { return HoldsAnchors(e.key, e.value) }), section.Line)
}

// HoldsAnchors reports whether a top-level key is there only for its anchors.
func HoldsAnchors(key string, value *yaml.Node) bool {
	return strings.HasPrefix(strings.ToLower(key), "x-") && contains(value, func(n *yaml.Node) bool { return n.Anchor != "" })
}

func (f *File) plain(n *yaml.Node, path Path) *yaml.Node {
	switch n = resolve(n); {
	case n.Kind == yaml.MappingNode:
		all := f.entries(n, path)
		slices.SortFunc(all, func(a, b entry) int { return cmp.Compare(a.key, b.key) })
		for i, e := range all {
			all[i].value = f.plain(e.value, path.Key(e.key))
		}
		return mappingOf(all, n.Line)
	case n.Kind == yaml.SequenceNode:
		list := &yaml.Node{Kind: yaml.SequenceNode}
		for i, item := range n.Content {
			list.Content = append(list.Content, f.plain(item, path.Index(i)))
		}
		return list
	case isNull(n):
		return &yaml.Node{Kind: yaml.ScalarNode, Value: "null"}
	}
	// Kubernetes reads a bare "yes" as a boolean, so it stays bare.
	if _, err := boolLiteral(n.Value); n.ShortTag() != "!!str" || n.Style == 0 && err == nil {
		return &yaml.Node{Kind: yaml.ScalarNode, Value: n.Value}
	}
	return textNode(n.Value, n.Line)
}

// RemoveKey removes a key, in any case, from a section.
func RemoveKey(section *yaml.Node, key string) {
	for i := 0; i+1 < len(section.Content); i += 2 {
		if strings.EqualFold(section.Content[i].Value, key) {
			section.Content = slices.Delete(section.Content, i, i+2)
			return
		}
	}
}

// Encode writes parsed or well-formed trees as documents, indented by two spaces.
func Encode(trees ...*yaml.Node) []byte {
	documents := make([][]byte, len(trees))
	for i, tree := range trees {
		documents[i] = encode(tree)
	}
	return bytes.Join(documents, []byte("---\n"))
}

func encode(tree *yaml.Node) []byte {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	// It fails only on a node of no kind or with broken UTF-8, which Add lets through in no tree.
	_ = encoder.Encode(tree)
	_ = encoder.Close()
	return out.Bytes()
}
