package yamldoc

import "go.yaml.in/yaml/v3"

// A node's Line also says which file it is from, so that nodes of several
// files can be merged. No file has this many lines.
const linesPerFile = 2 * MaxSize

// Source is the content of one file.
type Source struct {
	// Name is used only in messages.
	Name string
	Data []byte
	// Line, if set, maps a line of Data to the line that the user sees.
	Line func(int) int
	// Rewrite, if set, changes each key and single value once it is parsed.
	Rewrite func(string) string
}

// New returns a File to which several sources can be added.
func New() *File {
	return &File{usedAnchors: map[*yaml.Node]bool{}, counts: map[Kind]int{}}
}

// Add appends the documents of a source. If it cannot be parsed, Add records why and returns false.
func (f *File) Add(source Source) bool {
	start := len(f.names) * linesPerFile
	f.names = append(f.names, source.Name)
	position := func(line int) int {
		if source.Line != nil && line > 0 {
			line = source.Line(line)
		}
		return start + line
	}
	roots, fault := parse(source.Data)
	if fault != nil {
		f.add(Invalid, position(fault.line), "", fault.message)
		return false
	}
	for _, root := range roots {
		adopt(root, position, source.Rewrite)
	}
	if fault := screen(roots, f.usedAnchors); fault != nil {
		f.add(Invalid, fault.line, "", fault.message)
		return false
	}
	for _, root := range roots {
		if !isNull(root) {
			f.documents = append(f.documents, f.newDocument(root))
		}
	}
	return true
}

func adopt(n *yaml.Node, position func(int) int, rewrite func(string) string) {
	n.Line = position(n.Line)
	if n.Kind == yaml.ScalarNode && rewrite != nil {
		if value := rewrite(n.Value); value != n.Value {
			n.Value = value
			if n.Style == 0 {
				// Without quotes, the new text decides whether it is a number.
				n.Tag = ""
			}
		}
	}
	for _, child := range n.Content {
		adopt(child, position, rewrite)
	}
}

func (f *File) locate(position int, path Path) Finding {
	return Finding{File: f.names[position/linesPerFile], Line: position % linesPerFile, Path: path}
}
