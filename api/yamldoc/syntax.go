package yamldoc

import (
	"errors"
	"io"
	"regexp"
	"sort"
	"strings"

	"go.yaml.in/yaml/v3"
)

func parse(data []byte) ([]*yaml.Node, *fault) {
	text, problem := toText(data)
	if problem != nil {
		return nil, problem
	}
	roots, err := parseStream(strings.NewReader(text))
	if err != nil {
		return nil, explain(text, err)
	}
	return roots, nil
}

func parseStream(text io.Reader) ([]*yaml.Node, error) {
	var roots []*yaml.Node
	decoder := yaml.NewDecoder(text)
	for {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, err
		}
		roots = append(roots, doc.Content...)
	}
}

// explain turns the parser's error into a line and advice.
func explain(text string, err error) *fault {
	lines := strings.SplitAfter(strings.TrimSuffix(text, "\n"), "\n")
	index := firstBadLine(lines)
	problem := parserPrefix.ReplaceAllString(err.Error(), "")
	return &fault{line: index + 1, message: syntaxAdvice(problem, lines[max(0, index-1)], lines[index])}
}

var parserPrefix = regexp.MustCompile(`^yaml: (line \d+: )?`)

// firstBadLine returns the index of the line with the mistake. The parser
// names the line where the enclosing section starts, often far above, so this
// searches for the shortest beginning of the file that fails in the same way.
func firstBadLine(lines []string) int {
	attempt := func(count int) (failure string, linesRead int) {
		// On line 1 the parser falls back to the position at which it
		// stopped, which differs between attempts. So keep line 1 empty.
		reader := &lineReader{current: "\n", lines: lines[:count]}
		if _, err := parseStream(reader); err != nil {
			failure = err.Error()
		}
		return failure, count - len(reader.lines)
	}
	whole, linesRead := attempt(len(lines))
	failsAlike := func(count int) bool {
		failure, _ := attempt(count)
		return failure == whole
	}
	// The mistake is nearly always just above where the parser stopped.
	bad, span := max(1, linesRead), 1
	for span < bad && failsAlike(bad-span) {
		bad, span = bad-span, span*2
	}
	good := max(0, bad-span)
	return good + sort.Search(bad-good-1, func(i int) bool { return failsAlike(good + i + 1) })
}

// lineReader hands out a line at a time, which shows how far a parser got.
type lineReader struct {
	current string
	lines   []string
}

func (r *lineReader) Read(p []byte) (int, error) {
	for r.current == "" {
		if len(r.lines) == 0 {
			return 0, io.EOF
		}
		r.current, r.lines = r.lines[0], r.lines[1:]
	}
	n := copy(p, r.current)
	r.current = r.current[n:]
	return n, nil
}

const (
	tabAdvice     = "a tab is used for indentation; indent with spaces"
	oddBlankHint  = "a non-breaking or invisible space, as copied from a web page, is used here; retype the line with plain spaces"
	oddBlanks     = "\u00a0\u200b\u202f\u3000" + byteOrderMark
	nestingAdvice = "the file is nested too deeply, or an anchor contains itself; flatten it"
)

// syntaxHints maps a part of the parser's message to plain words.
var syntaxHints = []struct{ problem, advice string }{
	{"tab character", tabAdvice},
	{"exceeded max depth", nestingAdvice},
	{"unknown anchor", `"*" refers to an anchor that is not defined above; define it with "&", or put the value in quotes`},
	{"mapping values are not allowed", `a key cannot start here; check this line's indentation and the ": " in the line above, and quote a value that holds ": "`},
	{"did not find expected key", "this line does not fit the section above; line it up with the keys it belongs with, and check its quotes"},
	{"did not find expected '-'", `this line does not fit the list above; line it up with the items, or with the key that holds the list`},
	{"sequence entries are not allowed", `a list cannot start here; put each "- " on a line of its own`},
	{"could not find expected ':'", `this line is not "key: value"; add the colon and a space after it, or start a comment with "#"`},
	{"expected ',' or ']'", `a comma or the closing "]" is missing; add it`},
	{"expected ',' or '}'", `a comma or the closing "}" is missing; add it`},
	{"unexpected end of stream", "a quote is never closed; add the closing quote"},
	{"unexpected document indicator", "a quote is never closed; add the closing quote"},
	{"unknown escape character", `a backslash in double quotes starts an escape; use single quotes`},
	{"control characters", "this line holds a control character; remove it"},
	{"cannot start any token", `a value starts with a character that YAML reserves, such as "@" or "%"; put it in quotes`},
	{"expected <document start>", `this line is outside the document; indent it like the first key, or remove it`},
}

func syntaxAdvice(problem, above, line string) string {
	indentation := line[:len(line)-len(strings.TrimLeft(line, " \t-"))]
	switch {
	case strings.Contains(indentation, "\t"):
		return tabAdvice
	case strings.ContainsAny(line, oddBlanks):
		return oddBlankHint
	case strings.Contains(above, ":\u00a0"):
		return "the line above has a non-breaking space after its colon; retype it as a plain space"
	case strings.HasPrefix(strings.TrimSpace(line), "```"):
		return "a Markdown code fence was copied with the text; remove the lines of backquotes"
	}
	for _, hint := range syntaxHints {
		if strings.Contains(problem, hint.problem) {
			return hint.advice
		}
	}
	return "this is not valid YAML (" + problem + "); check the brackets, and quote a value that holds punctuation"
}
