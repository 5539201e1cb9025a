// Package documents splits a file of manifests into its values.
package documents

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	yamlv3 "go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"sigs.k8s.io/yaml"

	"atoll.dev/atoll/api/yamldoc"
)

// document is one value of a file, as JSON.
type document struct {
	line int
	json []byte
}

// Each shows see each value of a manifest as JSON. Its errors quote nothing of the file, which may hold secrets.
func Each(name string, data []byte, see func(line int, json []byte) error) error {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return fmt.Errorf("%s: %w; save it as UTF-8 text", name, err)
	}
	documents, err := splitJSON(name, text)
	if err != nil && !IsJSON(name) {
		documents, err = splitYAML(name, strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text)))
	}
	for i := 0; err == nil && i < len(documents); i++ {
		err = see(documents[i].line, documents[i].json)
	}
	return err
}

// IsJSON goes by the name of a file.
func IsJSON(name string) bool { return strings.HasSuffix(strings.ToLower(name), ".json") }

func splitJSON(name string, text []byte) (documents []document, err error) {
	lineAt := func(offset int64) int { return bytes.Count(text[:min(int(offset), len(text))], []byte("\n")) + 1 }
	for decoder := json.NewDecoder(bytes.NewReader(text)); ; {
		var value json.RawMessage
		err := decoder.Decode(&value)
		if errors.Is(err, io.EOF) {
			return documents, nil
		} else if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return nil, fmt.Errorf("%s:%d: this is not valid JSON; check the commas, quotes and brackets", name, lineAt(syntax.Offset-1))
		} else if err != nil {
			return nil, fmt.Errorf("%s:%d: the file ends in the middle of an object; copy it again", name, lineAt(int64(len(text)-1)))
		}
		documents = append(documents, document{lineAt(decoder.InputOffset() - int64(len(value))), value})
	}
}

// boundary matches what stands between documents. None of it can be part of a value.
var boundary = regexp.MustCompile(`(?m)^(?:(?:---|\.\.\.)(?:[ \t]|$)|%YAML .*)`)

func splitYAML(name, text string) (documents []document, err error) {
	above := 0
	for _, part := range boundary.Split(text, -1) {
		d, err := convertYAML(part)
		if err != nil {
			// This reader finds the very line, and has advice.
			_, explained := yamldoc.Load(name, []byte(part))
			if e, ok := errors.AsType[*yamldoc.Error](explained); ok && e.Problems[0].Line > 0 {
				d.line, err = e.Problems[0].Line, errors.New(e.Problems[0].Message)
			}
			return nil, fmt.Errorf("%s:%d: %w", name, above+cmp.Or(d.line, 1), err)
		}
		if d.json != nil {
			documents = append(documents, document{above + d.line, d.json})
		}
		above += strings.Count(part, "\n")
	}
	return documents, nil
}

var errNotYAML = errors.New("the document that starts here is not valid YAML; check its indentation, brackets, keys and tags")

// convertYAML reads one document as kubectl does, but refuses two objects that have run together, of which that would keep one.
func convertYAML(text string) (document, error) {
	var top yamlv3.Node
	decoder := yamlv3.NewDecoder(strings.NewReader(text))
	if err := decoder.Decode(&top); errors.Is(err, io.EOF) {
		return document{}, nil
	} else if err != nil || !errors.Is(decoder.Decode(new(yamlv3.Node)), io.EOF) {
		return document{}, errNotYAML
	}
	root, keys := top.Content[0], map[string]bool{}
	for i := 0; root.Kind == yamlv3.MappingNode && i < len(root.Content); i += 2 {
		key := root.Content[i]
		if keys[key.Value] {
			return document{line: key.Line}, errors.New(`this key is there twice; put a line "---" between two objects`)
		}
		keys[key.Value] = true
	}
	converted, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		return document{line: root.Line}, errNotYAML
	}
	return document{root.Line, converted}, nil
}
