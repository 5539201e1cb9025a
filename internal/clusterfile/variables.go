package clusterfile

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"atoll.dev/atoll/api/yamldoc"
)

// reference is one use of "$" that means something.
type reference struct {
	// start and end are offsets in the file.
	start, end int
	parts      []part
	remarks    []yamldoc.Finding
}

// part is a piece of what a reference stands for.
type part struct {
	value string
	// demand asks for the variable that gave the value. It is empty for text from the file.
	demand string
}

func (r reference) value() string {
	var value strings.Builder
	for _, p := range r.parts {
		value.WriteString(p.value)
	}
	return value.String()
}

func (r *reference) remark(kind yamldoc.Kind, format string, args ...any) {
	r.remarks = append(r.remarks, yamldoc.Finding{Kind: kind, Message: fmt.Sprintf(format, args...)})
}

var (
	// $1 and ${1} are no variables: hooks and regular expressions use them.
	referenceStart = regexp.MustCompile(`\$(\$|[A-Za-z_]\w*|\{[^\d])`)
	bracedForm     = regexp.MustCompile(`^\$\{([A-Za-z_]\w*)(?:(:?)([-=+?])(.*))?\}$`)
)

const (
	maxNesting    = 16
	literalAdvice = `write "$$" for a "$" that is meant literally`
)

// scanner finds and evaluates references as a shell does.
type scanner struct {
	lookupEnv func(string) (string, bool)
	// assigned holds what ${NAME:=word} has set.
	assigned map[string][]part
	// inert tells the offsets of references that stand in comments, and so assign nothing.
	inert map[int]bool
}

func (s *scanner) scan(text string, depth int) []reference {
	var found []reference
	for offset := 0; ; offset = found[len(found)-1].end {
		match := referenceStart.FindStringIndex(text[offset:])
		if match == nil {
			return found
		}
		r := reference{start: offset + match[0], end: offset + match[1]}
		if text[r.start+1] == '{' {
			r.end = r.start + bracedLength(text[r.start:])
		}
		if depth > 0 || !s.inert[r.start] {
			s.evaluate(&r, text[r.start:r.end], depth)
		}
		found = append(found, r)
	}
}

// bracedLength returns the length of a "${...}", or of just "${" if it does not end on its line.
func bracedLength(text string) int {
	const longest = 4096
	open := 0
	for i := 0; i < min(len(text), longest) && text[i] != '\n'; i++ {
		switch text[i] {
		case '{':
			open++
		case '}':
			if open--; open == 0 {
				return i + 1
			}
		}
	}
	return len("${")
}

func (s *scanner) evaluate(r *reference, text string, depth int) {
	if text == "$$" {
		r.parts = []part{{value: "$"}}
		return
	}
	if text[1] != '{' {
		text = "${" + text[1:] + "}"
	}
	form := bracedForm.FindStringSubmatch(text)
	if form == nil || depth > maxNesting {
		r.remark(yamldoc.Invalid, `"${" starts no known form; write ${NAME}, ${NAME:-default}, ${NAME:+text} or ${NAME:?message}, or %s`, literalAdvice)
		return
	}
	name, emptyIsUnset, operator, word := form[1], form[2] != "", form[3], form[4]
	parts, set := s.assigned[name]
	if value, inEnv := s.lookupEnv(name); inEnv && !set {
		parts, set = []part{{value: value, demand: demandFor(name, "the file was applied with this variable set")}}, true
		if operator == "?" {
			parts[0].demand = text
		}
	}
	if emptyIsUnset && (reference{parts: parts}).value() == "" {
		set = false
	}
	switch {
	case operator == "+" && !set:
	case operator == "+", !set && (operator == "-" || operator == "="):
		s.expandWord(r, word, depth)
		if operator == "=" {
			s.assigned[name] = r.parts
		}
	case set:
		r.parts = parts
	case operator == "?":
		r.remark(yamldoc.Invalid, "the variable %s is not set: %s", name, cmp.Or(word, "set it in the environment"))
	default:
		r.remark(yamldoc.Notice, "the variable %s is not set, so it is taken as empty; set it, write ${%[1]s:-} to confirm, or %s", name, literalAdvice)
	}
}

func demandFor(name, reason string) string { return "${" + name + ":?" + reason + "}" }

func (s *scanner) expandWord(r *reference, word string, depth int) {
	offset := 0
	for _, inner := range s.scan(word, depth+1) {
		r.parts = append(append(r.parts, part{value: word[offset:inner.start]}), inner.parts...)
		r.remarks, offset = append(r.remarks, inner.remarks...), inner.end
	}
	r.parts = append(r.parts, part{value: word[offset:]})
}
