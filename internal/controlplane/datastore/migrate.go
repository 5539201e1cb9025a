package datastore

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/proto"

	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/supervise"
)

// The order lies in atoll's directory for SQLite, and holds the database's path.
func migrationMark(dbDir string) string { return filepath.Join(dbDir, "atoll-to-etcd") }

// KeptSuffix ends the name of an SQLite database whose objects have moved to etcd.
const KeptSuffix = ".before-etcd"

// OrderMigration lets the next start with etcd for a datastore take the objects from this SQLite database.
func (k Kine) OrderMigration() error {
	if err := errors.Join(k.CheckData(), durable.MkdirAll(k.Dir, 0o700)); err != nil {
		return err
	}
	return durable.WriteFile(migrationMark(k.Dir), []byte(k.SQLiteFile()), 0o600)
}

// Migration returns the database that is to move, if one is.
func Migration(dbDir string) (file string, ordered bool) {
	data, _ := os.ReadFile(migrationMark(dbDir))
	return string(data), len(data) > 0
}

// EndMigration removes the order.
func EndMigration(dbDir string) error { return durable.Remove(migrationMark(dbDir)) }

// Import fills a new member with the objects in an SQLite database, each with the revision it has.
// Renaming the database commits that: until then the cluster can go on with SQLite, and afterwards Import does nothing.
func (e Etcd) Import(ctx context.Context, g *supervise.Group, file string) error {
	if _, err := os.Stat(file); errors.Is(err, fs.ErrNotExist) {
		if _, err := os.Stat(file + KeptSuffix); err == nil {
			return e.CheckData()
		}
	}
	if err := checkNotEmpty(file); err != nil {
		return err
	}
	for _, dir := range e.dataDirs() {
		if _, err := os.Lstat(dir); err == nil {
			if err := setAside(ctx, dir, ".unfinished"); err != nil {
				return err
			}
		}
	}
	count, err := e.copyObjects(ctx, g, file)
	if err != nil {
		return fmt.Errorf("move the objects from %s to etcd: %w\nthe database is as it was, so the cluster can go on with it", file, err)
	}
	g.Log.Info("moved the objects from SQLite to etcd", "objects", count, "kept", file+KeptSuffix)
	return rename(file, file+KeptSuffix)
}

// liveRows picks each object's last revision, unless that deleted it. kine's own rows have names without a slash.
const liveRows = ` FROM kine WHERE id IN (SELECT MAX(id) FROM kine GROUP BY name) AND deleted = 0 AND name LIKE '/%'`

func (e Etcd) copyObjects(ctx context.Context, g *supervise.Group, file string) (count int64, err error) {
	db, err := OpenSQLite(file, "rw")
	if err != nil {
		return 0, err
	}
	defer db.Close()
	// The file that is kept must be whole without its log.
	if _, err := db.ExecContext(ctx, `PRAGMA wal_checkpoint(TRUNCATE)`); err != nil {
		return 0, err
	}
	var last int64
	if err := db.QueryRowContext(ctx, `SELECT (SELECT MAX(id) FROM kine), COUNT(*)`+liveRows).Scan(&last, &count); err != nil {
		return 0, err
	}
	// kine's lease is the lifetime in seconds, which serves as the ID of etcd's too.
	if _, err := e.runAlone(ctx, g, nil, func(m *Members) error { return m.grantLeases(ctx, db) }); err != nil {
		return 0, err
	}
	if err := EditDatabase(e.databaseFile(), func(tx *bbolt.Tx) error {
		return errors.Join(copyRows(ctx, db, tx.Bucket([]byte("key"))), raiseRevision(tx, last))
	}); err != nil {
		return 0, err
	}
	_, err = e.runAlone(ctx, g, nil, func(m *Members) error { return m.checkImport(ctx, db) })
	return count, err
}

func (m *Members) grantLeases(ctx context.Context, db *sql.DB) error {
	return eachObject(ctx, db, ` AND lease != 0 GROUP BY lease`, func(object *mvccpb.KeyValue) error {
		_, err := etcdserverpb.NewLeaseClient(m.client.ActiveConnection()).LeaseGrant(ctx, &etcdserverpb.LeaseGrantRequest{ID: object.Lease, TTL: object.Lease})
		return err
	})
}

func copyRows(ctx context.Context, db *sql.DB, revisions *bbolt.Bucket) error {
	return eachObject(ctx, db, ` ORDER BY id`, func(object *mvccpb.KeyValue) error {
		value, err := proto.Marshal(object)
		if err != nil {
			return err
		}
		return revisions.Put(revisionKey(uint64(object.ModRevision)), value)
	})
}

// checkImport reads every object back from the running member. One with a lease may have run out meanwhile.
func (m *Members) checkImport(ctx context.Context, db *sql.DB) error {
	return eachObject(ctx, db, ` AND lease = 0`, func(object *mvccpb.KeyValue) error {
		found, err := m.client.Get(ctx, string(object.Key), clientv3.WithSerializable())
		if err == nil && (len(found.Kvs) != 1 || !proto.Equal(found.Kvs[0], object)) {
			return fmt.Errorf("etcd does not hold %s as it was", object.Key)
		}
		return err
	})
}

func eachObject(ctx context.Context, db *sql.DB, clause string, visit func(*mvccpb.KeyValue) error) error {
	rows, err := db.QueryContext(ctx, `SELECT id, name, COALESCE(create_revision, 0), lease, value`+liveRows+clause)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		object := &mvccpb.KeyValue{Version: 1}
		if err := rows.Scan(&object.ModRevision, &object.Key, &object.CreateRevision, &object.Lease, &object.Value); err != nil {
			return err
		}
		// The row that creates an object has none.
		object.CreateRevision = cmp.Or(object.CreateRevision, object.ModRevision)
		if err := visit(object); err != nil {
			return err
		}
	}
	return rows.Err()
}
