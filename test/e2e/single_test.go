package e2e

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"atoll.dev/atoll/internal/lab"
)

// lone is a cluster of one host.
type lone struct {
	cluster
	host     host
	outsider host
}

func startLone(t *testing.T, args ...string) lone {
	t.Helper()
	s := newSite(t)
	l := lone{host: s.host(t, lab.HostSpec{Name: "lone"}), outsider: s.host(t, lab.HostSpec{Name: "outsider"})}
	if _, err := l.host.ReadFile("/etc"); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("the host is not empty: reading /etc gives %v", err)
	}
	l.cluster = found(t, l.host, withPods(args...)...)
	l.host.load(t, "nginx.tar", "probe.tar")
	l.host.awaitImage(t, probeImage)
	l.kubectl(t, "create", "configmap", "kept", "--from-literal=key=value")
	l.kubectl(t, "create", "secret", "generic", "kept", "--from-literal=key=value")
	return l
}

// checkObjects waits until the node is back, and looks for what startLone stored.
func (l *lone) checkObjects(t *testing.T) {
	t.Helper()
	l.cluster = connect(t, l.host)
	equal(t, "the kept values", l.kubectl(t, "get", "configmap/kept", "secret/kept", "-o", "jsonpath={.items[*].data.key}"), "value dmFsdWU=")
}

func TestSingle(t *testing.T) {
	t.Parallel()
	l := startLone(t, "controller", "--single")
	l.deployWeb(t)
	l.run(t, probePod("one", l.host))

	t.Run("ServesAPod", func(t *testing.T) {
		l.outsider.awaitPage(t, l.host.url(30080, "/"), "atoll")
		l.awaitFetch(t, "one", "http://web/", "200 ")
		must(t, containing(l.kubectl(t, "logs", "one"), "probe started"))
		must(t, containing(l.host.atoll(t, "status"), "Role: controller\nWorkloads: true\nSingleNode: true\n"))
		must(t, containing(l.kubectl(t, "get", "nodes"), "control-plane", "v1.37.2"))
		must(t, containing(l.host.read(t, dataDir+"/db/state.db")[:16], "SQLite format 3"))
		l.host.refuses(t, []string{"token", "create", "--wait"}, "--single")
		l.checkEncryptedAtRest(t, dataDir+"/db")
	})
	t.Run("KeepsObjectsAndPodsOverARestart", func(t *testing.T) {
		before := workload(t, l.host)
		l.host.restart(t)
		l.checkObjects(t)
		l.host.killAndAwait(t, "kine")
		l.checkObjects(t)
		l.awaitFetch(t, "one", "http://web/", "200 ")
		sameWorkload(t, before, l.host)
	})
	t.Run("KeepsConcurrentWritesWhenEveryProcessDies", l.keepsConcurrentWrites)
	t.Run("NewAddress", l.newAddress)
	t.Run("RefusesAnotherDatastoreOrRange", func(t *testing.T) {
		l.host.stop(t)
		l.host.refuses(t, []string{"controller", "--enable-worker"}, "is etcd here, but the cluster has kine on sqlite")
		l.host.write(t, "/tmp/other.yaml", "spec: {network: {podCIDR: 10.50.0.0/16}}")
		l.host.refuses(t, []string{"controller", "--single", "-c", "/tmp/other.yaml"}, "podCIDR is 10.50.0.0/16 here", "atoll reset")
		l.host.refuses(t, []string{"worker"}, "belongs to a controller")
		l.host.start(t, l.host.DaemonArgs()...)
		l.checkObjects(t)
	})
	t.Run("EmptiedFiles", func(t *testing.T) { l.emptiedFiles(t, "db/state.db") })
	for _, file := range []string{"io.containerd.metadata.v1.bolt/meta.db", "io.containerd.snapshotter.v1.overlayfs/metadata.db"} {
		t.Run("Emptied-"+filepath.Base(file), func(t *testing.T) {
			must(t, l.host.Stop())
			l.host.write(t, dataDir+"/containerd/"+file, "")
			must(t, l.host.Start(t.Context()))
			l.checkObjects(t)
			l.awaitFetch(t, "one", "http://web/", "200 ")
		})
	}
}

