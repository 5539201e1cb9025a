// Package yamldoc reads YAML that people write by hand into Go structs.
//
// It is lenient about form (encodings, anchors, the case of keys, quoting) and
// strict about content: a key that would be ignored is an error. Problems are
// collected with their file, line and path, so that a caller can add the
// results of its own checks and show everything at once:
//
//	file, err := yamldoc.Load(name, data)
//	...
//	root := file.Single()
//	root.Decode(&config, yamldoc.Schema{})
//	root.Report(yamldoc.Invalid, "spec.port", "is in use; choose another")
//	findings, err := file.Result()
//
// The package's own messages never repeat a value, since it may be a secret.
package yamldoc

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// MaxSize is the size in bytes of the largest file that Load reads.
const MaxSize = 1 << 20

// maxFindings bounds the output, per kind, for a file that is all mistakes.
const maxFindings = 100

// File is one or more parsed files and what has been found in them so far.
type File struct {
	names     []string
	documents []Node
	// usedAnchors holds the nodes that some alias refers to.
	usedAnchors map[*yaml.Node]bool

	findings []Finding
	counts   map[Kind]int
}

// Load parses data. It fails with an *Error if the file is too large, is not
// YAML, or expands beyond reason. The name is used only in messages.
func Load(name string, data []byte) (*File, error) {
	f := New()
	if !f.Add(Source{Name: name, Data: data}) {
		_, err := f.Result()
		return nil, err
	}
	return f, nil
}

// Documents returns the top node of each document that is not empty.
func (f *File) Documents() []Node { return f.documents }

// Single returns the top node of a file that must hold at most one document,
// and reports any further one. For an empty file the node is empty too.
func (f *File) Single() Node {
	if len(f.documents) == 0 {
		return f.newDocument(&yaml.Node{Kind: yaml.MappingNode})
	}
	for _, extra := range f.documents[1:] {
		extra.Report(Invalid, "", `a further document starts here, but the file takes only one; remove the "---" above it, or move it to a file of its own`)
	}
	return f.documents[0]
}

// Result returns, in line order, the findings that leave the file valid, and
// an *Error with the others if there are any.
func (f *File) Result() ([]Finding, error) {
	slices.SortStableFunc(f.findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(slices.Index(f.names, a.File), slices.Index(f.names, b.File)), cmp.Compare(a.Line, b.Line))
	})
	var remarks, problems []Finding
	for _, finding := range f.findings {
		if finding.Kind == Invalid {
			problems = append(problems, finding)
		} else {
			remarks = append(remarks, finding)
		}
	}
	if len(problems) > 0 {
		return remarks, &Error{Problems: problems, Omitted: f.counts[Invalid] - len(problems)}
	}
	return remarks, nil
}

func (f *File) add(kind Kind, position int, path Path, message string) {
	finding := f.locate(position, path)
	finding.Kind, finding.Message = kind, message
	f.Record(finding)
}

// Record adds a finding that belongs to no node.
func (f *File) Record(finding Finding) {
	if slices.Contains(f.findings, finding) {
		return
	}
	if !f.full(finding.Kind) {
		f.findings = append(f.findings, finding)
	}
	f.counts[finding.Kind]++
}

func (f *File) full(kind Kind) bool { return f.counts[kind] >= maxFindings }

// document remembers where Decode met each path.
type document struct {
	file     *File
	seen     map[Path]sighting
	rejected map[Path]bool
}

type sighting struct {
	line         int
	null, quoted bool
}

func (d *document) has(path Path) bool {
	s, ok := d.seen[path]
	return ok && !s.null
}

func (f *File) newDocument(root *yaml.Node) Node {
	doc := &document{file: f, seen: map[Path]sighting{"": {line: root.Line}}, rejected: map[Path]bool{}}
	return Node{doc: doc, node: root}
}

// Node is a place in a document. Paths given to its methods start at it.
type Node struct {
	doc  *document
	node *yaml.Node
	path Path
}

// Get returns the value of a key in any case, or an empty node. It serves to
// look at a header before decoding, and to decode a section by other rules.
func (n Node) Get(key string) Node {
	child := Node{doc: n.doc, node: &yaml.Node{Kind: yaml.MappingNode}, path: n.path.Key(key)}
	if mapping := resolve(n.node); mapping.Kind == yaml.MappingNode {
		for _, e := range entries(mapping, strings.ToLower, func(*yaml.Node, string) {}) {
			if strings.EqualFold(e.key, key) {
				child.node = e.value
				n.doc.seen[child.path] = sighting{line: e.line, null: isNull(e.value)}
			}
		}
	}
	return child
}

// Text returns a single value as it was typed, and "" for anything else.
func (n Node) Text() string {
	if isNull(n.node) {
		return ""
	}
	return resolve(n.node).Value
}

// Has reports whether Decode met a value other than null at path.
func (n Node) Has(path Path) bool { return n.doc.has(n.path.join(path)) }

// Quoted reports whether Decode met a value in quotes at path.
func (n Node) Quoted(path Path) bool { return n.doc.seen[n.path.join(path)].quoted }

// Report records a finding at the line of path, or of the nearest section
// around it that is in the file. Findings about a value that Decode rejected
// are dropped, because they would describe its default and not the file.
func (n Node) Report(kind Kind, path Path, format string, args ...any) {
	path = n.path.join(path)
	if line, rejected := n.doc.nearest(path); !rejected {
		n.doc.file.add(kind, line, path, fmt.Sprintf(format, args...))
	}
}

// Rejected reports whether Decode refused the value at path, or a section around it.
func (n Node) Rejected(path Path) bool {
	_, rejected := n.doc.nearest(n.path.join(path))
	return rejected
}

// Locate returns the place that Report would name, as a finding with no message.
func (n Node) Locate(path Path) Finding {
	path = n.path.join(path)
	line, _ := n.doc.nearest(path)
	return n.doc.file.locate(line, path)
}

func (d *document) nearest(path Path) (line int, rejected bool) {
	for p := path; ; p = p.parent() {
		line, rejected = cmp.Or(line, d.seen[p].line), rejected || d.rejected[p]
		if p == "" {
			return line, rejected
		}
	}
}

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool {
	n = resolve(n)
	return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null"
}
