package archive

import (
	"bytes"
	"io"
	"maps"
	"testing"
)

var sample = Contents{"a/first": []byte("one"), "empty": {}, "last": bytes.Repeat([]byte("two"), 1000)}

func pack(t *testing.T) []byte {
	t.Helper()
	packed, err := sample.Pack()
	if err != nil {
		t.Fatal(err)
	}
	return packed
}

// read returns the files of an archive, but for the one called skip.
func read(packed []byte, skip string) (Contents, error) {
	reader, err := NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	contents := Contents{}
	return contents, reader.Each(func(file File, content io.Reader) (err error) {
		if file.Name != skip {
			contents[file.Name], err = io.ReadAll(content)
		}
		return err
	})
}

func TestFilesComeBackWhicheverIsSkipped(t *testing.T) {
	for _, skip := range []string{"", "a/first", "last"} {
		want := maps.Clone(sample)
		delete(want, skip)
		if got, err := read(pack(t), skip); err != nil || !maps.EqualFunc(got, want, bytes.Equal) {
			t.Errorf("skipping %q: got %q, %v", skip, got, err)
		}
	}
}

func TestDamageIsNoticed(t *testing.T) {
	packed := pack(t)
	for length := range len(packed) {
		if _, err := read(packed[:length], ""); err == nil {
			t.Errorf("the first %d of %d bytes passed for a whole archive", length, len(packed))
		}
	}
	packed[len(packed)-1]++
	if _, err := read(packed, ""); err == nil {
		t.Error("a wrong checksum passed")
	}
}

func TestIDFollowsNamesAndContents(t *testing.T) {
	id := Contents{"a": []byte("x")}.Index().ID
	for _, other := range []Contents{{"b": []byte("x")}, {"a": []byte("y")}, {"a": []byte("x"), "b": {}}} {
		if other.Index().ID == id {
			t.Errorf("%q has the same ID", other)
		}
	}
}