// TestLoneEtcdNode is a controller with a worker, which may grow, and so uses etcd and the tunnel.
func TestLoneEtcdNode(t *testing.T) {
	t.Parallel()
	l := startLone(t, "controller", "--enable-worker")
	l.awaitTaints(t, "lone", "node-role.kubernetes.io/control-plane:NoSchedule")
	l.run(t, probePod("one", l.host))

	t.Run("NewAddress", l.newAddress)
	t.Run("LateDHCP", func(t *testing.T) {
		h, own := l.host, l.host.Address().String()+"/24"
		h.stop(t)
		h.inNetwork(t, "link add eth1 type veth peer name wire\naddress add 10.9.9.9/24 dev eth1\nlink set eth1 up\naddress del "+own+" dev eth0\n", "ip", "-batch", "-")
		h.start(t, h.DaemonArgs()...)
		eventually(t, func() error { return containing(h.log(t), "waiting for the interface") })
		h.inNetwork(t, "", "ip", "address", "add", own, "dev", "eth0")
		l.checkObjects(t)
		must(t, containing(h.atoll(t, "status"), "Address: "+h.Address().String()))
	})
	t.Run("EmptiedFiles", func(t *testing.T) {
		wal, err := filepath.Glob(l.host.Path(dataDir + "/etcd/member/wal/*.wal"))
		must(t, err)
		l.emptiedFiles(t, "etcd/member/snap/db", "etcd/member/wal/"+filepath.Base(wal[0]), "pki/etcd/ca.crt", "pki/etcd/ca.key")
	})
}

func (l *lone) keepsConcurrentWrites(t *testing.T) {
	const writers, each = 20, 25
	failures := make([]error, writers)
	var running sync.WaitGroup
	for w := range writers {
		running.Go(func() {
			for i := range each {
				object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("load-%d-%d", w, i), Labels: map[string]string{"load": "yes"}}}
				failures[w] = errors.Join(failures[w], errorOf(l.CoreV1().ConfigMaps(namespace).Create(t.Context(), object, metav1.CreateOptions{})))
			}
		})
	}
	running.Wait()
	must(t, errors.Join(failures...))

	must(t, l.host.Stop())
	must(t, l.host.Start(t.Context()))
	l.checkObjects(t)
	list, err := l.CoreV1().ConfigMaps(namespace).List(t.Context(), metav1.ListOptions{LabelSelector: "load"})
	must(t, err)
	equal(t, "the number of objects", len(list.Items), writers*each)
	l.outsider.awaitPage(t, l.host.url(30080, "/"), "atoll")
}

func (l *lone) newAddress(t *testing.T) {
	must(t, l.host.Stop())
	address := l.outsider.Address().Next()
	must(t, l.host.SetAddress(t.Context(), address))
	must(t, l.host.Start(t.Context()))
	l.checkObjects(t)
	eventually(t, func() error {
		return containing(l.kubectl(t, "get", "node", "lone", "-o", "wide"), " Ready ", address.String())
	})
	l.awaitFetch(t, "one", "https://kubernetes.default/version", "401 ")
	l.awaitLogs(t, "one")
}

// emptiedFiles empties each file that cannot be made again in turn, and then all the others at once.
func (l *lone) emptiedFiles(t *testing.T, moreIrreplaceable ...string) {
	irreplaceable := append(moreIrreplaceable,
		"pki/ca.crt", "pki/ca.key", "pki/front-proxy-ca.crt", "pki/front-proxy-ca.key", "pki/sa.key", "pki/encryption-config.yaml")
	h, args := l.host, l.host.DaemonArgs()
	ca := h.read(t, dataDir+"/pki/ca.crt")
	h.stop(t)

	skip := map[string]bool{}
	for _, name := range irreplaceable {
		path := h.Path(dataDir + "/" + name)
		skip[path] = true
		content, err := os.ReadFile(path)
		must(t, err)
		must(t, os.Truncate(path, 0))
		h.refuses(t, args, dataDir+"/"+name, "empty")
		equal(t, "the size of "+name+" after the refusal", len(h.read(t, dataDir+"/"+name)), 0)
		must(t, os.WriteFile(path, content, 0))
	}
	// A lost authority is no invitation to make one either.
	must(t, os.Rename(h.Path(dataDir+"/pki"), h.Path(dataDir+"/pki.aside")))
	h.refuses(t, args, "pki/ca.crt", "never generated anew")
	must(t, os.RemoveAll(h.Path(dataDir+"/pki")))
	must(t, os.Rename(h.Path(dataDir+"/pki.aside"), h.Path(dataDir+"/pki")))

	derived := []string{h.Path(dataDir + "/containerd/atoll-archives.json"), h.Path("/etc/k0s/containerd.toml"), h.Path("/etc/cni/net.d/10-atoll.conflist")}
	h.eachFile(t, dataDir, func(path string, _ fs.FileMode, _ []byte) {
		if !skip[path] && !strings.Contains(path, "/k0s/db/") && !strings.Contains(path, "/k0s/etcd/") {
			derived = append(derived, path)
		}
	})
	equal(t, "a fair number of derived files", len(derived) > 25, true)
	for _, path := range derived {
		must(t, os.Truncate(path, 0))
	}
	must(t, h.Stop())
	must(t, h.Start(t.Context()))
	l.checkObjects(t)
	equal(t, "the CA", h.read(t, dataDir+"/pki/ca.crt"), ca)
	l.awaitLookup(t, "one", "kubernetes", "10.96.0.1")
}
