package keys

import (
	"io/fs"
	"maps"
	"os"
	"strings"
	"testing"
	"time"

	"atoll.dev/atoll/internal/host/account"
	"atoll.dev/atoll/internal/host/hosttest"
)

var (
	must = hosttest.Must

	irreplaceable = map[string]fs.FileMode{
		"ca.crt": 0o644, "ca.key": 0o600, "front-proxy-ca.crt": 0o644, "front-proxy-ca.key": 0o600,
		"etcd/ca.crt": 0o644, "etcd/ca.key": 0o600, "sa.key": 0o600, "encryption-config.yaml": 0o600,
	}
)

func prepared(t *testing.T) Dir {
	d := Dir(t.TempDir())
	must(t, d.Prepare())
	return d
}

func load(d Dir) error {
	_, err := d.Load(true, account.Account{})
	return err
}

func founded(t *testing.T) Dir {
	d := prepared(t)
	must(t, d.Found(time.Hour, time.Hour))
	must(t, load(d))
	return d
}

// content is empty for a missing file.
func content(path string) string {
	data, _ := os.ReadFile(path)
	return string(data)
}

func snapshot(d Dir) map[string]string {
	files := map[string]string{}
	for name := range irreplaceable {
		files[name] = content(d.File(name))
	}
	return files
}

func checkModes(t *testing.T, d Dir) {
	t.Helper()
	for name, want := range irreplaceable {
		info, err := os.Stat(d.File(name))
		must(t, err)
		if info.Mode().Perm() != want {
			t.Errorf("%s has the mode %o, want %o", name, info.Mode().Perm(), want)
		}
	}
}

func TestDamagedFilesAreAllNamedAndNeverMadeAgain(t *testing.T) {
	d := founded(t)
	good := snapshot(d)
	for name := range irreplaceable {
		for _, damage := range []string{"", good[name][:20]} {
			hosttest.Write(t, d.File(name), damage)
			must(t, d.Found(time.Hour, time.Hour))
			hosttest.WantError(t, load(d), d.File(name)+" is unusable")
			if content(d.File(name)) != damage {
				t.Errorf("%s was rewritten", name)
			}
		}
		must(t, os.Remove(d.File(name)))
		hosttest.WantError(t, load(d), d.File(name)+" is unusable")
		hosttest.Write(t, d.File(name), good[name])
	}
	if !maps.Equal(snapshot(d), good) {
		t.Error("damage to one file changed another")
	}

	hosttest.Touch(t, string(d), "ca.key", "sa.key", "etcd/ca.crt")
	hosttest.WantError(t, load(d), d.File("ca.key"), d.File("sa.key"), d.File("etcd/ca.crt"))
}

func TestEncryptionConfig(t *testing.T) {
	d := founded(t)
	config := content(d.EncryptionConfig())
	// The first provider is the one that writes.
	if box, plain := strings.Index(config, "secretbox:"), strings.Index(config, "identity:"); box < 0 || plain < box {
		t.Errorf("want secretbox, then identity:\n%s", config)
	}
	if config == content(founded(t).EncryptionConfig()) {
		t.Error("two clusters have the same key")
	}

	hosttest.Write(t, d.EncryptionConfig(), "resources: *hunter2")
	if err := load(d); err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("want an error that quotes nothing, got %v", err)
	}
}

func TestLoadCorrectsTheModesOfPlacedFiles(t *testing.T) {
	d := founded(t)
	for name := range irreplaceable {
		must(t, os.Chmod(d.File(name), 0o660))
	}
	must(t, load(d))
	checkModes(t, d)
}

func TestServiceAccountPublicKeyIsDerivedOnlyWhenUnusable(t *testing.T) {
	d := founded(t)
	own, earlier := content(d.ServiceAccountPublicKey()), content(founded(t).ServiceAccountPublicKey())
	for _, tt := range []struct{ name, before, after string }{
		{"empty", "", own},
		{"of another key", earlier, own},
		{"also lists an earlier key", earlier + own, earlier + own},
	} {
		hosttest.Write(t, d.ServiceAccountPublicKey(), tt.before)
		if err := load(d); err != nil || content(d.ServiceAccountPublicKey()) != tt.after {
			t.Errorf("%s: %v\n%s", tt.name, err, content(d.ServiceAccountPublicKey()))
		}
	}
}

func TestBundleCarriesEveryKey(t *testing.T) {
	from, to := founded(t), prepared(t)
	bundle, err := from.Export()
	must(t, err)
	etcd, err := from.ExportEtcd()
	must(t, err)
	must(t, to.Import(bundle))
	must(t, to.ImportEtcd(etcd))
	checkModes(t, to)
	if !maps.Equal(snapshot(from), snapshot(to)) {
		t.Error("the two controllers' keys differ")
	}

	// k0s sends no encryption config.
	bundle.EncryptionConfig = nil
	hosttest.WantError(t, prepared(t).Import(bundle), "encryption-config.yaml", "one that runs atoll")
}
