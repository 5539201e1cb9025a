package datastore

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/cmdline"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/supervise"
)

var must = hosttest.Must

// TestMain stands in for kine, and prints how it was started.
func TestMain(m *testing.M) {
	if os.Args[0] == component.Kine {
		fmt.Println("given:", os.Args, "endpoint:", os.Getenv("KINE_ENDPOINT"))
		return
	}
	m.Run()
}

func TestSQLiteDataSources(t *testing.T) {
	const safe = "?_busy_timeout=30000&_journal_mode=WAL&_synchronous=FULL&_txlock=immediate"
	for _, tt := range []struct{ name, source, file, endpoint string }{
		{"default", "", "/data/db/state.db", "sqlite:///data/db/state.db" + safe},
		{"no path", "sqlite://", "/data/db/state.db", "sqlite:///data/db/state.db" + safe},
		{"absolute", "sqlite:///disk/k.db", "/disk/k.db", "sqlite:///disk/k.db" + safe},
		{"relative", "sqlite://./db/k.db", "/data/db/k.db", "sqlite:///data/db/k.db" + safe},
		{"URI with an empty host", "sqlite://file:///disk/k.db", "/disk/k.db", "sqlite:///disk/k.db" + safe},
		{"URI with escapes", "sqlite://file:/my%20disk/k%3F.db", "/my disk/k?.db", "sqlite:///my%20disk/k%3F.db" + safe},
		{"plain path with odd characters", "sqlite:///100%/#1.db", "/100%/#1.db", "sqlite:///100%25/%231.db" + safe},
		{
			"as k0s writes it, with the user's settings", "sqlite://file:/disk/k.db?mode=rwc&_journal=WAL&_synchronous=OFF", "/disk/k.db",
			"sqlite:///disk/k.db?_busy_timeout=30000&_journal=WAL&_synchronous=OFF&_txlock=immediate&mode=rwc",
		},
		{"database server", "mysql://k:p%40ss@tcp(db)/k?tls=true", "", "mysql://k:p%40ss@tcp(db)/k?tls=true"},
	} {
		k := Kine{Config: v1beta1.Kine{DataSource: tt.source}, Dir: "/data/db"}
		if k.SQLiteFile() != tt.file || k.endpoint() != tt.endpoint {
			t.Errorf("%s: file %q, endpoint %q", tt.name, k.SQLiteFile(), k.endpoint())
		}
	}
}

// firstOutput keeps the first log line that the stand-in printed.
type firstOutput chan string

func (f firstOutput) Write(line []byte) (int, error) {
	if _, text, ok := strings.Cut(string(line), "given:"); ok {
		select {
		case f <- text:
		default:
		}
	}
	return len(line), nil
}

func TestKineGetsItsPasswordInTheEnvironmentOnly(t *testing.T) {
	const source = "postgres://kine:hunter2@db/kine"
	dir, output := t.TempDir(), make(firstOutput, 1)
	log := slog.New(slog.NewTextHandler(output, nil))
	ctx, fail := context.WithCancelCause(t.Context())
	g := supervise.NewGroup(log, health.NewTracker(log), func(name string) string { return filepath.Join(dir, name+".pid") }, fail)
	defer g.Stop()
	_, err := Kine{Config: v1beta1.Kine{DataSource: source}, Dir: filepath.Join(dir, "db"), Socket: filepath.Join(dir, "run", "sock")}.Start(g)
	must(t, err)
	select {
	case line := <-output:
		args, endpoint, _ := strings.Cut(line, "endpoint:")
		if strings.Contains(args, "hunter2") || !strings.Contains(endpoint, source) {
			t.Errorf("kine was given %s", line)
		}
	case <-ctx.Done():
		t.Fatal(context.Cause(ctx))
	case <-time.After(time.Minute):
		t.Fatal("kine was not started")
	}
}

func TestKineCheckData(t *testing.T) {
	k := Kine{Dir: t.TempDir()}
	hosttest.WantError(t, k.CheckData(), "state.db is missing", "atoll reset")
	hosttest.Write(t, k.SQLiteFile(), "")
	hosttest.WantError(t, k.CheckData(), "state.db is empty")
	if k.HasData() {
		t.Error("an empty file counts as data")
	}
	hosttest.Write(t, k.SQLiteFile(), "data")
	must(t, k.CheckData())
	must(t, Kine{Config: v1beta1.Kine{DataSource: "postgres://db"}}.CheckData())
}

