package stacks

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf16"

	"atoll.dev/atoll/internal/host/hosttest"
)

var must = hosttest.Must

func asYAML(name string) string {
	return "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: " + name + "\n"
}

func asJSON(name string) string {
	return "{\n\t\"apiVersion\": \"v1\", \"kind\": \"ConfigMap\", \"metadata\": {\"name\": \"" + name + "\"}}\n"
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	two := asYAML("a") + "---\n" + asYAML("b")
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(two)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for name, text := range map[string]string{
		"plain.yaml":     two,
		"windows.yaml":   "\ufeff" + strings.ReplaceAll(two, "\n", "\r\n"),
		"mac.yaml":       strings.ReplaceAll(two, "\n", "\r"),
		"utf16.yaml":     string(wide),
		"unended.yml":    strings.TrimSpace(two),
		"markers.yaml":   "%YAML 1.2\n--- # first\n" + asYAML("a") + "...\n" + asYAML("b") + "---\n# nothing\n---\n",
		"blank.yaml":     asYAML("a") + "  labels:\n  annotations:\n---\n" + asYAML("b") + "data:\n  text: |\n    ---\n",
		"stream.json":    asJSON("a") + asJSON("b"),
		"stream.yaml":    asJSON("a") + asJSON("b"),
		"array.json":     "[" + asJSON("a") + "," + asJSON("b") + "]",
		"exported.json":  `{"apiVersion": "v1", "kind": "List", "items": [` + asJSON("a") + "," + asJSON("b") + "]}",
		"large-crd.yaml": two + "data: {a: " + strings.Repeat("x", 2<<20) + "}\n",
	} {
		objects, err := parseFile("s", name, []byte(text))
		if got := fmt.Sprint(refs(objects)); err != nil || got != "[ConfigMap a ConfigMap b]" {
			t.Errorf("%s: got %s, %v", name, got, err)
		}
	}
}

func TestBadFilesAreNamedWithTheirLine(t *testing.T) {
	first := asYAML("a") + "---\n"
	for _, c := range []struct{ name, text, want string }{
		{"a.yaml", "", "a.yaml holds no object"},
		{"a.yaml", "# all\n# out\n", "a.yaml holds no object"},
		{"a.yaml", first + asYAML("b") + "\tdata: hunter2\n", "a.yaml:10: a tab"},
		{"a.yaml", asYAML("a") + asYAML("b"), `a.yaml:5: this key is there twice; put a line "---"`},
		{"a.yaml", first + "  kind: hunter2\n" + asYAML("b"), "a.yaml:7: "},
		{"a.yaml", first + "password: hunter2\n", "a.yaml:6: this is no Kubernetes object"},
		{"a.yaml", first + asYAML("b") + "  labels: hunter2\n", "a.yaml:6: metadata.labels must be a mapping"},
		{"a.yaml", asYAML("a") + "\x00\x00\x00", "a.yaml:5: the file holds NUL bytes"},
		{"a.yaml", "{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {a: [hunter2]}}", "a.yaml:1: a Secret's data and stringData take only text"},
		{"a.yaml", "{apiVersion: v1, kind: Secret, metadata: {name: a}, data: hunter2}", "take only text"},
		{"a.json", asJSON("a") + "{\n\"a\": hunter2}", "a.json:4: this is not valid JSON"},
		{"a.json", asJSON("a")[:20], "a.json:2: the file ends in the middle"},
		{"a.json", "[" + asJSON("a") + ", {}]", "a.json:1, item 2: this is no Kubernetes object"},
	} {
		objects, err := parseFile("s", c.name, []byte(c.text))
		if message := fmt.Sprint(err); len(objects) > 0 || !strings.Contains(message, c.want) || strings.Contains(message, "hunter2") {
			t.Errorf("%q: got %d objects, %v; want none, and %q", c.text, len(objects), err, c.want)
		}
	}
}

func TestAnExportedObjectIsReadiedForApplying(t *testing.T) {
	objects, err := parseFile("site", "a.yaml", []byte("{apiVersion: v1, kind: Secret, metadata: {name: a, uid: u, resourceVersion: '1', labels: {own: x}},\n"+
		" status: {}, big: 9007199254740993, data: {old: eA==}, stringData: {new: x}}"))
	must(t, err)
	body := objects[0].body
	hosttest.WantText(t, body, `"data":{"new":"eA==","old":"eA=="}`, `"labels":{"k0s.k0sproject.io/stack":"site","own":"x"}`, checksumAnnotation, "9007199254740993")
	for _, gone := range []string{"uid", "resourceVersion", "status", "stringData"} {
		if strings.Contains(body, gone) {
			t.Errorf("%s is still in %s", gone, body)
		}
	}
}
