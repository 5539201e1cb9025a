package restore

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"atoll.dev/atoll/internal/backup"
	"atoll.dev/atoll/internal/backup/backuptest"
	"atoll.dev/atoll/internal/controlplane/datastore"
	"atoll.dev/atoll/internal/host/datadir"
	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/profile"
)

var must = hosttest.Must

func newHost(t *testing.T) Options {
	dir := t.TempDir()
	return Options{
		Paths:    layout.Paths{Data: filepath.Join(dir, "data"), Run: filepath.Join(dir, "run"), StatusSocket: filepath.Join(dir, "run/status.sock")},
		Accepted: func(backup.Summary) error { return nil }, Warn: func(string) {},
	}
}

func (o Options) restore(t *testing.T, archive []byte) error {
	_, err := Run(t.Context(), o, bytes.NewReader(archive))
	return err
}

func (o Options) read(name string) string {
	data, _ := os.ReadFile(filepath.Join(o.Paths.Data, name))
	return string(data)
}

// listing names each file with its mode.
func (o Options) listing() string {
	var list strings.Builder
	_ = fs.WalkDir(os.DirFS(o.Paths.Data), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil {
			info, _ := entry.Info()
			fmt.Fprintf(&list, "%s %o\n", name, info.Mode().Perm())
		}
		return nil
	})
	return list.String()
}

func (o Options) startDaemon() error {
	lock, err := datadir.Claim(o.Paths)
	if err == nil {
		lock.Release()
	}
	return err
}

func TestFormat1Restores(t *testing.T) {
	o := newHost(t)
	must(t, o.restore(t, backuptest.Format1))
	must(t, o.startDaemon())
	hosttest.WantText(t, o.listing(), "pki/ca.key 600", "pki/ca.crt 644", "pki/encryption-config.yaml 600", "db/state.db 600")
	hosttest.WantText(t, o.read("cluster.json"), "kine on sqlite", "10.244.0.0/16")

	db, err := datastore.OpenSQLite(datastore.RestoredSQLite(o.Paths.DB()), "ro")
	must(t, err)
	defer db.Close()
	var current, compacted, secrets, addresses, history int64
	must(t, db.QueryRow(`SELECT MAX(id), (SELECT prev_revision FROM kine WHERE name = 'compact_rev_key'), SUM(name = '/registry/secrets/default/kept'),
		SUM(name LIKE '%masterleases%'), COUNT(*) - COUNT(DISTINCT name) FROM kine`).Scan(&current, &compacted, &secrets, &addresses, &history))
	if current < 1e9 || compacted != current || secrets != 1 || addresses != 0 || history != 0 {
		t.Errorf("revision %d, compacted %d, %d Secrets, %d API servers, %d old rows", current, compacted, secrets, addresses, history)
	}
}

func TestArchiveOfK0s(t *testing.T) {
	o, files := newHost(t), backuptest.Unpack(t, backuptest.Format1).AsK0s()
	files = files.Plus("pki/konnectivity.key", "k").Plus("helmhome/repositories.yaml", "r").Plus("helmhome/repositories.yaml", "r").
		Plus("manifests/kubeproxy/kube-proxy.yaml", "").Plus("manifests/metrics/pushgateway.yaml", "").Plus("manifests/metrics/mine.yaml", "")
	o.Warn = func(message string) { t.Error(message) }
	must(t, o.restore(t, files.Pack(t)))
	listing := o.listing()
	hosttest.WantText(t, listing, "pki/konnectivity.key 600", "pki/encryption-config.yaml 600", "helmhome/repositories.yaml", "manifests/metrics/mine.yaml")
	if strings.Contains(listing, "kubeproxy") || strings.Contains(listing, "pushgateway") {
		t.Errorf("k0s's stacks were restored:\n%s", listing)
	}

	again := newHost(t)
	must(t, again.restore(t, files.Pack(t)))
	if again.read("pki/encryption-config.yaml") != o.read("pki/encryption-config.yaml") {
		t.Error("a second restore cannot read what the first has encrypted")
	}
}

func TestEachRestoreRaisesTheRevision(t *testing.T) {
	day := func(n int) time.Time { return time.Date(2026, 1, n, 0, 0, 0, 0, time.UTC) }
	older := datastore.RaisedRevision(500, day(1), day(20))
	newer := datastore.RaisedRevision(900, day(19), day(21))
	ofRestored := datastore.RaisedRevision(newer+100, day(22), day(23))
	clockless := datastore.RaisedRevision(500, day(1), time.Unix(30, 0))
	if older < 1e9 || newer < older+1e8 || ofRestored < newer+1e8 || clockless < 1e9 {
		t.Errorf("the revisions are %d, %d and %d, and without a clock %d", older, newer, ofRestored, clockless)
	}
}

func TestBadArchiveLeavesNoTrace(t *testing.T) {
	o := newHost(t)
	o.Accepted = func(backup.Summary) error { return errors.New("accepted") }
	hosttest.WantError(t, o.restore(t, backuptest.Format1[:len(backuptest.Format1)-1]), "cut short")
	hosttest.WantError(t, o.restore(t, backuptest.Format1), "accepted")
	if _, err := os.Lstat(o.Paths.Data); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the data directory holds:\n%s", o.listing())
	}
}

