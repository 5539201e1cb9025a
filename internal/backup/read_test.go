package backup

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"io"
	"strings"
	"testing"
	"time"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/backup/backuptest"
	"atoll.dev/atoll/internal/host/hosttest"
)

var must = hosttest.Must

func inspect(archive []byte) (Summary, error) { return Inspect(bytes.NewReader(archive)) }

func snapshot(content string) string {
	sum := sha256.Sum256([]byte(content))
	return content + string(sum[:])
}

func TestFormat1Opens(t *testing.T) {
	s, err := inspect(backuptest.Format1)
	must(t, err)
	if s.Format != 1 || s.Storage != v1beta1.StorageKine || !s.HasDatastore || len(s.ClusterID) != 36 || s.Created.IsZero() {
		t.Errorf("the summary is %+v", s)
	}
	hosttest.WantText(t, string(s.CACert), "BEGIN CERTIFICATE")
	_, _, err = v1beta1.Parse(ConfigEntry, s.Config)
	must(t, err)
}

func TestArchivesOfK0s(t *testing.T) {
	k0s := backuptest.Unpack(t, backuptest.Format1).AsK0s()
	ca, key := string(k0s.Get("pki/ca.crt")), string(k0s.Get("pki/ca.key"))
	const defaults = "10.244.0.0/16"
	for name, tt := range map[string]struct {
		files   backuptest.Files
		storage v1beta1.StorageType
		pods    string
	}{
		"Helm's list twice":       {k0s.Plus("helmhome/repositories.yaml", "a").Plus("helmhome/repositories.yaml", "a"), "kine", defaults},
		"no config":               {k0s.Without(ConfigEntry), "kine", defaults},
		"a config of other name":  {k0s.Without(ConfigEntry).Plus("site.yaml", "spec: {network: {provider: calico, podCIDR: 10.9.0.0/16}}"), "kine", "10.9.0.0/16"},
		"kine on a server":        {k0s.Without(SQLiteEntry).With(ConfigEntry, "spec: {storage: {type: kine, kine: {dataSource: 'mysql://db/k0s'}}}"), "kine", defaults},
		"etcd, repacked with ./ ": {k0s.Without(SQLiteEntry).Plus("./"+EtcdEntry, snapshot("db")).Plus("pki/etcd/ca.crt", ca).Plus("pki/etcd/ca.key", key), "etcd", defaults},
	} {
		s, err := inspect(tt.files.Pack(t))
		if err != nil || s.Format != 0 || s.Storage != tt.storage || s.Network.PodCIDR != tt.pods || s.Created.IsZero() {
			t.Errorf("%s: format %d, %s, %v, %v", name, s.Format, s.Storage, s.Network, err)
		}
	}
}

