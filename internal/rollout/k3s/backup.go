package k3s

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
	"time"

	"sigs.k8s.io/yaml"

	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/remote"
	"atoll.dev/atoll/internal/rollout"
)

// The files of a backup, which is a tar.gz. The snapshot is of no use without the token.
const (
	snapshotEntry = "k3s-snapshot"
	joinEntry     = "join.yaml"
	caEntry       = "server-ca.crt"
	configEntry   = "atoll.yaml"
)

var errNoBackup = errors.New("it is no backup of K3s; make one with `atoll cluster backup`")

const backupScript = `
program=$1 data=$2 join=$3 config=$4 dir=$2/server/atoll-backup
umask 077
trap 'rm -rf "$dir"' EXIT
rm -rf "$dir" && mkdir -p "$dir/taken" && "$program" etcd-snapshot save --data-dir "$data" --dir "$dir/taken" --name atoll >&2 &&
	mv "$dir"/taken/atoll* "$dir/k3s-snapshot" && cp "$join" "$dir/join.yaml" && cp "$data/server/tls/server-ca.crt" "$dir/" && cp "$config" "$dir/atoll.yaml" &&
	tar -czf - -C "$dir" atoll.yaml join.yaml server-ca.crt k3s-snapshot
`

func (n *node) Backup(ctx context.Context, archive io.Writer, withImages bool) (warnings []string, err error) {
	if withImages {
		warnings = []string{"a backup of K3s holds no images; keep the kit beside it"}
	}
	backup := remote.Script(backupScript, n.program, n.dataDir, joinFile, n.host.ConfigPath()).AsRoot()
	backup.Stdout = archive
	return warnings, n.conn.Run(ctx, backup)
}

// BackUpInPlace runs the executable that is in place, as the new one may not know the running server.
func (n *node) BackUpInPlace(ctx context.Context) (string, error) {
	return path.Join(n.dataDir, "server/db/snapshots"), n.run(ctx, n.host.K0sInstallPath, "etcd-snapshot", "save", "--data-dir", n.dataDir, "--name", "before-update")
}

// InspectBackup reads a whole archive, whose checksum is gzip's.
func (Driver) InspectBackup(archive io.Reader) (rollout.Backup, error) {
	sum := sha256.New()
	files, created, err := unpack(io.TeeReader(archive, sum), func(io.Reader) error { return nil })
	if err != nil {
		return rollout.Backup{}, err
	}
	spec, err := parseConfig(files[configEntry])
	return rollout.Backup{
		Digest: hex.EncodeToString(sum.Sum(nil)), ClusterID: pki.ClusterID(files[caEntry]), Created: created, Shape: shape(spec.Network, commonFlagsIn(files[configEntry])), Config: files[configEntry],
	}, err
}

// unpack returns the small files, and hands the snapshot to take.
func unpack(archive io.Reader, take func(snapshot io.Reader) error) (files map[string][]byte, created time.Time, err error) {
	plain, err := gzip.NewReader(archive)
	if err != nil {
		return nil, created, errNoBackup
	}
	files, entries := map[string][]byte{}, tar.NewReader(plain)
	for err == nil {
		var header *tar.Header
		if header, err = entries.Next(); err != nil {
			break
		}
		switch header.Name {
		case snapshotEntry:
			created, err = header.ModTime, take(entries)
		case joinEntry, caEntry, configEntry:
			files[header.Name], err = io.ReadAll(io.LimitReader(entries, 1<<20))
		}
	}
	if errors.Is(err, io.EOF) {
		_, err = io.Copy(io.Discard, plain)
	}
	if err != nil {
		return nil, created, fmt.Errorf("the backup is not whole: %w", err)
	} else if len(files) < 3 || created.IsZero() {
		return nil, created, errNoBackup
	}
	return files, created, nil
}

// Restore keeps its directory until the end, as the mark of one that was cut off.
func (n *node) Restore(ctx context.Context, archive io.Reader) ([]string, error) {
	n.dataDir = n.host.DataDir
	dir := path.Join(n.dataDir, "atoll-restore")
	files, _, err := unpack(archive, func(snapshot io.Reader) error {
		save := remote.Script(`umask 077; mkdir -p "$1" && cat >"$1/snapshot"`, dir).AsRoot()
		save.Stdin = snapshot
		return n.conn.Run(ctx, save)
	})
	var told joining
	if err != nil || yaml.Unmarshal(files[joinEntry], &told) != nil {
		return nil, errors.Join(errors.New("the backup cannot be read"), err)
	}
	// A server that has joined was told the long form, and one that founds takes only the password.
	told.ClusterInit, told.Server, told.Token = true, "", told.Token[strings.LastIndex(told.Token, ":")+1:]
	// The member takes its address from the config.
	if len(n.setup.Args) > 0 {
		err = n.put(ctx, configFile, flagsOf(n.setup.Args[1:]).file(), 0o600)
	}
	if err := errors.Join(err, n.put(ctx, joinFile, told.encode(), 0o600)); err != nil {
		return nil, err
	}
	_, err = n.script(ctx, `"$1" server --cluster-reset --cluster-reset-restore-path="$2/snapshot" >&2 && rm -r "$2" && sync`, n.program, dir)
	return nil, err
}
