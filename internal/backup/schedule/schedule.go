// Package schedule has a controller take backups by itself, keep the last ones, and copy them off the host.
package schedule

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/robfig/cron/v3"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/backup"
	"atoll.dev/atoll/internal/backup/series"
	"atoll.dev/atoll/internal/backup/take"
	"atoll.dev/atoll/internal/controlplane/datastore"
	"atoll.dev/atoll/internal/controlplane/keys"
	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/host/disk"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/nodeapi"
	"atoll.dev/atoll/internal/supervise"
)

const (
	// A controller that has just started has more urgent work, unless its schedule says otherwise.
	settleTime = 5 * time.Minute
	retryAfter = 30 * time.Second
	// No backup or copy may take longer.
	workLimit = 2 * time.Hour

	localPlace = "local"
)

// Controller is the one whose backups are taken.
type Controller interface {
	Name() string
	ClusterID() string
	// Serves fails while its datastore may be stale or damaged. Such backups would push the good ones out.
	Serves(context.Context) error
	// HasPeers reports whether the cluster has other controllers.
	HasPeers() bool
}

// Scheduler is safe for concurrent use.
type Scheduler struct {
	config v1beta1.Backup
	paths  layout.Paths
	local  series.Dir

	// Start sets these.
	controller Controller
	series     series.Series
	times      cron.Schedule
	recipients []backup.Recipient
	log        *slog.Logger
	notBefore  time.Time
	// wake holds the trigger of each loop that follows a new backup.
	wake []supervise.Trigger

	taking sync.Mutex
	// taken has the loop look for the newest backup at once.
	taken atomic.Bool

	mu sync.Mutex
	// newest is by place, and offer describes the local one.
	newest map[string]series.Backup
	offer  nodeapi.Offer
	// onSameDisk is set while the directory for copies is no mount of its own.
	onSameDisk bool
	// settled is the backup that a place has last got, and has been pruned for.
	settled map[string]series.Backup
}

// New returns a scheduler that does nothing yet.
func New(config v1beta1.Backup, paths layout.Paths) *Scheduler {
	return &Scheduler{
		config: config, paths: paths, local: series.Dir(cmp.Or(config.Directory, paths.Backups())),
		newest: map[string]series.Backup{}, settled: map[string]series.Backup{},
	}
}

// Start takes backups until the group stops.
func (s *Scheduler) Start(g *supervise.Group, controller Controller) (err error) {
	s.controller, s.series, s.log = controller, series.Of(controller.ClusterID(), controller.Name()), g.Log.With("component", "backup")
	if s.config.Disabled {
		return nil
	}
	var timesErr, recipientsErr error
	s.times, timesErr = s.config.Times()
	s.recipients, recipientsErr = backup.ParseRecipients(s.config.EncryptTo)
	if err := errors.Join(timesErr, recipientsErr); err != nil {
		return fmt.Errorf("spec.backup: %w", err)
	}
	if s.notBefore = time.Now().Add(settleTime); s.next(time.Now()).Before(s.notBefore) {
		s.notBefore = s.next(time.Now())
	}
	s.setNewest(localPlace, series.Backup{})
	s.startCopies(g)
	var failure error
	g.Loop(supervise.Loop{Name: "backup", Every: time.Second, Run: func(ctx context.Context) error {
		if taken := s.taken.Swap(false); !taken && time.Now().Before(s.notBefore) && s.offer.Keep > 0 {
			return failure
		}
		if failure = s.takeIfDue(ctx); failure != nil {
			failure = health.Warning(fmt.Errorf("the scheduled backup has failed, and is tried again: %w", failure))
			s.notBefore = time.Now().Add(retryAfter)
		}
		return failure
	}})
	return nil
}

func (s *Scheduler) next(after time.Time) time.Time { return s.times.Next(after.Local()) }

func (s *Scheduler) takeIfDue(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, workLimit)
	defer cancel()
	last, err := s.findNewest(ctx)
	if err != nil || time.Now().Before(s.notBefore) {
		return err
	}
	if due := s.next(last.Time); s.fits(last) && time.Now().Before(due) {
		// Looking again now and then notices a clock that was set, and a backup that was deleted.
		s.notBefore = time.Now().Add(min(time.Until(due), time.Minute))
		return nil
	}
	_, takeErr := s.TakeNow(ctx)
	_, err = s.findNewest(ctx)
	return errors.Join(takeErr, err)
}

