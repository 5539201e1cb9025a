package datastore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"

	_ "modernc.org/sqlite" // The driver that kine uses.
)

// Snapshot writes the running member's whole content to a new file, with etcd's checksum at its end. It needs no quorum.
func (e Etcd) Snapshot(ctx context.Context, path string) error {
	return WithMembers(e.PKI, func(m *Members) error { return m.snapshot(ctx, path) })
}

func (m *Members) snapshot(ctx context.Context, path string) error {
	// The client would wait for ever for a member that is down.
	probe, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if _, err := m.client.Status(probe, EtcdURL); err != nil {
		return fmt.Errorf("etcd does not answer; `atoll status` says why: %w", err)
	}
	snapshot, err := m.client.SnapshotWithVersion(ctx)
	if err != nil {
		return fmt.Errorf("take a snapshot of etcd: %w", err)
	}
	defer snapshot.Snapshot.Close()
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, snapshot.Snapshot)
	return errors.Join(err, file.Close())
}

// Snapshot writes a consistent copy of the SQLite database to a new file, while kine goes on writing.
func (k Kine) Snapshot(ctx context.Context, path string) error {
	db, err := OpenSQLite(k.SQLiteFile(), "ro")
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.ExecContext(ctx, "VACUUM INTO ?", path); err != nil {
		return fmt.Errorf("copy %s: %w", k.SQLiteFile(), err)
	}
	return nil
}

// OpenSQLite opens a database that exists, in the mode ro or rw.
func OpenSQLite(path, mode string) (*sql.DB, error) {
	settings := url.Values{"mode": {mode}, "_pragma": {"busy_timeout(30000)"}}
	return sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: settings.Encode()}).String())
}
