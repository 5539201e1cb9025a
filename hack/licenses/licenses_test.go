package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func dirWith(t *testing.T, files ...string) string {
	t.Helper()
	dir := t.TempDir()
	for _, name := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte("text of "+name), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// noticesOf returns the notices for the package used/deep of a module with these files.
func noticesOf(t *testing.T, supplied string, files ...string) ([]notice, error) {
	t.Helper()
	dir := dirWith(t, files...)
	list := fmt.Sprintf(`{"Dir": "/go/src/fmt"} {"Dir": %q, "Module": {"Path": "example.com/m", "Version": "v1.0.0", "Dir": %q}}`,
		filepath.Join(dir, "used/deep"), dir)
	return moduleNotices(strings.NewReader(list), supplied)
}

func TestOnlyLinkedCodeIsListed(t *testing.T) {
	got, err := noticesOf(t, t.TempDir(), "LICENSE.md", "NOTICE", "license.go", "used/COPYING", "unused/LICENSE")
	m := part{"library", "example.com/m", "v1.0.0", "pkg:golang/example.com/m@v1.0.0"}
	want := []notice{
		{"example.com/m v1.0.0: LICENSE.md", "text of LICENSE.md", m},
		{"example.com/m v1.0.0: NOTICE", "text of NOTICE", m},
		{"example.com/m v1.0.0: used/COPYING", "text of used/COPYING", m},
	}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func TestModuleWithoutLicenceFailsUnlessSupplied(t *testing.T) {
	files := []string{"NOTICE", "used/LICENSE"}
	if _, err := noticesOf(t, t.TempDir(), files...); err == nil || !strings.Contains(err.Error(), "example.com/m has no licence") {
		t.Errorf("got %v", err)
	}
	if got, err := noticesOf(t, dirWith(t, "example.com/m/LICENSE"), files...); err != nil || len(got) != 3 {
		t.Errorf("with a supplied licence: got %q, %v", got, err)
	}
}

func TestSourcePackage(t *testing.T) {
	for field, want := range map[string]string{"": "p=1:2+b1", "Source: s\n": "s=1:2+b1", "Source: s (1:2)\n": "s=1:2"} {
		control := "Package: p\n" + field + "Version: 1:2+b1\nDescription: d\n Version: not a field\n"
		if got := parseControl(control).source; got != want {
			t.Errorf("%q: got %s, want %s", field, got, want)
		}
	}
}

func TestReferredLicences(t *testing.T) {
	dir := dirWith(t, "GPL-2", "LGPL-2.1", "BSD")
	text := "See /usr/share/common-licenses/LGPL-2.1. Or `/usr/share/common-licenses/GPL-2.0'."
	got, err := referredLicences([]notice{{text: text}, {text: text}}, dir)
	if err != nil || len(got) != 2 || got[0].text != "text of GPL-2" || got[1].text != "text of LGPL-2.1" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestSharedTextIsGivenOnce(t *testing.T) {
	text := render([]notice{{subject: "first", text: "shared terms"}, {subject: "other", text: "other terms"}, {subject: "second", text: "shared terms\n"}})
	if strings.Count(text, "shared terms") != 1 || !strings.Contains(text, "\nfirst\nsecond\n") {
		t.Errorf("got:\n%s", text)
	}
}

func TestTheSBOMHasEachPartOnceAtItsRealVersion(t *testing.T) {
	staged := module{Path: "k8s.io/api", Version: "v0.0.0"}
	staged.Replace.Path, staged.Replace.Version = staged.Path, "v0.37.2"
	path := filepath.Join(t.TempDir(), "sbom.json")
	err := writeSBOM(path, "v1", []notice{{of: staged.part()}, {}, {of: systemPackage{name: "nft", version: "1:2+b1", vendor: "debian"}.part()}, {of: staged.part()}})
	text, _ := os.ReadFile(path)
	if got := string(text); err != nil || strings.Count(got, "purl") != 3 || !strings.Contains(got, "pkg:golang/k8s.io/api@v0.37.2") || !strings.Contains(got, "pkg:deb/debian/nft@1%3A2%2Bb1") {
		t.Errorf("got %s, %v", text, err)
	}
}