// TakeNow takes a backup like the scheduled ones, also where those are disabled, and returns its path. Start comes first.
func (s *Scheduler) TakeNow(ctx context.Context) (string, error) {
	s.taking.Lock()
	defer s.taking.Unlock()
	recipients, err := backup.ParseRecipients(s.config.EncryptTo)
	if err != nil {
		return "", fmt.Errorf("spec.backup: %w", err)
	}
	check, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if err := s.controller.Serves(check); err != nil {
		return "", errors.New("this controller's API does not work")
	}
	taken := series.Backup{Series: s.series, Time: time.Now().Truncate(time.Second), Encrypted: len(recipients) > 0}
	if err := s.take(ctx, taken, recipients); err != nil {
		return "", err
	}
	s.log.Info("took a backup", "file", s.local.Path(taken.Name()))
	s.taken.Store(true)
	return s.local.Path(taken.Name()), taken.Prune(ctx, s.local, s.config.Kept())
}

// fits reports whether a backup is encrypted as the config says, and was taken with the present authority.
func (s *Scheduler) fits(b series.Backup) bool {
	ca, err := os.Stat(keys.Dir(s.paths.PKI()).CA().Cert)
	outdated := err == nil && ca.ModTime().After(b.Time.Add(time.Second)) && ca.ModTime().Before(time.Now())
	return !b.Time.IsZero() && b.Encrypted == (len(s.recipients) > 0) && !outdated
}

func (s *Scheduler) take(ctx context.Context, b series.Backup, recipients []backup.Recipient) error {
	// The datastore is copied within the data directory first, and the archive is at most as large.
	var size int64
	for _, file := range []string{filepath.Join(s.paths.Etcd(), "member", "snap", "db"), datastore.RestoredSQLite(s.paths.DB())} {
		if info, err := os.Stat(file); err == nil {
			size += info.Size()
		}
	}
	if err := os.MkdirAll(string(s.local), 0o700); err != nil {
		return err
	}
	err := disk.CheckRoom(s.paths.Data, size)
	if disk.Same(string(s.local), s.paths.Data) {
		err = s.local.MakeRoom(ctx, b, 2*size)
	}
	if err != nil {
		return err
	}
	options := take.Options{Paths: s.paths, NoImages: true, Recipients: recipients, Warn: func(message string) { s.log.Warn(message) }}
	archive, sink := io.Pipe()
	defer archive.Close()
	go func() { _ = sink.CloseWithError(take.To(ctx, options, sink)) }()
	return s.local.Put(ctx, b.Name(), archive, size)
}

// findNewest looks into the local directory, and tells the other loops of a backup that is new to them.
func (s *Scheduler) findNewest(ctx context.Context) (series.Backup, error) {
	names, err := s.local.List(ctx, "")
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return series.Backup{}, err
	}
	newest := s.series.Newest(names, time.Now())
	if s.offer.Keep > 0 && newest == s.newestIn(localPlace) {
		return newest, nil
	}
	offer := nodeapi.Offer{Keep: s.config.Kept()}
	if newest.Encrypted && len(s.config.Copies.Workers) > 0 {
		offer.Name = newest.Name()
		if offer.SHA256, offer.Size, err = checksum(s.local.Path(offer.Name)); err != nil {
			return newest, err
		}
	}
	s.mu.Lock()
	s.newest[localPlace], s.offer = newest, offer
	s.mu.Unlock()
	for _, trigger := range s.wake {
		trigger.Pull()
	}
	return newest, nil
}

func checksum(path string) (sum string, size int64, err error) {
	file, err := os.Open(path)
	if err != nil {
		return "", 0, err
	}
	defer file.Close()
	digest := sha256.New()
	size, err = io.Copy(digest, file)
	return hex.EncodeToString(digest.Sum(nil)), size, err
}

func (s *Scheduler) newestIn(place string) series.Backup {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.newest[place]
}

func (s *Scheduler) setNewest(place string, b series.Backup) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.newest[place] = b
}

// Newest returns the time of the newest backup in each place, which is zero where there is none.
func (s *Scheduler) Newest() map[string]time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	times := map[string]time.Time{}
	for place, b := range s.newest {
		times[place] = b.Time
	}
	return times
}

// Last returns the path of the newest backup on this host, if there is one.
func (s *Scheduler) Last() string {
	if last := s.newestIn(localPlace); !last.Time.IsZero() {
		return s.local.Path(last.Name())
	}
	return ""
}
