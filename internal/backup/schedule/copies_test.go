package schedule

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/backup/series"
	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/nodeapi"
)

// remote is a series.Place in memory.
type remote struct {
	files map[string]string
	// failing names the method that fails.
	failing string
	calls   []string
}

func (r *remote) call(method string) error {
	if r.calls = append(r.calls, method); method == r.failing {
		return errors.New(method + " failed")
	}
	return nil
}

func (r *remote) List(context.Context, string) ([]string, error) {
	return slices.Collect(maps.Keys(r.files)), r.call("List")
}

func (r *remote) Put(_ context.Context, name string, content io.Reader, size int64) error {
	data, err := io.ReadAll(io.LimitReader(content, size))
	if err = errors.Join(err, r.call("Put")); err == nil {
		r.files[name] = string(data)
	}
	return err
}

func (r *remote) Remove(_ context.Context, name string) error {
	err := r.call("Remove")
	if err == nil {
		delete(r.files, name)
	}
	return err
}

func TestCopyIsFinishedAfterAnyFailure(t *testing.T) {
	for _, failing := range []string{"List", "Put", "Remove"} {
		t.Run(failing, func(t *testing.T) {
			s := scheduler(t, v1beta1.Backup{Keep: 2}, t.TempDir())
			oldest, old, newest := s.aged(3*time.Hour), s.aged(2*time.Hour), s.store(t, s.aged(time.Hour))
			place := &remote{files: map[string]string{oldest.Name(): "oldest", old.Name(): "old"}, failing: failing}
			hosttest.WantError(t, s.copyTo(t.Context(), s3Place, place), failing+" failed")
			if place.files[oldest.Name()] == "" {
				t.Error("a failed copy cost an old backup")
			}
			if counted, there := s.newestIn(s3Place) == newest, place.files[newest.Name()] != ""; counted != there {
				t.Errorf("the copy is counted: %t, and is there: %t", counted, there)
			}

			place.failing = ""
			must(t, s.copyTo(t.Context(), s3Place, place))
			if want := map[string]string{old.Name(): "old", newest.Name(): content}; !maps.Equal(place.files, want) {
				t.Errorf("got %v, want %v", place.files, want)
			}

			// Requests to a bucket cost money.
			place.calls = nil
			must(t, s.copyTo(t.Context(), s3Place, place))
			if len(place.calls) > 0 {
				t.Errorf("a place that has the backup got %v", place.calls)
			}
		})
	}
}

func TestRestartSendsNoBackupTwice(t *testing.T) {
	s := scheduler(t, v1beta1.Backup{}, t.TempDir())
	newest := s.store(t, s.aged(time.Hour))
	place := &remote{files: map[string]string{newest.Name(): content}, failing: "Put"}
	must(t, s.copyTo(t.Context(), s3Place, place))
	if got := s.newestIn(s3Place); got != newest {
		t.Errorf("the place counts as having %v", got)
	}
}

func TestPlainBackupStaysOnceEncryptionIsAskedFor(t *testing.T) {
	s := scheduler(t, forWorker, t.TempDir())
	plain := s.aged(time.Hour)
	plain.Encrypted = false
	s.store(t, plain)
	must(t, s.copyTo(t.Context(), s3Place, &remote{failing: "Put"}))
	if offer, _, ok := s.Offer("w1"); ok {
		t.Errorf("a worker is offered %v", offer)
	}
}

func TestCopyToDirectoryNeedsAMount(t *testing.T) {
	hosttest.Isolated(t, func() {
		const nas = "/var/lib/nas"
		s := scheduler(t, v1beta1.Backup{Keep: 1, Copies: v1beta1.BackupCopies{Directory: nas}}, "/var/lib/data")
		newest := s.store(t, s.aged(time.Hour))
		hosttest.WantError(t, s.copyToDirectory(t.Context()), "no such file")
		must(t, os.Mkdir(nas, 0o700))
		unmounted := func() {
			t.Helper()
			hosttest.WantError(t, s.copyToDirectory(t.Context()), "own disk")
			wantFiles(t, nas)
			if got := s.Newest()[directoryPlace]; !got.IsZero() {
				t.Errorf("a copy of %s is counted", got)
			}
		}
		unmounted()
		// The second disk is a new one, which must get the backup too.
		for range 2 {
			hosttest.Shell(t, "mount -t tmpfs -o size=1g none "+nas)
			hosttest.Touch(t, nas, s.aged(2*time.Hour).Name(), "notes.txt")
			must(t, s.copyToDirectory(t.Context()))
			wantFiles(t, nas, newest.Name(), "notes.txt")
			hosttest.Shell(t, "umount "+nas)
			unmounted()
		}
	}, "mount", "umount")
}

