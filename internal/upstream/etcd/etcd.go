// Package etcd is etcd.
package etcd

import (
	"crypto/rand"
	"os"
	"runtime"

	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.etcd.io/etcd/server/v3/etcdmain"
	"go.uber.org/zap"
)

// Run runs a member. It exits by itself on failure.
func Run(args []string) int {
	// etcd refuses to start on an architecture that its makers do not test, unless this names it.
	if runtime.GOARCH == "arm" || runtime.GOARCH == "riscv64" {
		_ = os.Setenv("ETCD_UNSUPPORTED_ARCH", runtime.GOARCH)
	}
	etcdmain.Main(append([]string{"etcd"}, args...))
	return 0
}

// Restore makes the data directory of a one-member etcd from a snapshot, with
// its revision raised and marked as compacted. The member's name and address stand
// in for those that it takes at its first start.
func Restore(file, dataDir string, revisionBump uint64) error {
	const name, peerURL = "restored", "https://127.0.0.1:2380"
	return snapshot.NewV3(zap.NewNop()).Restore(snapshot.RestoreConfig{
		SnapshotPath: file, OutputDataDir: dataDir,
		Name: name, PeerURLs: []string{peerURL}, InitialCluster: name + "=" + peerURL,
		// It gives etcd's cluster a new ID, so that a former member is refused.
		InitialClusterToken: rand.Text(),
		RevisionBump:        revisionBump, MarkCompacted: true,
	})
}
