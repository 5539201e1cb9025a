package datastore

import (
	"context"
	"os"
	"path/filepath"

	"go.etcd.io/bbolt"
	clientv3 "go.etcd.io/etcd/client/v3"

	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/supervise"
)

func recoveryMark(dir string) string { return filepath.Join(dir, "atoll-recover") }

// OrderRecovery has the next start make the member with its data in dir the only one.
func OrderRecovery(dir string) error {
	return durable.WriteFile(recoveryMark(dir), []byte("ordered\n"), 0o600)
}

// Recovery says whether one is ordered, and whether it has passed the point from which it must be finished.
func Recovery(dir string) (ordered, begun bool) {
	data, err := os.ReadFile(recoveryMark(dir))
	return err == nil, string(data) == "begun\n"
}

// EndRecovery removes the order.
func EndRecovery(dir string) error { return durable.Remove(recoveryMark(dir)) }

// Recover removes all other members. etcd remembers them, and tells one that returns that it was removed.
// This member may have lagged behind, so the revision is raised past what watchers have seen.
func (e Etcd) Recover(ctx context.Context, g *supervise.Group) error {
	if err := durable.WriteFile(recoveryMark(e.Dir), []byte("begun\n"), 0o600); err != nil {
		return err
	}
	revision, err := e.runAlone(ctx, g, []string{"--force-new-cluster"}, func(m *Members) error {
		_, err := m.client.Delete(ctx, reseatedPrefix, clientv3.WithPrefix())
		return err
	})
	if err != nil {
		return err
	}
	if err := EditDatabase(e.databaseFile(), func(tx *bbolt.Tx) error { return raiseRevision(tx, revision) }); err != nil {
		return err
	}
	return EndRecovery(e.Dir)
}