func TestOfferIsForTheNamedWorkers(t *testing.T) {
	s := scheduler(t, forWorker, t.TempDir())
	newest := s.store(t, s.aged(time.Hour))
	want := nodeapi.Offer{Name: newest.Name(), Size: int64(len(content)), SHA256: fmt.Sprintf("%x", sha256.Sum256([]byte(content))), Keep: v1beta1.DefaultBackupKeep}
	if offer, path, ok := s.Offer("w1"); !ok || offer != want || path != s.Last() {
		t.Errorf("got %v at %s, %t; want %v", offer, path, ok, want)
	}
	if _, _, ok := s.Offer("w2"); ok {
		t.Error("another worker gets an offer")
	}

	foreign := newest
	foreign.Controller = "c2"
	for _, tt := range []struct {
		name string
		want series.Backup
	}{{name: "notes.txt"}, {name: foreign.Name()}, {name: s.aged(-time.Hour).Name()}, {newest.Name(), newest}} {
		s.Kept("w1", tt.name)
		if got := s.newestIn(workerPlace("w1")); got != tt.want {
			t.Errorf("after %s, the worker counts as having %v", tt.name, got)
		}
	}
}

func TestCheckCopies(t *testing.T) {
	const (
		none = time.Duration(-1)
		// With hourly backups, this is the first age at which a copy has missed two.
		stale = 2*time.Hour + copyGrace

		w1      = "worker/w1"
		lags    = "the node w1 has not fetched"
		pending = "the first copy is still to be made"
		old     = "the newest backup off this controller"
	)
	type ages = map[string]time.Duration
	for _, tt := range []struct {
		name   string
		peers  bool
		uptime time.Duration
		ages   ages
		want   []string
	}{
		{"no place", false, time.Hour, ages{localPlace: 0}, []string{"spec.backup.copies"}},
		{"no place, but peers", true, time.Hour, ages{localPlace: 0}, nil},
		{"no copy yet", false, time.Hour, ages{localPlace: 0, s3Place: none}, []string{pending}},
		{"one backup missed", false, time.Hour, ages{localPlace: 0, s3Place: stale - time.Second}, nil},
		{"two backups missed", false, time.Hour, ages{localPlace: 0, s3Place: stale}, []string{old}},
		{"one good place is enough", false, time.Hour, ages{localPlace: 0, s3Place: stale, directoryPlace: 0}, nil},
		{"worker is current", false, time.Hour, ages{localPlace: time.Hour, w1: time.Hour}, nil},
		{"worker lags", false, time.Hour, ages{localPlace: time.Hour, w1: stale}, []string{lags, old}},
		{"worker lags beside a bucket", false, time.Hour, ages{localPlace: time.Hour, s3Place: time.Hour, w1: none}, []string{lags}},
		{"worker lags beside peers", true, time.Hour, ages{localPlace: time.Hour, w1: none}, []string{lags}},
		{"worker after a start", true, time.Minute, ages{localPlace: time.Hour, w1: none}, nil},
		{"worker after the first backup", true, time.Hour, ages{localPlace: time.Minute, w1: none}, nil},
		{"worker before the first backup", false, time.Hour, ages{localPlace: none, w1: none}, []string{pending}},
	} {
		t.Run(tt.name, func(t *testing.T) {
			s := scheduler(t, v1beta1.Backup{}, t.TempDir())
			s.controller = controller{peers: tt.peers}
			if _, named := tt.ages[w1]; named {
				s.config.Copies.Workers = []string{"w1"}
			}
			for place, age := range tt.ages {
				if s.newest[place] = s.aged(age); age == none {
					s.newest[place] = series.Backup{}
				}
			}
			err := s.checkCopies(began.Add(-tt.uptime), began)
			if tt.want == nil {
				must(t, err)
				return
			}
			hosttest.WantError(t, err, tt.want...)
			if strings.Count(err.Error(), "\n")+1 != len(tt.want) {
				t.Errorf("got %v, want only %q", err, tt.want)
			}
		})
	}
}
