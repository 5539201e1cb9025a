package images

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"

	"atoll.dev/atoll/internal/host/hosttest"
)

const metadataFile, indexFile, layerDir = "io.containerd.metadata.v1.bolt/meta.db", "io.containerd.snapshotter.v1.overlayfs/metadata.db", "io.containerd.snapshotter.v1.overlayfs/snapshots/1"

// newStore returns a root with one layer, and databases with nested buckets of many pages.
func newStore(t *testing.T) string {
	root := t.TempDir()
	hosttest.Write(t, filepath.Join(root, layerDir, "file"), "content")
	for _, file := range []string{metadataFile, indexFile} {
		hosttest.Write(t, filepath.Join(root, file), "")
		db, err := bolt.Open(filepath.Join(root, file), 0o600, &bolt.Options{NoFreelistSync: true, NoSync: true})
		hosttest.Must(t, err)
		hosttest.Must(t, db.Update(func(tx *bolt.Tx) error {
			bucket, err := tx.CreateBucket([]byte("v1"))
			if err == nil {
				bucket, err = bucket.CreateBucket([]byte("k8s.io"))
			}
			for i := 0; err == nil && i < 2000; i++ {
				err = bucket.Put(fmt.Append(nil, i), bytes.Repeat([]byte("v"), i%50))
			}
			return err
		}))
		hosttest.Must(t, db.Close())
	}
	return root
}

func repair(t *testing.T, root, state string) (rebuilt bool, err error) {
	err = RepairStore(t.Context(), slog.New(slog.DiscardHandler), root, state)
	_, gone := os.Stat(filepath.Join(root, layerDir))
	return gone != nil, err
}

func TestADamagedStoreIsRebuilt(t *testing.T) {
	page := os.Getpagesize()
	for name, spoil := range map[string]func([]byte) []byte{
		"missing":      func([]byte) []byte { return nil },
		"empty":        func([]byte) []byte { return []byte{} },
		"zeroed":       func(whole []byte) []byte { return make([]byte, len(whole)) },
		"a few bytes":  func(whole []byte) []byte { return whole[:100] },
		"truncated":    func(whole []byte) []byte { return whole[:5*page] },
		"one bad page": func(whole []byte) []byte { clear(whole[6*page : 7*page]); return whole },
	} {
		for _, file := range []string{metadataFile, indexFile} {
			root, state := newStore(t), t.TempDir()
			path := filepath.Join(root, file)
			whole, err := os.ReadFile(path)
			hosttest.Must(t, errors.Join(err, os.Remove(path)))
			if spoiled := spoil(whole); spoiled != nil {
				hosttest.Write(t, path, string(spoiled))
			}
			hosttest.Write(t, state+"/io.containerd.runtime.v2.task/k8s.io/web/config.json", "")
			if rebuilt, err := repair(t, root, state); rebuilt || !strings.Contains(fmt.Sprint(err), "reboot this host") {
				t.Errorf("%s is %s under a running pod: rebuilt %t, %v", file, name, rebuilt, err)
			}
			rebuilt, err := repair(t, root, t.TempDir())
			if left, _ := filepath.Glob(root + "/*/*"); !rebuilt || err != nil || len(left) > 0 {
				t.Errorf("%s is %s: rebuilt %t, %v, and left %v", file, name, rebuilt, err, left)
			}
		}
	}
}

func TestASoundStoreStays(t *testing.T) {
	root := newStore(t)
	if rebuilt, err := repair(t, root, t.TempDir()); rebuilt || err != nil {
		t.Errorf("rebuilt %t, %v", rebuilt, err)
	}
	inUse, err := bolt.Open(filepath.Join(root, metadataFile), 0o600, nil)
	hosttest.Must(t, err)
	defer inUse.Close()
	if rebuilt, err := repair(t, root, t.TempDir()); rebuilt || err != nil {
		t.Errorf("while it is locked: rebuilt %t, %v", rebuilt, err)
	}
}
