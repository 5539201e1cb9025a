package clusterfile

import (
	"bytes"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"atoll.dev/atoll/api/yamldoc"
)

// Export returns the declaration as one file without secrets. Each secret, and
// each value that a variable gave, becomes a reference that fails while its variable is unset.
func (f *File) Export() []byte {
	names := map[string]bool{}
	var files [][]byte
	for _, t := range f.templates {
		for _, p := range t.values {
			name, _, _ := strings.Cut(p.demand[len("${"):], "?")
			names[strings.TrimSuffix(name, ":")] = true
		}
	}
	for _, t := range f.templates {
		if text := t.export(names); len(text) > 0 {
			files = append(files, text)
		}
	}
	return bytes.Join(files, []byte("---\n"))
}

func (t *template) export(taken map[string]bool) []byte {
	// Load has parsed the same text.
	text, _ := yamldoc.Text("", []byte(t.text))
	documents, _ := parseDocuments(text)
	documents = slices.DeleteFunc(documents, func(d *yaml.Node) bool { return d.Content[0].ShortTag() == "!!null" })
	values := slices.Clone(t.values)
	for _, document := range documents {
		owner := ""
		if root := document.Content[0]; !strings.Contains(child(root, "apiVersion").Value, "k0sproject.io") {
			owner = t.marks.pattern.ReplaceAllString(child(child(root, "metadata"), "name").Value, "")
		}
		redactor{hide: func(path []string, secret string) string {
			if t.marks.pattern.ReplaceAllString(secret, "") == "" {
				return secret
			}
			name := variableFor(t.marks.pattern.ReplaceAllString(owner+"_"+strings.Join(path, "_"), ""), taken)
			values = append(values, part{demand: demandFor(name, "exports leave out this secret")})
			return t.marks.mark(len(values) - 1)
		}}.document(document)
		eachNode(document, func(n *yaml.Node, _ bool) { n.Value = strings.ReplaceAll(n.Value, "$", "$$") })
	}
	return []byte(t.marks.replace(string(encodeDocuments(documents)), len(values), func(i int) string { return values[i].demand }))
}

var (
	nameSeparators = regexp.MustCompile(`[^A-Z0-9]+`)
	nameFillers    = []string{"", "SPEC", "K0S", "CONFIG"}
)

// variableFor names a variable after a place, such as ATOLL_HOSTS_0_ENVIRONMENT_API_KEY.
func variableFor(place string, taken map[string]bool) string {
	words := slices.DeleteFunc(nameSeparators.Split(strings.ToUpper(place), -1), func(w string) bool { return slices.Contains(nameFillers, w) })
	stem := strings.Join(append([]string{"ATOLL"}, words...), "_")
	name := stem
	for i := 2; taken[name]; i++ {
		name = stem + "_" + strconv.Itoa(i)
	}
	taken[name] = true
	return name
}

// encodeDocuments steers round the forms that the encoder does not write back faithfully.
func encodeDocuments(documents []*yaml.Node) []byte {
	each := func(visit func(n *yaml.Node, inFlow bool)) {
		for _, document := range documents {
			eachNode(document, visit)
		}
	}
	each(func(n *yaml.Node, inFlow bool) {
		switch {
		case n.Kind != yaml.ScalarNode:
		case n.Tag == "!!merge":
			n.Tag = ""
		case n.Value == "" && n.ShortTag() == "!!null" && inFlow:
			n.Value = "null"
		case strings.Contains(n.Value, "\n") && strings.TrimLeft(n.Value, " \t\n") != n.Value:
			n.Style = yaml.DoubleQuotedStyle
		case n.Style == yaml.FoldedStyle:
			n.Style = yaml.LiteralStyle
		}
	})
	commented := yamldoc.Encode(documents...)
	each(func(n *yaml.Node, _ bool) { n.HeadComment, n.LineComment, n.FootComment = "", "", "" })
	bare := yamldoc.Encode(documents...)
	// A comment in an odd place can come out where it changes the meaning.
	if !bytes.Equal(meaningOf(commented), meaningOf(bare)) {
		return bare
	}
	return commented
}

func meaningOf(text []byte) []byte {
	file, err := yamldoc.Load("", text)
	if err != nil {
		return nil
	}
	var meaning []byte
	for _, document := range file.Documents() {
		meaning = append(meaning, document.YAML()...)
	}
	return meaning
}