func TestEtcdCheckData(t *testing.T) {
	const log, db = "member/wal/0.wal", "member/snap/db"
	for _, tt := range []struct {
		name         string
		files        map[string]string
		walDir, want string
	}{
		{"whole", map[string]string{log: "x", db: "x", "member/wal/0.tmp": ""}, "", ""},
		{"log on another disk", map[string]string{"fast/0.wal": "x", db: "x"}, "fast", ""},
		{"that disk not mounted", map[string]string{log: "x", db: "x"}, "fast", "fast holds no log"},
		{"nothing", nil, "", "holds no log"},
		{"only a preallocated log", map[string]string{"member/wal/0.tmp": "x", db: "x"}, "", "holds no log"},
		{"one empty log", map[string]string{log: "x", "member/wal/1.wal": "", db: "x"}, "", "1.wal is empty"},
		{"no database", map[string]string{log: "x"}, "", "db is missing"},
		{"empty database", map[string]string{log: "x", db: ""}, "", "db is empty"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			e := Etcd{Dir: t.TempDir()}
			for name, content := range tt.files {
				hosttest.Write(t, filepath.Join(e.Dir, name), content)
			}
			if tt.walDir != "" {
				e.Config.ExtraArgs = map[string]string{"wal-dir": filepath.Join(e.Dir, tt.walDir)}
			}
			if tt.want == "" {
				must(t, e.CheckData())
			} else {
				hosttest.WantError(t, e.CheckData(), tt.want)
			}
		})
	}
}

func TestEtcdArgs(t *testing.T) {
	for _, tt := range []struct {
		name   string
		change func(*testing.T, *Etcd)
		// An empty value stands for an absent flag.
		want map[string]string
	}{
		{"founding", func(*testing.T, *Etcd) {}, map[string]string{
			"initial-cluster": "c1=https://192.0.2.1:2380", "initial-cluster-state": "",
			"listen-client-urls": "https://127.0.0.1:2379", "client-cert-auth": "true", "peer-client-cert-auth": "true",
			"trusted-ca-file": "/pki/etcd/ca.crt", "peer-trusted-ca-file": "/pki/etcd/ca.crt",
		}},
		{
			"joining", func(_ *testing.T, e *Etcd) { e.InitialCluster = []string{"c0=a", "c1=b"} },
			map[string]string{"initial-cluster": "c0=a,c1=b", "initial-cluster-state": "existing"},
		},
		{"the user's name and URL", func(_ *testing.T, e *Etcd) {
			e.Config.ExtraArgs = map[string]string{"name": "one", "initial-advertise-peer-urls": "https://nat:12380"}
		}, map[string]string{"initial-cluster": "one=https://nat:12380", "listen-peer-urls": "https://192.0.2.1:2380"}},
		{"a variable replaces its flag", func(t *testing.T, _ *Etcd) { t.Setenv("ETCD_TLS_MIN_VERSION", "TLS1.3") }, map[string]string{"tls-min-version": ""}},
	} {
		t.Run(tt.name, func(t *testing.T) {
			e := Etcd{Name: "c1", PKI: "/pki", Config: v1beta1.Etcd{PeerAddress: "192.0.2.1"}}
			tt.change(t, &e)
			for flag, want := range tt.want {
				if got, found := cmdline.Value(e.args(), flag); got != want || found != (want != "") {
					t.Errorf("--%s=%s, want %q", flag, got, want)
				}
			}
		})
	}
}

func wantList(t *testing.T, what string, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s: %q, want %q", what, got, want)
	}
}

func TestCheckDataFollowsAMovedDataDirectory(t *testing.T) {
	moved := t.TempDir()
	hosttest.Write(t, filepath.Join(moved, "member/wal/0.wal"), "x")
	hosttest.Write(t, filepath.Join(moved, "member/snap/db"), "x")
	config, _, err := v1beta1.Parse("k0s.yaml", []byte("spec: {storage: {etcd: {extraArgs: {data-dir: "+moved+"}}}}"))
	must(t, err)
	must(t, Etcd{Dir: t.TempDir(), Config: config.Spec.Storage.Etcd}.CheckData())
}

// etcd takes an empty variable for an unset one.
func TestEmptyVariableDropsNoFlag(t *testing.T) {
	t.Setenv("ETCD_TRUSTED_CA_FILE", "")
	if _, found := cmdline.Value(Etcd{}.args(), "trusted-ca-file"); !found {
		t.Error("--trusted-ca-file is gone")
	}
}
