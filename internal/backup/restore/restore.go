// Package restore makes a host's data directory that of a controller of a backup's cluster.
package restore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"atoll.dev/atoll/internal/backup"
	"atoll.dev/atoll/internal/controlplane"
	"atoll.dev/atoll/internal/controlplane/keys"
	"atoll.dev/atoll/internal/host/account"
	"atoll.dev/atoll/internal/host/datadir"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/host/wipe"
)

// Options say where a backup goes.
type Options struct {
	Paths      layout.Paths
	Identities backup.Identities
	// Etcd makes the data directory of a one-member etcd from a snapshot.
	Etcd func(snapshot, dataDir string, revisionBump uint64) error
	// Accepted is called when the backup and the host have passed every check, before the first change.
	Accepted func(backup.Summary) error
	// Warn is told of what is not restored.
	Warn func(message string)
}

// Run restores the archive in r. It may be killed at any point: no daemon starts until another run has finished.
func Run(ctx context.Context, o Options, r io.Reader) (backup.Summary, error) {
	lock, err := datadir.Hold(o.Paths)
	if err != nil {
		return backup.Summary{}, err
	}
	defer lock.Release()
	source, err := verify(o, r)
	if err != nil {
		return backup.Summary{}, err
	}
	defer source.close()
	s := source.summary
	if !datadir.HalfRestored(o.Paths) && controlplane.JustRestored(o.Paths, s) {
		return s, o.Accepted(s)
	}
	if err := o.checkVacant(s); err != nil {
		return s, err
	}
	if err := o.Accepted(s); err != nil {
		return s, err
	}
	if err := lock.BeginRestore(o.Paths, func() error { return o.checkVacant(s) }); err != nil {
		return s, err
	}
	if err := o.fill(ctx, source); errors.Is(err, syscall.ENOSPC) {
		return s, fmt.Errorf("%w\nthe restore is unfinished; make room, and run it again", err)
	} else if err != nil {
		return s, fmt.Errorf("%w\nthe restore is unfinished; run it again, or give it up with `atoll reset`", err)
	}
	return s, lock.EndRestore(o.Paths)
}

// checkVacant refuses a data directory in which a restore would destroy something.
func (o Options) checkVacant(s backup.Summary) error {
	p := o.Paths
	if _, err := datadir.Inspect(p); err != nil || datadir.HalfRestored(p) {
		return err
	}
	found, err := datadir.FindState(p, p.Bin(), p.AddressFile(), p.Scratch())
	if err != nil {
		return err
	}
	if found != "" {
		return fmt.Errorf("%s already holds a cluster (it has %s), and is left as it is; run `atoll reset` first, or choose another --data-dir", p.Data, found)
	}
	// Users may place an authority before the first start.
	placed, _ := filepath.Glob(filepath.Join(p.PKI(), "*.key"))
	ca, _ := os.ReadFile(keys.Dir(p.PKI()).CA().Cert)
	if (len(placed) > 0 || len(ca) > 0) && !bytes.Equal(bytes.TrimSpace(ca), bytes.TrimSpace(s.CACert)) {
		return fmt.Errorf("%s holds other keys than the backup's; move them away", p.PKI())
	}
	return nil
}

func (o Options) fill(ctx context.Context, source *source) error {
	p, s := o.Paths, source.summary
	// What an earlier run left may be of another backup. Each of these may be a link to a disk of its own.
	for _, dir := range []string{p.PKI(), p.Etcd(), p.DB()} {
		dir = datadir.Resolve(dir)
		if err := wipe.Disk(ctx, dir, "lost+found"); err != nil {
			return err
		}
		// The controller hands a directory's content to its user only if the directory is not that user's yet.
		if err := (account.Account{}).Own(dir); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	pki := keys.Dir(p.PKI())
	if err := pki.Prepare(); err != nil {
		return err
	}
	files := &unpacker{Options: o, summary: s}
	if err := source.walk(files.unpack); err != nil {
		return err
	}
	if s.Format == 0 {
		if err := pki.DeriveEncryption(); err != nil {
			return err
		}
	}
	if err := o.buildDatastore(ctx, s); err != nil {
		return err
	}
	return controlplane.RecordRestore(p, s)
}
