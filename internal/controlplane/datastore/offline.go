package datastore

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"go.etcd.io/bbolt"

	"atoll.dev/atoll/internal/supervise"
)

// RaisedRevision lies beyond any revision that a watcher can have seen since a datastore was at saved, which makes each
// of them list again. It follows the clock, so that this holds for a later restore of any other backup too.
func RaisedRevision(saved uint64, savedAt, now time.Time) uint64 {
	const perMillisecond, withoutClock = 10, 1_000_000_000
	if byClock := perMillisecond * uint64(max(0, now.UnixMilli())); byClock > saved && now.After(savedAt) {
		return byClock
	}
	return saved + withoutClock
}

// runAlone runs the member for as long as work takes, with no API server, and returns the revision that it ended at.
func (e Etcd) runAlone(ctx context.Context, g *supervise.Group, flags []string, work func(*Members) error) (revision int64, err error) {
	alone := g.Sub()
	defer alone.Stop()
	// With a snapshot in its log, etcd gives a later member the database as it is edited afterwards, and not the log to replay.
	e.Config.RawArgs = slices.Concat(e.Config.RawArgs, flags, []string{"--snapshot-count=1"})
	process, members, err := e.Start(alone)
	if err != nil {
		return 0, err
	}
	if err := process.Trial(ctx); err != nil {
		return 0, fmt.Errorf("etcd does not start: %w", err)
	}
	if err := work(members); err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	// These entries bring that snapshot about, and with it all before them is in the database.
	for range 4 {
		response, err := members.client.Delete(ctx, turnKey)
		if err != nil {
			return 0, err
		}
		revision = response.Header.Revision
	}
	return revision, nil
}

// EditDatabase changes a stopped member's database in one transaction.
func EditDatabase(file string, edit func(*bbolt.Tx) error) error {
	db, err := bbolt.Open(file, 0o600, &bbolt.Options{NoFreelistSync: true, FreelistType: bbolt.FreelistMapType, Timeout: requestTimeout})
	if err != nil {
		return err
	}
	return errors.Join(db.Update(edit), db.Close())
}

func (e Etcd) databaseFile() string { return filepath.Join(e.memberDir(), "snap", "db") }

// revisionKey is how etcd spells a revision in its database.
func revisionKey(revision uint64) []byte {
	return binary.BigEndian.AppendUint64(append(binary.BigEndian.AppendUint64(nil, revision), '_'), 0)
}

// raiseRevision asks for a compaction beyond the last revision, which etcd's next start takes for its present one.
func raiseRevision(tx *bbolt.Tx, last int64) error {
	meta := tx.Bucket([]byte("meta"))
	if meta == nil {
		return errors.New("the file is no database of etcd")
	}
	return meta.Put([]byte("scheduledCompactRev"), revisionKey(RaisedRevision(uint64(last), time.Time{}, time.Now())))
}
