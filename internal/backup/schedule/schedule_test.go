package schedule

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"filippo.io/age"
	"sigs.k8s.io/yaml"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/backup"
	"atoll.dev/atoll/internal/backup/series"
	"atoll.dev/atoll/internal/controlplane"
	"atoll.dev/atoll/internal/controlplane/keys"
	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/status"
)

const content = "archive"

var (
	must      = hosttest.Must
	began     = time.Now().UTC().Truncate(time.Second)
	forWorker = v1beta1.Backup{
		EncryptTo: []string{"age1ql3z7hjy54pw3hyww5ayyfg7zqgvc7w3j2elw8zmrj2kg5sfn9aqmcac8p"},
		Copies:    v1beta1.BackupCopies{Workers: []string{"w1"}},
	}
)

type controller struct {
	peers  bool
	broken error
}

func (controller) Name() string                   { return "c1" }
func (controller) ClusterID() string              { return "0123abcd" }
func (c controller) Serves(context.Context) error { return c.broken }
func (c controller) HasPeers() bool               { return c.peers }

// scheduler is hourly, and is set up as by Start but runs no loop.
func scheduler(t *testing.T, config v1beta1.Backup, data string) *Scheduler {
	config.Schedule = "@every 1h"
	s := New(config, layout.Paths{Data: data, Run: data, StatusSocket: filepath.Join(data, "s")})
	s.controller, s.log = controller{}, slog.New(slog.DiscardHandler)
	s.series = series.Of(s.controller.ClusterID(), s.controller.Name())
	var err error
	s.times, err = config.Times()
	must(t, err)
	s.recipients, err = backup.ParseRecipients(config.EncryptTo)
	must(t, err)
	return s
}

func (s *Scheduler) aged(by time.Duration) series.Backup {
	return series.Backup{Series: s.series, Time: began.Add(-by), Encrypted: len(s.recipients) > 0}
}

func (s *Scheduler) store(t *testing.T, b series.Backup) series.Backup {
	hosttest.Write(t, s.local.Path(b.Name()), content)
	_, err := s.findNewest(t.Context())
	must(t, err)
	return b
}

func wantFiles(t *testing.T, dir series.Dir, want ...string) {
	t.Helper()
	got, err := dir.List(t.Context(), "")
	must(t, err)
	if !slices.Equal(got, want) {
		t.Errorf("%s holds %q, want %q", dir, got, want)
	}
}

// standIn answers as a controller on an outside database, whose authority is a day old.
func standIn(t *testing.T, paths layout.Paths) {
	config, _, err := v1beta1.Parse("", []byte("spec: {storage: {kine: {dataSource: 'postgres://db/k0s'}}}"))
	must(t, err)
	must(t, controlplane.Complete(config, netip.MustParseAddr("127.0.0.1"), false))
	running, err := yaml.Marshal(config)
	must(t, err)
	hosttest.Write(t, paths.RunningConfig(), string(running))
	hosttest.Write(t, paths.ClusterFile(), `{"name":"c1","clusterID":"0123abcd"}`)
	must(t, keys.Dir(paths.PKI()).Prepare())
	must(t, keys.Dir(paths.PKI()).Found(time.Hour, 0))
	dateAuthority(t, paths, 24*time.Hour)

	daemon := status.Status{Role: status.Controller, Address: "127.0.0.1", K0sVars: status.Vars{DataDir: paths.Data}}
	listener, err := status.Listen(t.Context(), paths.StatusSocket)
	must(t, err)
	go func() {
		_ = status.Server{Current: func(context.Context) status.Status { return daemon }}.Serve(t.Context(), listener)
	}()
}

func dateAuthority(t *testing.T, paths layout.Paths, ago time.Duration) {
	must(t, os.Chtimes(keys.Dir(paths.PKI()).CA().Cert, time.Time{}, began.Add(-ago)))
}

func TestWhenDue(t *testing.T) {
	const day = 24 * time.Hour
	for _, tt := range []struct {
		name            string
		last, authority time.Duration
		encrypted, want bool
	}{
		{"recent", time.Minute, day, false, false},
		{"missed", 2 * time.Hour, day, false, true},
		{"clock was ahead", -day, day, false, true},
		{"encryption changed", time.Minute, day, true, true},
		{"new authority", 2 * time.Minute, time.Minute, false, true},
		{"authority from the future", time.Minute, -day, false, false},
	} {
		t.Run(tt.name, func(t *testing.T) {
			s := scheduler(t, v1beta1.Backup{}, t.TempDir())
			standIn(t, s.paths)
			dateAuthority(t, s.paths, tt.authority)
			last := s.aged(tt.last)
			last.Encrypted = tt.encrypted
			s.store(t, last)
			before := s.Last()
			must(t, s.takeIfDue(t.Context()))
			if took := s.Last() != before; took != tt.want {
				t.Errorf("took a backup: %t", took)
			}
		})
	}
}

func TestOnlyAGoodBackupPushesOneOut(t *testing.T) {
	identity, err := age.GenerateX25519Identity()
	must(t, err)
	s := scheduler(t, v1beta1.Backup{Keep: 1, EncryptTo: []string{identity.Recipient().String()}}, t.TempDir())
	old := s.store(t, s.aged(2*time.Hour))

	hosttest.WantError(t, s.takeIfDue(t.Context()), "not running")
	standIn(t, s.paths)
	s.controller = controller{broken: errors.New("no quorum")}
	hosttest.WantError(t, s.takeIfDue(t.Context()), "API does not work")
	wantFiles(t, s.local, old.Name())

	s.controller = controller{}
	must(t, s.takeIfDue(t.Context()))
	wantFiles(t, s.local, filepath.Base(s.Last()))
	file, err := os.Open(s.Last())
	must(t, err)
	defer file.Close()
	plain, err := age.Decrypt(file, identity)
	must(t, err)
	_, err = backup.Inspect(plain)
	must(t, err)
}
