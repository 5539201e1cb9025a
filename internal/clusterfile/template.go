package clusterfile

import (
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"atoll.dev/atoll/api/yamldoc"
)

// template is a file in which a mark stands for each value of a variable.
// Values are filled in after parsing, so none can change the file's structure
// by accident, and an export can show where they went.
type template struct {
	text   string
	marks  marks
	values []part
	// lines gives, for each line of text, the line of the file that it came from.
	lines []int
}

// marks are numbered words that YAML takes as plain text wherever they stand.
type marks struct {
	prefix  string
	pattern *regexp.Regexp
}

func marksFor(text string) marks {
	prefix := "ATOLLMARK0x"
	for i := 1; strings.Contains(text, prefix); i++ {
		prefix = "ATOLLMARK" + strconv.Itoa(i) + "x"
	}
	return marks{prefix, regexp.MustCompile(prefix + `\d+x`)}
}

func (m marks) mark(i int) string { return m.prefix + strconv.Itoa(i) + "x" }

func (m marks) index(mark string) int {
	i, _ := strconv.Atoi(mark[len(m.prefix) : len(mark)-1])
	return i
}

// replace swaps each of the first count marks.
func (m marks) replace(text string, count int, with func(i int) string) string {
	return m.pattern.ReplaceAllStringFunc(text, func(mark string) string {
		if i := m.index(mark); i < count {
			return with(i)
		}
		return mark
	})
}

func (t *template) fill(text string) string {
	return t.marks.replace(text, len(t.values), func(i int) string { return t.values[i].value })
}

func (t *template) sourceLine(line int) int { return t.lines[min(line, len(t.lines))-1] }

// substitute returns the template of a file, and what there is to say about its variables.
func substitute(name, text string, lookupEnv func(string) (string, bool)) (*template, []yamldoc.Finding) {
	t := &template{marks: marksFor(text), lines: []int{1}}
	scan := func(inert map[int]bool) []reference {
		return (&scanner{lookupEnv: lookupEnv, assigned: map[string][]part{}, inert: inert}).scan(text, 0)
	}
	settings, inComment := t.survey(text, scan(nil))

	var out strings.Builder
	var findings []yamldoc.Finding
	line, offset := 1, 0
	// Only the file's own line ends advance the line.
	write := func(text string, advance int) {
		out.WriteString(text)
		for range strings.Count(text, "\n") {
			line += advance
			t.lines = append(t.lines, line)
		}
	}
	for _, r := range scan(inComment) {
		if inComment[r.start] {
			continue
		}
		write(text[offset:r.start], 1)
		offset = r.end
		if !utf8.ValidString(r.value()) {
			r.parts = nil
			r.remark(yamldoc.Invalid, "a variable on this line is not UTF-8 text; upload binary content with src")
		}
		for _, remark := range r.remarks {
			remark.File, remark.Line = name, line
			findings = append(findings, remark)
		}
		for _, p := range r.parts {
			if at, known := settings[r.start]; known && p.demand != "" && at.takesAsText(p.value) {
				write(t.marks.mark(len(t.values)), 0)
				t.values = append(t.values, p)
			} else {
				write(p.value, 0)
			}
		}
	}
	write(text[offset:], 1)
	t.text = out.String()
	return t, findings
}

// setting is where in the YAML a reference stands.
type setting struct {
	style yaml.Style
	// inFlow is true between [] or {}, and first at the start of a value.
	inFlow, first bool
	// indent is the white space before a reference that starts its line.
	indent     string
	startsLine bool
}

// takesAsText is false for a value that is meant as YAML: k0sctl pastes every
// value into the file, so people keep lists and indented blocks in variables.
func (s setting) takesAsText(value string) bool {
	switch {
	case value == "":
		return false
	case s.style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) != 0:
		return true
	case s.style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0:
		breaks := strings.Count(strings.TrimRight(value, "\n"), "\n")
		return breaks == 0 || s.indent == "" || strings.Count(value, "\n"+s.indent) < breaks
	}
	return !strings.Contains(value, "\n") && !strings.Contains(value, ": ") && strings.TrimSpace(value) == value &&
		(!s.first || !startsStructure.MatchString(value)) && (!s.inFlow || !strings.Contains(value, ","))
}

var startsStructure = regexp.MustCompile(`^([\[{"']|- )`)

// survey parses the file with a mark for each reference, to learn where each
// stands. Both results go by offset. A reference that is in neither makes part of the file's structure.
func (t *template) survey(text string, references []reference) (settings map[int]setting, inComment map[int]bool) {
	settings, inComment = map[int]setting{}, map[int]bool{}
	if len(references) == 0 {
		return settings, inComment
	}
	for _, pasteLeading := range []bool{false, true} {
		var probe strings.Builder
		marked, offset := map[int]setting{}, 0
		for i, r := range references {
			probe.WriteString(text[offset:r.start])
			offset = r.end
			if at := lineSetting(text, r.start); pasteLeading && at.startsLine {
				probe.WriteString(r.value())
			} else {
				probe.WriteString(t.marks.mark(i))
				marked[i] = at
			}
		}
		documents, err := parseDocuments(probe.String() + text[offset:])
		if err != nil {
			continue
		}
		for _, document := range documents {
			eachNode(document, func(n *yaml.Node, inFlow bool) {
				for _, mark := range t.marks.pattern.FindAllString(n.Value, -1) {
					i := t.marks.index(mark)
					if at, ok := marked[i]; ok {
						at.style, at.inFlow, at.first = n.Style, inFlow, strings.HasPrefix(n.Value, mark)
						settings[references[i].start] = at
						delete(marked, i)
					}
				}
			})
		}
		for i := range marked {
			inComment[references[i].start] = true
		}
		break
	}
	return settings, inComment
}

func lineSetting(text string, offset int) setting {
	const farthest = 1024
	before := text[max(0, offset-farthest):offset]
	before = before[strings.LastIndexByte(before, '\n')+1:]
	content := strings.TrimLeft(before, " ")
	return setting{indent: before[:len(before)-len(content)], startsLine: content == ""}
}

// parseDocuments keeps comments, and follows no alias.
func parseDocuments(text string) ([]*yaml.Node, error) {
	var documents []*yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		document := &yaml.Node{}
		if err := decoder.Decode(document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, err
		}
		documents = append(documents, document)
	}
}

func eachNode(root *yaml.Node, visit func(n *yaml.Node, inFlow bool)) {
	var walk func(n *yaml.Node, inFlow bool)
	walk = func(n *yaml.Node, inFlow bool) {
		visit(n, inFlow)
		for _, child := range n.Content {
			walk(child, inFlow || n.Style&yaml.FlowStyle != 0)
		}
	}
	walk(root, false)
}
