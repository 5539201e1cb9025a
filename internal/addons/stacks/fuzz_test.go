package stacks

import (
	"encoding/json"
	"testing"

	"atoll.dev/atoll/internal/addons/documents"
	"atoll.dev/atoll/internal/host/hosttest"
)

func FuzzEachDocument(f *testing.F) {
	for _, seed := range []string{"{apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: A, metadata: {name: a}}]}\n---\n...\n", `{"a": 1} {"b": 2}`, "\xff\xfea\x00:\x00", "a: &a [*a]"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		_ = documents.Each("a.yaml", data, func(line int, document []byte) error {
			if line < 1 || !json.Valid(document) {
				t.Errorf("line %d gives %q", line, document)
			}
			return nil
		})
		if objects, err := parseFile("stack", "a.yaml", data); (err == nil) == (len(objects) == 0) {
			t.Errorf("%d objects, and %v", len(objects), err)
		}
	})
}

func TestAHugeManifestIsRefused(t *testing.T) {
	_, err := readFinished(hosttest.Sparse(t, 32<<20+1))
	hosttest.WantError(t, err, "at most 32 MiB")
}
