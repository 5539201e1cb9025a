package yamldoc

import (
	"fmt"
	"strings"
)

// Kind says what a Finding means for the file.
type Kind string

// The kinds of finding.
const (
	// Invalid is a mistake that must be corrected.
	Invalid Kind = "invalid"
	// Unsupported is a valid setting that this version cannot act on.
	Unsupported Kind = "unsupported"
	// Notice is a setting that is accepted but does not do what it says.
	Notice Kind = "notice"
)

// Finding is one remark about one place in a file.
type Finding struct {
	Kind Kind
	File string
	// Line counts from 1, and is 0 for a remark about the whole file.
	Line int
	Path Path
	// Message is one line: what is the matter, then what to do.
	Message string
}

// String returns "file:line: path: message", without the parts that are unknown.
func (f Finding) String() string { return f.Where() + ": " + f.Message }

// Where is String without the message.
func (f Finding) Where() string {
	where := f.File
	if f.Line > 0 {
		where = fmt.Sprintf("%s:%d", f.File, f.Line)
	}
	if f.Path != "" {
		where += ": " + string(f.Path)
	}
	return where
}

// Error lists what makes a file invalid.
type Error struct {
	Problems []Finding
	// Omitted counts the problems left out of a very long list.
	Omitted int
}

// Error returns one line for each problem.
func (e *Error) Error() string {
	lines := make([]string, 0, len(e.Problems)+1)
	for _, problem := range e.Problems {
		lines = append(lines, problem.String())
	}
	if e.Omitted > 0 {
		lines = append(lines, fmt.Sprintf("and %d more problems", e.Omitted))
	}
	return strings.Join(lines, "\n")
}

// fault is a problem that ends reading.
type fault struct {
	line    int
	message string
}
