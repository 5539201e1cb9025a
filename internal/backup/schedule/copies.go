package schedule

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"atoll.dev/atoll/internal/backup/series"
	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/host/disk"
	"atoll.dev/atoll/internal/nodeapi"
	"atoll.dev/atoll/internal/supervise"
)

const (
	directoryPlace, s3Place = "directory", "s3"
	// A copy may lag this long behind the schedule, beyond the one backup that it may miss.
	copyGrace = 2 * time.Minute
)

func workerPlace(node string) string { return "worker/" + node }

func (s *Scheduler) startCopies(g *supervise.Group) {
	copies, covered := s.config.Copies, supervise.NewTrigger()
	follow := func(place, where string, run func(context.Context) error) {
		trigger := supervise.NewTrigger()
		s.wake = append(s.wake, trigger)
		s.setNewest(place, series.Backup{})
		g.Go(func(ctx context.Context) {
			// A place that is slow to answer must not make the node look unhealthy meanwhile.
			defer g.Health.Forget("backup-to-" + place)
			for ctx.Err() == nil {
				attempt, cancel := context.WithTimeout(ctx, workLimit)
				err := run(attempt)
				cancel()
				if covered.Pull(); err != nil && ctx.Err() == nil {
					err = health.Warning(fmt.Errorf("backups do not get safely to %s: %w", where, err))
				}
				g.Health.Report("backup-to-"+place, err)
				trigger.Await(ctx, retryAfter)
			}
		})
	}
	if copies.Directory != "" {
		follow(directoryPlace, copies.Directory, s.copyToDirectory)
	}
	if copies.S3 != nil {
		follow(s3Place, fmt.Sprintf("the bucket %s at %s", copies.S3.Bucket, copies.S3.Endpoint), func(ctx context.Context) error {
			return s.copyTo(ctx, s3Place, bucket{*copies.S3})
		})
	}
	for _, node := range copies.Workers {
		s.setNewest(workerPlace(node), series.Backup{})
	}
	started := time.Now()
	g.Loop(supervise.Loop{Name: "backup-copies", Every: 5 * time.Second, Trigger: covered, Run: func(context.Context) error {
		return health.Warning(s.checkCopies(started, time.Now()))
	}})
}

// copyToDirectory never makes the directory: if it is missing, so is the mount.
func (s *Scheduler) copyToDirectory(ctx context.Context) error {
	dir := series.Dir(s.config.Copies.Directory)
	if _, err := dir.List(ctx, ""); err != nil {
		return err
	}
	same := disk.Same(string(dir), s.paths.Data) || disk.Same(string(dir), "/")
	s.mu.Lock()
	if same != s.onSameDisk {
		// It is another directory now.
		s.onSameDisk, s.newest[directoryPlace] = same, series.Backup{}
	}
	s.mu.Unlock()
	if same {
		return errors.New("it is on this controller's own disk, so nothing is copied there; mount it")
	}
	return s.copyTo(ctx, directoryPlace, dir)
}

// copyTo makes sure that a place has the newest backup. Before the first one, it only checks that the place answers.
func (s *Scheduler) copyTo(ctx context.Context, name string, place series.Place) error {
	newest := s.newestIn(localPlace)
	if s.copied(name, newest) {
		return nil
	}
	names, err := place.List(ctx, s.series.Prefix())
	if err != nil {
		return err
	}
	s.setNewest(name, s.series.Newest(names, time.Now()))
	// One from before encryption was asked for stays here.
	if newest.Time.IsZero() || !newest.Encrypted && len(s.recipients) > 0 {
		return nil
	}
	if !slices.Contains(names, newest.Name()) {
		if err := s.send(ctx, newest, place); err != nil {
			return err
		}
		s.setNewest(name, newest)
	}
	if err := newest.Prune(ctx, place, s.config.Kept()); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.settled[name] = newest
	return nil
}

// copied reports whether a place has got b, and has been pruned since.
func (s *Scheduler) copied(place string, b series.Backup) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !b.Time.IsZero() && s.settled[place] == b && s.newest[place] == b
}

func (s *Scheduler) send(ctx context.Context, b series.Backup, place series.Place) error {
	file, err := os.Open(s.local.Path(b.Name()))
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return place.Put(ctx, b.Name(), file, info.Size())
}

// Offer is part of nodeapi.Backups.
func (s *Scheduler) Offer(node string) (offer nodeapi.Offer, path string, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.offer, s.local.Path(s.offer.Name), s.offer.Name != "" && slices.Contains(s.config.Copies.Workers, node)
}

// Kept is part of nodeapi.Backups.
func (s *Scheduler) Kept(node, name string) {
	if b, ok := series.Parse(name); ok && b.Series == s.newestIn(localPlace).Series && !b.Time.After(time.Now()) {
		s.setNewest(workerPlace(node), b)
	}
}

// checkCopies names the workers that lag, and warns while the loss of this host would be that of the cluster.
func (s *Scheduler) checkCopies(started, now time.Time) error {
	newest := s.Newest()
	current := func(place string) bool {
		return !newest[place].IsZero() && now.Before(s.next(s.next(newest[place])).Add(copyGrace))
	}
	var problems []error
	for _, node := range s.config.Copies.Workers {
		if local := newest[localPlace]; !local.IsZero() && !current(workerPlace(node)) && min(now.Sub(started), now.Sub(local)) > copyGrace {
			problems = append(problems, fmt.Errorf("the node %s has not fetched the last backups; it must run on another host, and reach this one's tunnel port", node))
		}
	}
	var offHost time.Time
	for place, taken := range newest {
		if place != localPlace && current(place) {
			return errors.Join(problems...)
		} else if place != localPlace && taken.After(offHost) {
			offHost = taken
		}
	}
	const risk = "no backup is off this controller, the cluster's only one, so losing its disk loses the cluster"
	switch {
	case s.controller.HasPeers():
	case !offHost.IsZero():
		problems = append(problems, fmt.Errorf("the newest backup off this controller, the cluster's only one, is from %s", offHost.Local().Format(time.DateTime)))
	case len(newest) > 1:
		problems = append(problems, errors.New(risk+"; the first copy is still to be made"))
	default:
		problems = append(problems, errors.New(risk+"; name a worker, a mounted directory or S3 in spec.backup.copies"))
	}
	return errors.Join(problems...)
}
