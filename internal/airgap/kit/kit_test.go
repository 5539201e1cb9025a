package kit

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"atoll.dev/atoll/internal/airgap/airgaptest"
	"atoll.dev/atoll/internal/host/hosttest"
)

var must = hosttest.Must

// fixture was written by the first version, and is never written again.
const fixture = "testdata/format1.kit"

func check(t *testing.T, content []byte) error {
	path := filepath.Join(t.TempDir(), "site.kit")
	must(t, os.WriteFile(path, content, 0o644))
	k, err := Open(path)
	if err != nil {
		return err
	}
	defer k.Close()
	return k.Verify(t.Context())
}

func TestFormat1StaysReadable(t *testing.T) {
	k, err := Open(fixture)
	must(t, err)
	defer k.Close()
	must(t, k.Verify(t.Context()))
	executable, hasExecutable := k.ForArch(Executable, "arm64")
	images, _ := k.ForArch(Images, "amd64")
	chart, _ := k.Chart("shop-3b8d3fb6180af21f.tgz")
	template, _ := k.Template("vm", "0.1.0")
	got := fmt.Sprint(k.Format, k.Kubernetes, k.Archs(), k.Excluded, hasExecutable, images.Images, chart.Version, template.Path)
	if want := fmt.Sprint(1, "v1.37.2", []string{"amd64", "arm64"}, []string{"x.test/local:1"}, true, []string{"x.test/web:1"}, "1.2.3", "templates/vm-0.1.0.tgz"); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	tail := make([]byte, 40)
	_, err = k.Open(executable).ReadAt(tail, executable.Size-40)
	if must(t, err); !bytes.HasSuffix(airgaptest.Atoll("arm64"), tail) {
		t.Errorf("the executable ends with %q", tail)
	}
}

func TestVerifyNamesEachBadPart(t *testing.T) {
	whole, err := os.ReadFile(fixture)
	must(t, err)
	k, err := Open(fixture)
	must(t, err)
	defer k.Close()
	for i, part := range k.Parts {
		_, offset, _ := k.places[part.Path].Outer()
		changed := bytes.Clone(whole)
		changed[offset+part.Size-1]++
		if got := fmt.Sprint(check(t, changed)); got != part.Path+" is damaged" {
			t.Errorf("with a changed byte in %s: %s", part.Path, got)
		}
		got := fmt.Sprint(check(t, whole[:offset+1]))
		if hosttest.WantText(t, got, part.Path+" is truncated"); strings.Count(got, "is missing") != len(k.Parts)-1-i {
			t.Errorf("cut in %s: %s", part.Path, got)
		}
	}
	for size := 0; size < len(whole); size += 128 {
		if check(t, whole[:size]) == nil {
			t.Errorf("cut to %d bytes, it passes", size)
		}
	}
	hosttest.WantText(t, fmt.Sprint(check(t, bytes.Replace(whole, []byte("x.test/local:1"), []byte("x.test/local:2"), 1))), "list of contents is damaged")
}

func written(t *testing.T, d *Draft) []byte {
	var out bytes.Buffer
	must(t, d.Write(&out))
	return out.Bytes()
}

// relisted changes a kit's list of contents, to one of the same length, and its checksum with it.
func relisted(t *testing.T, old, replacement string) []byte {
	k, err := Open(fixture)
	must(t, err)
	defer k.Close()
	listing, err := io.ReadAll(k.places[contentsName])
	must(t, err)
	whole, err := os.ReadFile(fixture)
	must(t, err)
	changed := bytes.Replace(listing, []byte(old), []byte(replacement), 1)
	return bytes.Replace(bytes.Replace(whole, listing, changed, 1), checksumOf(listing), checksumOf(changed), 1)
}

func TestKitsThatThisVersionDidNotWrite(t *testing.T) {
	for _, tt := range []struct{ old, replacement, want string }{
		{`"format": 1`, `"format": 2`, "it has format 2, and this atoll knows formats up to 1"},
		{`"arch": "arm64"`, `"arch": "ppc64"`, "is not atoll for ppc64"},
		{`templates/vm-`, `templates/../`, "cannot name a part"},
		{`templates/vm-`, `templates/mv-`, "but not in its list of contents"},
		{`"kind": "template"`, `"kind": "newthing"`, "<nil>"},
	} {
		hosttest.WantText(t, fmt.Sprint(check(t, relisted(t, tt.old, tt.replacement))), tt.want)
	}
}

func TestASourceThatChangesIsNoticed(t *testing.T) {
	var d Draft
	content := []byte("before")
	must(t, d.AddTemplate("vm", "1.0.0+build", content))
	must(t, check(t, written(t, &d)))
	content[0]++
	hosttest.WantText(t, fmt.Sprint(d.Write(io.Discard)), "changed while the kit was made")
}
