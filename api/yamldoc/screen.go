package yamldoc

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// Limits on a file once its aliases are expanded. They bound all later work.
const (
	maxDepth        = 64
	maxValues       = 100_000
	maxExpandedSize = 4 * MaxSize
)

var plainTags = []string{"!!map", "!!seq", "!!str", "!!int", "!!float", "!!bool", "!!null", "!!timestamp", "!!merge"}

// screen refuses what is wrong whatever the file is about, and notes which
// anchors are in use.
func screen(roots []*yaml.Node, usedAnchors map[*yaml.Node]bool) *fault {
	s := screener{usedAnchors: usedAnchors}
	for _, root := range roots {
		if problem := s.visit(root, 0); problem != nil {
			return problem
		}
	}
	return nil
}

type screener struct {
	usedAnchors  map[*yaml.Node]bool
	values, size int
}

func (s *screener) visit(n *yaml.Node, depth int) *fault {
	if n.Kind == yaml.AliasNode {
		s.usedAnchors[n.Alias] = true
		n = n.Alias
	}
	s.values++
	s.size += len(n.Value)
	switch {
	case depth > maxDepth:
		return &fault{line: n.Line, message: nestingAdvice}
	case s.values > maxValues || s.size > maxExpandedSize:
		return &fault{line: n.Line, message: fmt.Sprintf(
			"the file expands to more than %d values or %d MiB; remove the lists or aliases that repeat", maxValues, maxExpandedSize>>20)}
	}
	if advice := misreading(n); advice != "" {
		return &fault{line: n.Line, message: advice}
	}
	for _, child := range n.Content {
		if problem := s.visit(child, depth+1); problem != nil {
			return problem
		}
	}
	return nil
}

// misreading explains valid YAML that cannot be what its author meant.
func misreading(n *yaml.Node) string {
	unquoted := n.Kind == yaml.ScalarNode && n.Style == 0
	first, _ := utf8.DecodeRuneInString(n.Value)
	switch {
	case !slices.Contains(plainTags, n.ShortTag()):
		return `"!" starts a YAML tag, and this one is not supported; remove it, or put the value in quotes`
	case strings.ContainsRune(n.Value, utf8.RuneError):
		return "this line is not UTF-8; save the file as UTF-8"
	case unquoted && n.Value == "" && n.Anchor != "":
		return `"&" starts an anchor, and no value follows it; add one, or put the value in quotes`
	case unquoted && strings.ContainsAny(n.Value, oddBlanks):
		return oddBlankHint
	case unquoted && strings.ContainsRune("“”„‘’", first):
		return `typographic quotes would become part of the value; use straight quotes (")`
	}
	return ""
}
