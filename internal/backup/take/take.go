// Package take makes a backup of the controller that runs on this host.
package take

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/addons/charts"
	"atoll.dev/atoll/internal/backup"
	"atoll.dev/atoll/internal/controlplane"
	"atoll.dev/atoll/internal/controlplane/datastore"
	"atoll.dev/atoll/internal/controlplane/keys"
	"atoll.dev/atoll/internal/host/bounded"
	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/host/wipe"
	"atoll.dev/atoll/internal/status"
)

// Options say what goes into a backup, and who may read it.
type Options struct {
	Paths      layout.Paths
	NoImages   bool
	Recipients []backup.Recipient
	// Warn is told of what the backup leaves out.
	Warn func(message string)
}

// ToDir puts one new file into dir, whole or not at all, and returns its path.
func ToDir(ctx context.Context, o Options, dir string) (string, error) {
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return "", fmt.Errorf("--save-path: %s is no directory; make it first, or give - for standard output", dir)
	}
	source, err := o.find(ctx)
	if err != nil {
		return "", err
	}
	suffix := ""
	if len(o.Recipients) > 0 {
		suffix = backup.EncryptedSuffix
	}
	// Names count seconds, and no backup may replace another.
	path := ""
	for stamp := source.created; ; stamp = stamp.Add(time.Second) {
		path = filepath.Join(dir, backup.FileName(stamp)+suffix)
		if _, err := os.Lstat(path); err != nil {
			break
		}
	}
	archive, pipe := io.Pipe()
	written := make(chan struct{})
	go func() {
		defer close(written)
		pipe.CloseWithError(source.write(ctx, pipe))
	}()
	err = durable.Copy(path, archive, 0o600)
	_ = archive.Close()
	<-written
	return path, err
}

// To streams a backup. After an error, what was written is an archive that no restore accepts.
func To(ctx context.Context, o Options, w io.Writer) error {
	source, err := o.find(ctx)
	if err != nil {
		return err
	}
	return source.write(ctx, w)
}

// source is a controller that is ready for a backup.
type source struct {
	Options
	clusterID string
	created   time.Time
	storage   v1beta1.Storage
	config    []byte
}

func (o Options) find(ctx context.Context) (source, error) {
	daemon, err := status.Get(ctx, o.Paths.StatusSocket)
	switch {
	case errors.Is(err, status.ErrNotRunning):
		return source{}, fmt.Errorf("%w; a backup is taken from a running controller", err)
	case err != nil:
		return source{}, err
	case daemon.Role != status.Controller:
		return source{}, errors.New("this host is a worker; run the command on a controller")
	case daemon.K0sVars.DataDir != o.Paths.Data:
		return source{}, fmt.Errorf("the running controller has the data directory %s and not %s; leave out --data-dir", daemon.K0sVars.DataDir, o.Paths.Data)
	}
	s := source{Options: o, created: time.Now()}
	var ready bool
	if s.clusterID, ready = controlplane.ReadyForBackup(o.Paths); !ready {
		return s, errors.New("the controller is still starting; `atoll status` says what it waits for")
	}
	s.storage, s.config, err = readConfig(o.Paths, daemon)
	return s, err
}

func (s source) write(ctx context.Context, w io.Writer) error {
	sealed, err := backup.Encrypt(w, s.Recipients)
	if err != nil {
		return err
	}
	archive := backup.NewWriter(sealed, s.clusterID, s.created)
	if err := s.addDatastore(ctx, archive); err != nil {
		return err
	}
	tree := treeCopy{archive: archive, root: s.Paths.Data, warn: s.Warn}
	if s.NoImages {
		// A kit brings both again.
		tree.without = []string{backup.ImagesDir, charts.KitDir(backup.HelmDir)}
	}
	for _, dir := range backup.Dirs() {
		if err := tree.add(ctx, dir, nil); err != nil {
			return err
		}
	}
	if err := archive.Bytes(backup.ConfigEntry, s.config); err != nil {
		return err
	}
	if err := archive.Finish(); err != nil {
		return err
	}
	return sealed.Close()
}

func (s source) addDatastore(ctx context.Context, archive *backup.Writer) error {
	name, snapshot := backup.EtcdEntry, datastore.Etcd{PKI: keys.Dir(s.Paths.PKI())}.Snapshot
	switch kind := s.storage.Kind(); kind {
	case v1beta1.KindEtcd:
	case v1beta1.KindSQLite:
		name, snapshot = backup.SQLiteEntry, datastore.Kine{Config: s.storage.Kine, Dir: s.Paths.DB()}.Snapshot
	default:
		s.Warn(fmt.Sprintf("the cluster's objects are not in this backup, only its keys and config: the datastore is %s, which you must back up with its own tools", kind))
		return nil
	}
	file, err := s.spool(ctx, snapshot)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return archive.File(backup.Entry{Name: name, Mode: 0o600}, info.Size(), bounded.Until(ctx, file))
}

// spool returns a snapshot as a file without a name: tar needs its size before its content.
func (s source) spool(ctx context.Context, snapshot func(ctx context.Context, path string) error) (*os.File, error) {
	dir := s.Paths.Scratch()
	if err := durable.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	// Backups take turns here, so that each can clear away what a killed one left.
	lock, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if err := errors.Join(unix.Flock(int(lock.Fd()), unix.LOCK_EX), wipe.Disk(ctx, dir)); err != nil {
		return nil, err
	}
	path := filepath.Join(dir, "snapshot")
	defer func() { _ = os.Remove(path) }()
	if err := snapshot(ctx, path); err != nil {
		return nil, err
	}
	return os.Open(path)
}
