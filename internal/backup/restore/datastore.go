package restore

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/backup"
	"atoll.dev/atoll/internal/controlplane/datastore"
	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/profile"
)

// The keys under these prefixes lead to the former controllers, and must be gone before the API first answers.
const (
	// The kubernetes Service leads to all of these, and they are out of the API's reach.
	apiServerAddresses = "/registry/masterleases/"
	// A repointed worker believes the first profile that it gets. Only the label tells one from a user's ConfigMap.
	workerProfiles = "/registry/configmaps/kube-system/" + profile.ConfigMapPrefix
)

func leadsToFormerControllers(key, value []byte) bool {
	return bytes.HasPrefix(key, []byte(apiServerAddresses)) || bytes.HasPrefix(key, []byte(workerProfiles)) && bytes.Contains(value, []byte(profile.Label))
}

func (o Options) buildDatastore(ctx context.Context, s backup.Summary) error {
	raise := func(saved uint64) uint64 { return datastore.RaisedRevision(saved, s.Created, time.Now()) }
	switch {
	case !s.HasDatastore:
		o.Warn(fmt.Sprintf("the cluster's objects are not in this backup; the controller needs its database (%s) as well", s.StorageKind()))
		return nil
	case s.Storage == v1beta1.StorageEtcd:
		return o.buildEtcd(raise)
	}
	if err := renewSQLite(ctx, datastore.RestoredSQLite(o.Paths.DB()), raise); err != nil {
		return fmt.Errorf("%s is no usable database of kine: %w", backup.SQLiteEntry, err)
	}
	return nil
}

func (o Options) etcdSnapshot() string { return filepath.Join(o.Paths.Etcd(), backup.EtcdEntry) }

func (o Options) buildEtcd(raise func(uint64) uint64) error {
	saved, err := etcdRevision(o.etcdSnapshot())
	if err != nil {
		return fmt.Errorf("restore etcd: %w", err)
	}
	// etcd wants an empty directory, and its own may be a disk with a lost+found.
	dir, built := o.Paths.Etcd(), filepath.Join(o.Paths.Etcd(), "restoring")
	if err := o.Etcd(o.etcdSnapshot(), built, raise(saved)-saved); err != nil {
		return fmt.Errorf("restore etcd: %w", err)
	}
	if err := dropEtcdKeys(filepath.Join(built, "member", "snap", "db"), leadsToFormerControllers); err != nil {
		return fmt.Errorf("restore etcd: %w", err)
	}
	if err := filepath.WalkDir(built, func(path string, _ fs.DirEntry, err error) error {
		return errors.Join(err, durable.SyncDir(path))
	}); err != nil {
		return err
	}
	if err := os.Rename(filepath.Join(built, "member"), filepath.Join(dir, "member")); err != nil {
		return err
	}
	return errors.Join(os.Remove(built), os.Remove(o.etcdSnapshot()), durable.SyncDir(dir))
}

// etcdRevision returns the last revision in a snapshot. Each entry's key starts with its own.
func etcdRevision(file string) (revision uint64, err error) {
	db, err := bbolt.Open(file, 0o400, &bbolt.Options{ReadOnly: true})
	if err != nil {
		return 0, err
	}
	err = db.View(func(tx *bbolt.Tx) error {
		if revisions := tx.Bucket([]byte("key")); revisions != nil {
			if last, _ := revisions.Cursor().Last(); len(last) >= 8 {
				revision = binary.BigEndian.Uint64(last)
			}
		}
		return nil
	})
	return revision, errors.Join(err, db.Close())
}

// dropEtcdKeys removes the revisions that unwanted picks from a stopped member's database.
func dropEtcdKeys(file string, unwanted func(key, value []byte) bool) error {
	return datastore.EditDatabase(file, func(tx *bbolt.Tx) error {
		revisions := tx.Bucket([]byte("key"))
		if revisions == nil {
			return errors.New("the snapshot holds no keys")
		}
		var doomed [][]byte
		problems := []error{revisions.ForEach(func(revision, value []byte) error {
			var entry mvccpb.KeyValue
			err := proto.Unmarshal(value, &entry)
			if unwanted(entry.Key, entry.Value) {
				doomed = append(doomed, bytes.Clone(revision))
			}
			return err
		})}
		for _, revision := range doomed {
			problems = append(problems, revisions.Delete(revision))
		}
		return errors.Join(problems...)
	})
}

// renewSQLite does for kine what etcd's restore does: it raises the revision and compacts all before it.
// A row's id is its revision, and the row compact_rev_key holds the compacted one.
func renewSQLite(ctx context.Context, file string, raise func(uint64) uint64) error {
	db, err := datastore.OpenSQLite(file, "rw")
	if err != nil {
		return err
	}
	defer db.Close()
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	var revision uint64
	if err := tx.QueryRowContext(ctx, `SELECT MAX(id) FROM kine`).Scan(&revision); err != nil {
		return err
	}
	revision = raise(revision)
	// kine compacts only what lies after the compacted revision, so the history before it must go here.
	_, compactErr := tx.ExecContext(ctx, `DELETE FROM kine WHERE deleted != 0 OR instr(name, ?) = 1 OR instr(name, ?) = 1 AND instr(value, ?) > 0
		OR id NOT IN (SELECT MAX(id) FROM kine GROUP BY name)`, apiServerAddresses, workerProfiles, []byte(profile.Label))
	_, markErr := tx.ExecContext(ctx, `UPDATE kine SET prev_revision = ? WHERE name = 'compact_rev_key'`, revision)
	// A row as kine itself writes for a revision that nothing happened at.
	_, raiseErr := tx.ExecContext(ctx, `INSERT INTO kine (id, name, created, deleted, create_revision, prev_revision, lease) VALUES (?, ?, 0, 1, 0, 0, 0)`,
		revision, fmt.Sprintf("gap-%d", revision))
	if err := errors.Join(compactErr, markErr, raiseErr); err != nil {
		return err
	}
	return tx.Commit()
}
