package v1beta1

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	kubeletv1beta1 "k8s.io/kubelet/config/v1beta1"
)

// schemaKey is one key of ClusterConfig, with the lines that lead to it.
type schemaKey struct {
	above  []string
	indent string
	name   string
}

func (k schemaKey) file(names ...string) string {
	lines := slices.Clone(k.above)
	for _, name := range names {
		lines = append(lines, k.indent+name+":")
	}
	return strings.Join(lines, "\n")
}

// keysOf walks the types by itself, so that it also checks the reader's walk.
func keysOf(t reflect.Type, above []string, indent string) []schemaKey {
	switch {
	case t == reflect.TypeFor[json.RawMessage]():
		return keysOf(reflect.TypeFor[kubeletv1beta1.KubeletConfiguration](), above, indent)
	case t.Kind() == reflect.Pointer:
		return keysOf(t.Elem(), above, indent)
	case t.Kind() == reflect.Slice:
		return keysOf(t.Elem(), slices.Concat(above, []string{indent + "-"}), indent+"  ")
	case t.Kind() != reflect.Struct || reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]()):
		return nil
	}
	var keys []schemaKey
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "-" {
			continue
		}
		if name == "" {
			keys = append(keys, keysOf(field.Type, above, indent)...)
			continue
		}
		keys = append(keys, schemaKey{above, indent, name})
		keys = append(keys, keysOf(field.Type, slices.Concat(above, []string{indent + name + ":"}), indent+"  ")...)
	}
	return keys
}

func TestEveryKeyAtEveryDepth(t *testing.T) {
	keys := keysOf(reflect.TypeFor[ClusterConfig](), nil, "")
	if len(keys) < 400 {
		t.Fatalf("found only %d keys", len(keys))
	}
	for _, key := range keys {
		line := len(key.above) + 1
		wantProblem(t, key.file(key.name+"q"), line, fmt.Sprintf("did you mean %q?", key.name))
		wantProblem(t, key.file(key.name, strings.ToUpper(key.name)), line+1, fmt.Sprintf("is given twice, first on line %d", line))

		// Move the key out by one level, unless it is valid there too.
		if len(key.above) == 0 || strings.HasSuffix(key.above[len(key.above)-1], "-") {
			continue
		}
		outer := key.above[:len(key.above)-1]
		if !slices.ContainsFunc(keys, func(k schemaKey) bool { return strings.EqualFold(k.name, key.name) && slices.Equal(k.above, outer) }) {
			section := strings.Trim(key.above[len(outer)], " :")
			key.indent = key.indent[2:]
			wantProblem(t, key.file(key.name), line, "belongs under ", section)
		}
	}
}

func wantProblem(t *testing.T, text string, line int, parts ...string) {
	t.Helper()
	problems := problemsOf(text)
	for _, problem := range problems {
		lacks := func(part string) bool { return !strings.Contains(problem.Message, part) }
		if problem.Line == line && !slices.ContainsFunc(parts, lacks) {
			return
		}
	}
	t.Errorf("%s\ngot %v, want %q on line %d", text, problems, parts, line)
}

func TestKeysIndentedIntoMaps(t *testing.T) {
	wantProblem(t, "spec:\n  api:\n    extraArgs:\n      v: 2\n      port: 6443", 5, "belongs under spec.api")
	wantProblem(t, "spec:\n  api:\n    extraArgs:\n      storage:\n        type: kine", 4, "belongs under spec")
	wantProblem(t, "spec:\n  scheduler:\n    extraArgs:\n      podCIDR: 10.0.0.0/16", 4, "indentation")
	wantProblem(t, "spec:\n  workerProfiles:\n  - name: a\n    values:\n      evictionHard:\n        maxPods: 1", 6,
		"belongs under spec.workerProfiles[].values")
}
