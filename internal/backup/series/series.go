// Package series names scheduled backups, and says which have had their time.
package series

import (
	"context"
	"fmt"
	"io"
	"regexp"
	"slices"
	"time"

	"atoll.dev/atoll/internal/backup"
)

const stampLayout = "20060102T150405Z"

var pattern = regexp.MustCompile(`^atoll_([0-9a-f]{8})_([a-z0-9.-]{1,190})_(\d{8}T\d{6}Z)\.tar\.gz(\.age)?$`)

// Series is the backups of one controller of one cluster. Nothing outside its own is ever deleted for it.
type Series struct{ Cluster, Controller string }

// Of returns the series of a controller. The cluster's ID is a UUID.
func Of(clusterID, controller string) Series {
	return Series{Cluster: fmt.Sprintf("%.8s", clusterID), Controller: fmt.Sprintf("%.190s", controller)}
}

// Prefix starts the name of each of its backups.
func (s Series) Prefix() string { return "atoll_" + s.Cluster + "_" + s.Controller + "_" }

// Backup is one file of a series. The zero value is none.
type Backup struct {
	Series
	Time      time.Time
	Encrypted bool
}

// Name is the file's.
func (b Backup) Name() string {
	name := b.Prefix() + b.Time.UTC().Format(stampLayout) + ".tar.gz"
	if b.Encrypted {
		name += backup.EncryptedSuffix
	}
	return name
}

// Parse reads a name. It fails for any other file.
func Parse(name string) (Backup, bool) {
	parts := pattern.FindStringSubmatch(name)
	if parts == nil {
		return Backup{}, false
	}
	taken, err := time.Parse(stampLayout, parts[3])
	return Backup{Series{parts[1], parts[2]}, taken, parts[4] != ""}, err == nil
}

// split returns the series' backups up to a time and those after it, each newest first.
func (s Series) split(names []string, at time.Time) (past, future []Backup) {
	for _, name := range names {
		switch b, ok := Parse(name); {
		case !ok || b.Series != s:
		case b.Time.After(at):
			future = append(future, b)
		default:
			past = append(past, b)
		}
	}
	for _, list := range [][]Backup{past, future} {
		slices.SortFunc(list, func(a, b Backup) int { return b.Time.Compare(a.Time) })
	}
	return past, future
}

// Newest returns the last one up to now. A later one was taken by a clock that was ahead, or this one is behind.
func (s Series) Newest(names []string, now time.Time) Backup {
	past, _ := s.split(names, now)
	return append(past, Backup{})[0]
}

// Surplus returns the names to delete once b is stored. The backups from after its time are
// counted apart, so that a wrong clock costs neither the good ones nor those that it took.
func (b Backup) Surplus(names []string, keep int) (surplus []string) {
	past, future := b.split(names, b.Time)
	for _, old := range slices.Concat(past[min(max(keep, 1), len(past)):], future[min(max(keep, 1), len(future)):]) {
		if old.Name() != b.Name() {
			surplus = append(surplus, old.Name())
		}
	}
	return surplus
}

// Place holds backups.
type Place interface {
	// List may leave out names that lack the prefix.
	List(ctx context.Context, prefix string) ([]string, error)
	// Put stores all of content, or nothing.
	Put(ctx context.Context, name string, content io.Reader, size int64) error
	Remove(ctx context.Context, name string) error
}

// Prune deletes the surplus in a place, but only if b is there.
func (b Backup) Prune(ctx context.Context, place Place, keep int) error {
	names, err := place.List(ctx, b.Prefix())
	if err != nil {
		return err
	}
	if !slices.Contains(names, b.Name()) {
		return fmt.Errorf("%s was stored, but is not there", b.Name())
	}
	for _, name := range b.Surplus(names, keep) {
		if err := place.Remove(ctx, name); err != nil {
			return fmt.Errorf("delete the old backup %s: %w", name, err)
		}
	}
	return nil
}