func TestRefusals(t *testing.T) {
	ours := backuptest.Unpack(t, backuptest.Format1)
	k0s := ours.AsK0s()
	special := func(kind byte) backuptest.Files {
		return append(k0s.Without(), backuptest.File{Header: tar.Header{Name: "images/x", Typeflag: kind, Linkname: "elsewhere"}})
	}
	for _, tt := range []struct {
		files backuptest.Files
		want  string
	}{
		{ours.With("pki/sa.pub", "other"), `"pki/sa.pub" does not match its checksum`},
		{ours.Without("pki/admin.crt"), `"pki/admin.crt" is missing`},
		{ours.Plus("manifests/a/b.yaml", ""), "was added"},
		{ours.With(indexEntry, "{"), "atoll-backup.json is damaged"},
		{ours.Plus("volumes/new", "").With(indexEntry, `{"format":2,"sha256":[]}`), "use the newer atoll"},
		{k0s.Without(SQLiteEntry), "no datastore"},
		{k0s.With(SQLiteEntry, "text"), "no SQLite database"},
		{k0s.With(SQLiteEntry, string(k0s.Get(SQLiteEntry)[:8192])), "cut short"},
		{k0s.Without(SQLiteEntry).Plus(EtcdEntry, "x"+snapshot("db")), "etcd's own checksum"},
		{k0s.Without(SQLiteEntry).Plus(EtcdEntry, snapshot("db")), "pki/etcd/ca.crt, pki/etcd/ca.key"},
		{k0s.Plus(EtcdEntry, snapshot("db")), "holds both"},
		{k0s.Without("pki/sa.key"), "lacks the cluster's keys: pki/sa.key"},
		{k0s.With("pki/ca.key", string(k0s.Get("pki/admin.key"))), "pki/ca.crt and its key are unusable"},
		{k0s.Plus("pki/sa.pub", "second"), "two different files"},
		{k0s.Plus("images/a", "").Plus("images/a/b", ""), "both a file and a directory"},
		{k0s.With(ConfigEntry, "[1]"), "no ClusterConfig"},
		{k0s.Plus("../x", ""), "leads out"},
		{k0s.Plus("pki/../../x", ""), "leads out"},
		{k0s.Plus("/x", ""), "leads out"},
		{k0s.Plus("bin/runc", ""), "has no place"},
		{k0s.Plus("images", ""), "has no place"},
		{k0s.Plus("cluster.json", ""), "only one can be the config"},
		{special(tar.TypeSymlink), "a link or a special file"},
		{special(tar.TypeLink), "a link or a special file"},
		{special(tar.TypeChar), "a link or a special file"},
		{special(tar.TypeFifo), "a link or a special file"},
	} {
		_, err := inspect(tt.files.Pack(t))
		hosttest.WantError(t, err, tt.want)
	}
	_, err := inspect([]byte("apiVersion: v1\nkind: Config\n"))
	hosttest.WantError(t, err, "no gzipped tar")
}

func TestCutOrFlippedAnywhere(t *testing.T) {
	whole := backuptest.Format1
	// gzip's first ten bytes say nothing of the content.
	offsets := []int{len(whole) - 1, len(whole) - 5, len(whole) - 8}
	for at := 10; at < len(whole)-16; at += len(whole) / 40 {
		offsets = append(offsets, at)
	}
	for _, at := range offsets {
		flipped := bytes.Clone(whole)
		flipped[at] ^= 0xff
		_, cutErr := inspect(whole[:at])
		hosttest.WantError(t, cutErr, "cut short")
		_, flipErr := inspect(flipped)
		hosttest.WantError(t, flipErr, "cannot be used")
	}
	_, err := inspect(nil)
	hosttest.WantError(t, err, "cut short")
}

// rewrite passes files through a Writer.
func rewrite(t *testing.T, w io.Writer, files backuptest.Files) error {
	archive := NewWriter(w, "id", time.Now())
	for _, file := range files.Without(indexEntry) {
		if file.Typeflag != tar.TypeDir {
			must(t, archive.Bytes(file.Name, file.Content))
		}
	}
	return archive.Finish()
}

func TestWriterStoresImagesAsTheyAre(t *testing.T) {
	files, image := backuptest.Unpack(t, backuptest.Format1), strings.Repeat("layer", 200_000)
	var archive bytes.Buffer
	must(t, rewrite(t, &archive, files.Plus("images/a.tar", image).Plus("helmhome/cache", image)))
	if size := archive.Len() - len(backuptest.Format1); size < len(image)*9/10 || size > len(image)*11/10 {
		t.Errorf("one stored and one compressed file of %d bytes take %d", len(image), size)
	}
	_, err := inspect(archive.Bytes())
	must(t, err)
	if string(backuptest.Unpack(t, archive.Bytes()).Get("images/a.tar")) != image {
		t.Error("the image has changed")
	}
}

func TestWriterFinishesNoUselessArchive(t *testing.T) {
	var archive bytes.Buffer
	err := rewrite(t, &archive, backuptest.Unpack(t, backuptest.Format1).Without(encryptionConfig))
	hosttest.WantError(t, err, encryptionConfig)
	_, err = inspect(archive.Bytes())
	hosttest.WantError(t, err, "cut short")
}
