package backup

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"io"
	"path/filepath"
	"testing"

	"atoll.dev/atoll/internal/backup/backuptest"
	"atoll.dev/atoll/internal/host/hosttest"
)

func zipped(plain []byte) []byte {
	var packed bytes.Buffer
	zip, _ := gzip.NewWriterLevel(&packed, gzip.NoCompression)
	_, _ = zip.Write(plain)
	_ = zip.Close()
	return packed.Bytes()
}

func tarOf(name string, size int64, content string) []byte {
	var plain bytes.Buffer
	_ = tar.NewWriter(&plain).WriteHeader(&tar.Header{Name: name, Size: size})
	return append(plain.Bytes(), content...)
}

// FuzzWalk changes the archive inside its compression, whose checksum would stop nearly every mutation.
func FuzzWalk(f *testing.F) {
	for name, content := range map[string]string{"pki/../../x": "", indexEntry: `{"format":1,"sha256":{"a":""}}`, SQLiteEntry: sqliteMagic, EtcdEntry: snapshot("db"), "a.yaml": "spec: {}"} {
		f.Add(tarOf(name, int64(len(content)), content+string(make([]byte, 512-len(content)))))
	}
	f.Fuzz(func(t *testing.T, plain []byte) {
		s, err := Walk(bytes.NewReader(zipped(plain)), func(e Entry, _ io.Reader) error {
			if !filepath.IsLocal(e.Name) || filepath.Clean(e.Name) != e.Name {
				t.Errorf("%q is handed on", e.Name)
			}
			return nil
		})
		if err == nil && len(s.CACert) == 0 {
			t.Error("a backup without an authority is taken")
		}
	})
}

// FuzzOneFile replaces a file of a whole backup, to reach the checks that come last.
func FuzzOneFile(f *testing.F) {
	f.Add(ConfigEntry, "spec: {network: {dualStack: {enabled: true}}, storage: {kine: {dataSource: 'mysql://'}}}")
	f.Add(saKey, "")
	f.Add(indexEntry, `{"format": 1}`)
	f.Fuzz(func(t *testing.T, name, content string) {
		if name == "" || !filepath.IsLocal(name) || bytes.ContainsAny([]byte(name), "\x00") || name[len(name)-1] == '/' {
			return
		}
		s, err := inspect(backuptest.Unpack(t, backuptest.Format1).AsK0s().With(name, content).Pack(t))
		if err == nil && (s.StorageKind() == "" || s.Digest == "") {
			t.Errorf("the summary is %+v", s)
		}
	})
}

func TestLimits(t *testing.T) {
	_, err := inspect(zipped(tarOf(caCert, 1<<32, "")))
	hosttest.WantError(t, err, "larger than 16 MiB")
	_, err = inspect(zipped(bytes.Repeat(tarOf("../x", 0, ""), maxEntries+1)))
	hosttest.WantError(t, err, "more than 250000 entries")
}

func TestAnEndlessFileOfKeysIsRefused(t *testing.T) {
	_, err := ReadIdentities([]string{"/dev/zero"})
	hosttest.WantError(t, err, "larger than 1 MiB")
}
