package reference

import (
	"flag"
	"reflect"
	"strings"
	"testing"

	k0s "atoll.dev/atoll/api/k0s/v1beta1"
	k0sctl "atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/api/yamldoc"
)

const root = "../.."

var update = flag.Bool("update", false, "rewrite the generated files")

func TestFilesAreCurrent(t *testing.T) {
	files, err := ConfigFiles(root)
	if err != nil {
		t.Fatal(err)
	}
	for _, file := range files {
		if err := file.Sync(root, *update); err != nil {
			t.Error(err)
		}
	}
}

func TestFieldWithoutDescription(t *testing.T) {
	_, err := walker{}.keys(reflect.ValueOf(k0s.CA{}), "ca")
	if err == nil || !strings.Contains(err.Error(), "ca.expiresAfter has no description") {
		t.Errorf("got %v", err)
	}
}

// documentWith sets one field. It turns virtual IPs on, as the reader checks them only then.
func documentWith(f field, value string) string {
	if value = `"` + value + `"`; f.list {
		value = "[" + value + "]"
	}
	keys := strings.Split(string(f.path), ".")
	for i := len(keys) - 1; i >= 0; i-- {
		key, list := strings.CutSuffix(keys[i], "[]")
		if list {
			value = "[" + value + "]"
		}
		if key == "keepalived" {
			value += ", enabled: true"
		}
		value = "{" + key + ": " + value + "}"
	}
	return value
}

func TestReaderAgreesOnValues(t *testing.T) {
	for _, format := range []struct {
		fields func(string) ([]field, error)
		decode func(yamldoc.Node)
	}{
		{configFields, func(n yamldoc.Node) { k0s.Decode(n) }},
		{clusterFields, func(n yamldoc.Node) { k0sctl.Decode(n, k0sctl.Surroundings{}) }},
	} {
		fields, err := format.fields(root)
		if err != nil {
			t.Fatal(err)
		}
		unknown := func(f field, value string) bool {
			file, err := yamldoc.Load("", []byte(documentWith(f, value)))
			if err != nil {
				t.Fatal(err)
			}
			format.decode(file.Single())
			_, err = file.Result()
			return err != nil && strings.Contains(err.Error(), `"`+value+`" is not `)
		}
		for _, f := range flatten(fields) {
			for _, value := range f.values {
				if unknown(f, value) {
					t.Errorf("%s: the reader does not know %s", f.path, value)
				}
			}
			// Patches without effect are not checked.
			if f.values != nil && !strings.HasPrefix(f.meaning, noEffect) && !unknown(f, "bogus") {
				t.Errorf("%s: the reader takes more than %v", f.path, f.values)
			}
		}
	}
}
