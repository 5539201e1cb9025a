package yamldoc_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"testing"
	"unicode/utf16"

	"atoll.dev/atoll/api/yamldoc"
)

func inUTF16(text string, order binary.AppendByteOrder) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const plain = "name: é\nserver:\n  port: 1\n"
	cases := map[string]string{"": "{}", "# nothing\n": "{}", "---\n": "{}"}
	for _, text := range []string{
		plain,
		strings.TrimSpace(plain),
		strings.ReplaceAll(plain, "\n", "\r\n"),
		strings.ReplaceAll(plain, "\n", "\r"),
		"\ufeff" + plain,
		inUTF16(plain, binary.LittleEndian),
		inUTF16(plain, binary.BigEndian),
		"# caf\xe9 in Latin-1\n" + plain,
		"---\n" + plain + "---\n",
		"---\n# empty\n---\n" + plain + "...\n",
		"%YAML 1.2\n---\n" + plain,
		"{\n\t\"name\": \"é\",\n\t\"server\": {\"port\":1}\n}",
	} {
		cases[text] = `{"name":"é","server":{"port":1}}`
	}
	wantRead(t, cases)
}

func TestSyntaxErrorsNameTheirOwnLine(t *testing.T) {
	const top = "name: a\nserver:\n  port: 1\n  secure: true\n"
	const rest = "\nlabels:\n  a: b\n"
	wantRefused(t, map[string]string{
		"```yaml\n" + top + "```":              "f:1: a Markdown code fence",
		top + "  ratio:\u00a01" + rest:         "f:5: a non-breaking",
		"name:\u00a0a\nhosts: []":              "f:2: the line above has a non-breaking space",
		"\tname: a":                            "f:1: a tab is used",
		top + "\tratio: 1" + rest:              "f:5: a tab is used",
		top + " ratio: 1" + rest:               "f:5: this line does not fit the section",
		top + "   ratio: 1" + rest:             "f:5: a key cannot start here",
		top + "  ratio 1" + rest:               `f:5: this line is not "key: value"`,
		top + "  - ratio" + rest:               "f:5: this line does not fit the section",
		top + `  password: "a` + rest:          "f:5: a quote is never closed",
		top + `  password: "a\q"` + rest:       "f:5: a backslash",
		top + "  password: %a" + rest:          "f:5: a value starts with a character that YAML reserves",
		top + "  password: *a" + rest:          `f:5: "*" refers to an anchor`,
		top + "  password: !vault a" + rest:    `f:5: "!" starts a YAML tag`,
		top + "  password: “a”" + rest:         "f:5: typographic quotes",
		top + "  password: \xe9" + rest:        "f:5: this line is not UTF-8",
		top + "  password: \x1b" + rest:        "f:5: this line holds a control character",
		top + "\u00a0\u00a0ratio: 1" + rest:    "f:5: a non-breaking",
		top + "  flags: {a: b" + rest:          `f:5: a comma or the closing "}" is missing`,
		top + "hosts:\n  - port: 1\n  a: b\n":  "f:7: this line does not fit the list",
		top + "\x00\x00":                       "f:5: the file holds NUL bytes",
		top + "---\nname: b":                   "f:6: a further document starts here",
		"{\n\"name\": \"a\"\n\"hosts\": []\n}": `f:2: a comma or the closing "}" is missing`,
	})
}

func TestLimits(t *testing.T) {
	var bomb strings.Builder
	bomb.WriteString("x-0: &a0 [a, a]\n")
	for i := 1; i < 60; i++ {
		fmt.Fprintf(&bomb, "x-%d: &a%[1]d [*a%d, *a%[2]d]\n", i, i-1)
	}
	largest := "#" + strings.Repeat("a", yamldoc.MaxSize-1)
	longAliases := "x-a: &a " + strings.Repeat("a", 100_000) + "\nuntyped: [" + strings.Repeat("*a,", 100) + "]"
	wantRead(t, map[string]string{largest: "{}"})
	wantRefused(t, map[string]string{
		largest + "a":                       "f: the file is too large: at least 1048577 bytes, and the limit is 1048576",
		longAliases:                         "f:1: the file expands to more than",
		"untyped: &a [*a]":                  "f:1: the file is nested too deeply",
		"server: &a {<<: *a}":               "f:1: the file is nested too deeply",
		strings.Repeat("[", 500_000):        "f:1: the file is nested too deeply",
		strings.Repeat("- ", 100) + "value": "f:1: the file is nested too deeply",
	})
	if _, _, err := read(t, bomb.String()); err == nil || !strings.Contains(err.Error(), "the file expands to more than") {
		t.Errorf("alias bomb: got %v", err)
	}
}

func TestLongListOfProblemsIsCut(t *testing.T) {
	var text strings.Builder
	for i := range 40_000 {
		fmt.Fprintf(&text, "key%d: 1\n", i)
	}
	_, _, err := read(t, text.String())
	invalid, ok := errors.AsType[*yamldoc.Error](err)
	if !ok || len(invalid.Problems) != 100 || !strings.HasSuffix(err.Error(), "\nand 39900 more problems") {
		t.Errorf("got %.300v", err)
	}
}

func TestDocumentsKeepTheirOwnLines(t *testing.T) {
	file, err := yamldoc.Load("f", []byte("kind: A\n---\n---\n\nKIND: B\n"))
	if err != nil {
		t.Fatal(err)
	}
	for _, doc := range file.Documents() {
		doc.Report(yamldoc.Notice, "kind", "is %s", doc.Get("kind").Text())
	}
	findings, err := file.Result()
	if got := fmt.Sprint(findings); err != nil || got != "[f:1: kind: is A f:5: kind: is B]" {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestNearest(t *testing.T) {
	names := []string{"podCIDR", "serviceCIDR", "mtu"}
	for word, want := range map[string]string{
		"podCDIR": "podCIDR", "pod_cidr": "podCIDR", "servicesCIDRs": "serviceCIDR", "mut": "mtu", "dns": "", "": "",
	} {
		if got, similar := yamldoc.Nearest(word, names); similar != (want != "") || similar && got != want {
			t.Errorf("Nearest(%q) = %q, %t; want %q", word, got, similar, want)
		}
	}
}
