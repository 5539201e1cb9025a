package e2e

import (
	"bytes"
	"fmt"
	"os"
	"runtime"
	"slices"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"atoll.dev/atoll/internal/airgap/airgaptest"
	"atoll.dev/atoll/internal/lab"
)

const bundleFile = dataDir + "/images/apps.tar"

// bundleSite is one node with a bundle that was made from a registry that is gone.
type bundleSite struct {
	cluster
	node host
	// These name an index by its tag and by its digest, and one that has only a later level of this architecture.
	tagged, pinned, loose string
}

func TestBundles(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	b := &bundleSite{node: s.host(t, lab.HostSpec{Name: "node"})}
	b.fetch(t, s.registry(t, registrySpec{tls: true, login: true}))
	t.Run("ReadyWithoutWaiting", b.readyWithoutWaiting)
	if t.Failed() {
		return
	}
	t.Run("RunsByTagDigestAndLoosePlatform", func(t *testing.T) {
		b.run(t, probePod("tagged", b.node, image(b.tagged)), probePod("pinned", b.node, image(b.pinned)), probePod("loose", b.node, image(b.loose)))
	})
	t.Run("RestartReadsAlmostNothing", b.restartReadsAlmostNothing)
	t.Run("DamagedMetadata", b.damagedMetadata)
	t.Run("PinnedWhileTheBundleIsThere", b.pinnedWhileTheBundleIsThere)
}

func (b *bundleSite) fetch(t *testing.T, r *registry) {
	native, foreign := "linux/"+runtime.GOARCH, "linux/riscv64"
	later := map[string]string{"amd64": "linux/amd64/v2", "arm64": "linux/arm64/v8.2"}[runtime.GOARCH]
	probe := registryImage(t, "probe.tar")
	index := func(label, platform string) v1.ImageIndex {
		return airgaptest.Index(t, airgaptest.Image(t, label, foreign), airgaptest.For(t, probe, platform), airgaptest.Image(t, label, "linux/s390x"))
	}
	b.tagged, b.loose = r.put(t, index("tagged", native), "shop/tagged:1"), r.put(t, index("loose", later), "shop/loose:1")
	digest, err := index("pinned", native).Digest()
	must(t, err)
	b.pinned = r.put(t, index("pinned", native), "shop/pinned:1") + "@" + digest.String()

	args := []string{"airgap", "bundle-artifacts", "--platform", native + "," + foreign, b.tagged, b.pinned, b.loose}
	r.trust(t, b.node)
	b.node.refuses(t, append(args, "-o", "/tmp/a.tar"), "unknown authority", "--ca-file")
	args = append(args, "--ca-file", registryCAFile)
	b.node.refuses(t, append(args, "-o", "/tmp/a.tar"), "Unauthorized", "--registries-config")
	args = append(args, "--registries-config", registryAuthFile)
	b.node.atoll(t, append(args, "-o", "/tmp/a.tar")...)
	equal(t, "the sameness of two bundles", b.node.atoll(t, args...) == b.node.read(t, "/tmp/a.tar"), true)
	r.stop(t)
	must(t, containing(b.node.atoll(t, "airgap", "verify", "/tmp/a.tar"), b.tagged, later, foreign, "is whole"))
	b.node.write(t, bundleFile, b.node.read(t, "/tmp/a.tar"))
}

// resize pads the bundle with a hole, which takes no room but must be read like the rest.
func (b *bundleSite) resize(t *testing.T, size int64) {
	must(t, os.Truncate(b.node.Path(bundleFile), size))
}

// held asks the runtime as the kubelet's garbage collection does. The image is nil if it is missing.
func (b *bundleSite) held(t *testing.T, name string) (*cri.Image, error) {
	status, err := cri.NewImageServiceClient(runtimeConnection(t, b.node)).ImageStatus(t.Context(), &cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: name}})
	return status.GetImage(), err
}

func (b *bundleSite) awaitPinned(t *testing.T, name string, want bool) {
	t.Helper()
	eventually(t, func() error {
		held, err := b.held(t, name)
		return unless(held != nil && held.Pinned == want, "the runtime has %v for %s (%v)", held, name, err)
	})
}

func (b *bundleSite) readyWithoutWaiting(t *testing.T) {
	b.resize(t, 8<<40)
	b.node.start(t, withPods("controller", "--single")...)
	eventually(t, func() error {
		nodes, _ := b.node.try(t, "kubectl", "get", "nodes")
		return containing(nodes, " Ready ")
	})
	must(t, containing(b.node.log(t), "importing an image archive"))
	if held, err := b.held(t, b.tagged); held != nil || err != nil {
		t.Fatalf("the import is over already: %v, %v", held, err)
	}
	// Nor does the daemon's end wait for it.
	b.node.stop(t)
	b.resize(t, 1<<30)
	b.cluster = found(t, b.node, b.node.DaemonArgs()...)
}

func (b *bundleSite) bytesRead(t *testing.T) (n int64) {
	processes, err := b.node.Processes()
	must(t, err)
	daemon := processes[slices.IndexFunc(processes, func(p lab.Process) bool { return len(p.Args) > 1 && p.Args[1] == "controller" })]
	counters, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", daemon.PID))
	must(t, err)
	_, err = fmt.Sscanf(string(counters), "rchar: %d", &n)
	must(t, err)
	return n
}

func (b *bundleSite) restartReadsAlmostNothing(t *testing.T) {
	importing := b.bytesRead(t)
	b.node.restart(t)
	b.cluster = connect(t, b.node)
	again := b.bytesRead(t)
	t.Logf("with a bundle of 1024 MiB, the daemon read %d MiB at the first start and %d MiB at the next", importing>>20, again>>20)
	if importing < 1<<30 || again > 64<<20 {
		t.Error("want all of the bundle at first, and then almost none")
	}
}

func (b *bundleSite) damagedMetadata(t *testing.T) {
	const database = dataDir + "/containerd/io.containerd.metadata.v1.bolt/meta.db"
	b.node.stop(t)
	whole, headers := b.node.read(t, database), 2*os.Getpagesize()
	b.node.write(t, database, whole[:headers]+string(bytes.Repeat([]byte{0xa5}, len(whole)-headers)))
	before := workload(t, b.node)
	b.node.start(t, b.node.DaemonArgs()...)
	b.node.awaitStatus(t, "meta.db is damaged", "reboot this host")
	sameWorkload(t, before, b.node)

	must(t, b.node.Stop())
	must(t, b.node.Start(t.Context()))
	b.cluster = connect(t, b.node)
	b.run(t, probePod("rebuilt", b.node, image(b.pinned)))
	b.awaitAnswer(t, "loose", "hostname", nil)
}

func (b *bundleSite) pinnedWhileTheBundleIsThere(t *testing.T) {
	b.awaitPinned(t, b.loose, true)
	// As the kubelet does under disk pressure, and a person with crictl.
	_, err := cri.NewImageServiceClient(runtimeConnection(t, b.node)).RemoveImage(t.Context(), &cri.RemoveImageRequest{Image: &cri.ImageSpec{Image: b.loose}})
	must(t, err)
	// Any change in the directory spares the wait for the next look.
	b.node.write(t, dataDir+"/images/.nudge", "")
	b.awaitPinned(t, b.loose, true)

	must(t, os.Remove(b.node.Path(bundleFile)))
	b.awaitPinned(t, b.loose, false)
	b.awaitPinned(t, b.pinned, false)
}