func TestOccupiedDirectoryIsLeftAlone(t *testing.T) {
	for file, want := range map[string]string{
		"etcd/member/snap/db": "already holds a cluster", "db/state.db": "already holds a cluster", "cluster.json": "already holds a cluster",
		"pki/node/node.key": "already holds a cluster", "pki/ca.key": "other keys",
	} {
		o := newHost(t)
		must(t, o.startDaemon())
		hosttest.Touch(t, o.Paths.Data, file)
		before := o.listing()
		hosttest.WantError(t, o.restore(t, backuptest.Format1), want)
		if o.listing() != before {
			t.Errorf("%s: the directory now holds:\n%s", file, o.listing())
		}
	}
	o := newHost(t)
	hosttest.Touch(t, o.Paths.Data, "db/state.db")
	hosttest.WantError(t, o.restore(t, backuptest.Format1), "atoll did not write")

	o = newHost(t)
	lock, err := datadir.Claim(o.Paths)
	must(t, err)
	defer lock.Release()
	hosttest.WantError(t, o.restore(t, backuptest.Format1), "already running")
}

func TestWhatWasPlacedBeforehandStays(t *testing.T) {
	o, files := newHost(t), backuptest.Unpack(t, backuptest.Format1).AsK0s()
	hosttest.Touch(t, o.Paths.Data, "images/", "manifests/site/a.yaml", "pki/", "db/lost+found/")
	hosttest.Write(t, filepath.Join(o.Paths.Images(), "both.tar"), "placed")
	hosttest.Write(t, filepath.Join(o.Paths.PKI(), "ca.crt"), string(files.Get("pki/ca.crt")))
	var warnings string
	o.Warn = func(message string) { warnings += message }
	must(t, o.restore(t, files.Plus("images/both.tar", "archived").Plus("images/new.tar", "new").Pack(t)))
	hosttest.WantText(t, o.read("images/both.tar")+" "+o.read("images/new.tar"), "placed new")
	hosttest.WantText(t, o.listing(), "manifests/site/a.yaml", "db/lost+found")
	hosttest.WantText(t, warnings, "both.tar exists")
}

func TestNoLinkLeadsOutAndAnInterruptedRestoreIsFinished(t *testing.T) {
	o, outside := newHost(t), t.TempDir()
	archive := backuptest.Unpack(t, backuptest.Format1).AsK0s().Plus("manifests/site/a.yaml", "a").Pack(t)
	link := filepath.Join(o.Paths.Manifests(), "site")
	hosttest.Touch(t, o.Paths.Data, "manifests/")
	must(t, os.Symlink(outside, link))
	hosttest.WantError(t, o.restore(t, archive), "manifests/site/a.yaml", "unfinished")
	if escaped, _ := os.ReadDir(outside); len(escaped) > 0 {
		t.Fatalf("%v is outside the data directory", escaped)
	}
	hosttest.WantError(t, o.startDaemon(), "did not finish", "atoll restore")

	// As a kill may leave them.
	must(t, os.Remove(link))
	hosttest.Touch(t, o.Paths.Data, "manifests/site/"+partialFile, "db/state.db-journal", "pki/.sa.key.1.tmp", "cluster.json")
	must(t, o.restore(t, archive))
	must(t, o.startDaemon())
	if listing := o.listing(); strings.Contains(listing, ".tmp") || strings.Contains(listing, "journal") || o.read("manifests/site/a.yaml") != "a" {
		t.Errorf("the directory holds:\n%s", listing)
	}

	// A kill after the last write looks like a failure to whoever ran the command.
	keys := o.read("pki/encryption-config.yaml")
	must(t, o.restore(t, archive))
	hosttest.WantText(t, o.read("pki/encryption-config.yaml"), keys)
	hosttest.WantError(t, o.restore(t, backuptest.Format1), "already holds a cluster")
}

func TestOlderSchemaOfKine(t *testing.T) {
	file := filepath.Join(t.TempDir(), "state.db")
	db, err := datastore.OpenSQLite(file, "rwc")
	must(t, err)
	defer db.Close()
	_, err = db.Exec(`CREATE TABLE kine (id INTEGER PRIMARY KEY AUTOINCREMENT, name INTEGER, created INTEGER, deleted INTEGER,
			create_revision INTEGER, prev_revision INTEGER, lease INTEGER, value BLOB, old_value BLOB);
		INSERT INTO kine (name, deleted, prev_revision, value) VALUES ('compact_rev_key', 0, 0, ''),
			('/a', 0, 0, 'old'), ('/a', 0, 2, 'new'), ('/b', 0, 0, 'gone'), ('/b', 1, 4, 'gone'),
			(?1 || 'default-1.37', 0, 0, ?2), (?1 || 'mine', 0, 0, ?3)`, workerProfiles, []byte("\x00"+profile.Label), []byte("\x00mine"))
	must(t, err)
	must(t, renewSQLite(t.Context(), file, func(saved uint64) uint64 { return saved + 100 }))
	var rows string
	must(t, db.QueryRow(`SELECT group_concat(id || ' ' || name || ' ' || prev_revision, ', ') FROM kine`).Scan(&rows))
	if rows != "1 compact_rev_key 107, 3 /a 2, 7 "+workerProfiles+"mine 0, 107 gap-107 0" {
		t.Errorf("the rows are %s", rows)
	}
}
