package e2e

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"atoll.dev/atoll/internal/lab"
	"atoll.dev/atoll/internal/pki"
)

const plainSecrets = `apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources: [{resources: [secrets], providers: [{identity: {}}]}]`

func testdata(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	must(t, err)
	return string(data)
}

// backupOfK0s stands in for k0s: a real etcd is filled with objects like k0s's, and its snapshot packed as k0s does.
func backupOfK0s(t *testing.T, h host) (archive, token, revision string) {
	h.write(t, "/tmp/plain.yaml", plainSecrets)
	h.write(t, configFile, "spec: {api: {extraArgs: {encryption-provider-config: /tmp/plain.yaml}}}")
	c := found(t, h, "controller", "--disable-components=coredns,worker-config,system-rbac")
	for _, name := range []string{"k0s-crds.yaml", "k0s-objects.yaml"} {
		h.write(t, "/tmp/"+name, testdata(t, name))
		c.kubectl(t, "apply", "-f", "/tmp/"+name)
		c.kubectl(t, "wait", "--for=condition=Established", "crd", "--all")
	}
	eventually(t, func() error {
		return containing(c.kubectl(t, "get", "pods", "-A"), "kube-router-", "kube-proxy-", "konnectivity-agent-", "coredns-", "metrics-server-", "mine-")
	})
	token = c.storeBeforeBackup(t)
	c.kubectl(t, "delete", "configmap", "-n", "kube-system", "atoll-controller."+h.Name())
	ours := h.atoll(t, "backup", "--save-path=-")
	revision = c.changeAfterBackup(t)
	must(t, h.Stop())
	return repackAsK0s(t, ours), token, revision
}

func repackAsK0s(t *testing.T, ours string) string {
	var packed bytes.Buffer
	zip := gzip.NewWriter(&packed)
	out := tar.NewWriter(zip)
	add := func(name string, mode int64, content string) {
		must(t, out.WriteHeader(&tar.Header{Name: name, Mode: mode, Size: int64(len(content))}))
		must(t, errorOf(io.WriteString(out, content)))
	}
	plain, err := gzip.NewReader(strings.NewReader(ours))
	must(t, err)
	for in := tar.NewReader(plain); ; {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		must(t, err)
		content, err := io.ReadAll(in)
		must(t, err)
		switch name := header.Name; {
		case name == "atoll-backup.json", name == "pki/encryption-config.yaml", name == "k0s.yaml":
		case header.Typeflag == tar.TypeDir:
			must(t, out.WriteHeader(header))
		case strings.HasSuffix(name, ".crt"):
			add(name, 0o644, string(content))
		default:
			add(name, 0o640, string(content))
		}
	}
	add("manifests/coredns/coredns.yaml", 0o644, "# generated")
	add("manifests/metrics/mine.yaml", 0o644, "# the user's")
	add("helmhome/repositories.yaml", 0o600, "repositories: []")
	add("helmhome/repositories.yaml", 0o600, "repositories: []")
	add("k0s.yaml", 0o600, testdata(t, "k0s-defaults.yaml"))
	must(t, errors.Join(out.Close(), zip.Close()))
	return packed.String()
}

// stored returns what etcd holds under a key.
func (h host) stored(t *testing.T, key string) string {
	t.Helper()
	roots, err := pki.ReadPool(h.Path(dataDir + "/pki/etcd/ca.crt"))
	must(t, err)
	client, err := clientv3.New(clientv3.Config{
		Endpoints: []string{"https://127.0.0.1:2379"}, Logger: zap.NewNop(),
		TLS: pki.PairIn(h.Path(dataDir+"/pki"), "apiserver-etcd-client").ClientTLS(roots),
		DialOptions: []grpc.DialOption{grpc.WithNoProxy(), grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			return h.DialContext(ctx, "tcp", address)
		})},
	})
	must(t, err)
	defer client.Close()
	found, err := client.Get(t.Context(), key)
	must(t, err)
	equal(t, "the number of values of "+key, len(found.Kvs), 1)
	return string(found.Kvs[0].Value)
}

func TestBackupOfK0s(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	former, c1, w1 := s.host(t, lab.HostSpec{Name: "former"}), s.host(t, lab.HostSpec{Name: "c1"}), s.host(t, lab.HostSpec{Name: "w1"})
	archive, token, revision := backupOfK0s(t, former)
	c1.write(t, backupFile, archive)
	c1.atoll(t, "restore", backupFile, "--config-out", configFile)
	c := foundWithout(t, "w1", c1, "controller", "--disable-components=applier-manager")
	c.checkRestored(t, token, revision)

	t.Run("RetiresWhatWasK0s", func(t *testing.T) {
		const kinds = "apiservices,daemonsets,deployments,replicasets,controllerrevisions,pods,services,endpoints,endpointslices," +
			"configmaps,serviceaccounts,clusterroles,clusterrolebindings,rolebindings,leases,plans,updateconfigs"
		left := c.kubectl(t, "get", kinds, "-A", "-o", "name")
		for _, gone := range []string{
			"kube-router", "/kube-proxy", "konnectivity", "apps/coredns", "pod/coredns", "apps/metrics-server", "pod/metrics-server", "metrics-server-auth-reader", "autoapprove",
			"worker-config-default-1.36", "k0s-ctrl-", "plan.autopilot", "updateconfig.autopilot", "endpoints/kube-dns",
		} {
			if strings.Contains(left, gone) {
				t.Errorf("%s is still there:\n%s", gone, left)
			}
		}
		equal(t, "what is left of two stacks whose names atoll uses too", c.kubectl(t, "get", kinds, "-A", "-o", "name", "-l", stacksLabel+" in (coredns,metricserver)"), "")
		must(t, containing(left, "daemonset.apps/mine", "pod/mine-", "configmap/my-settings", "clusterrole.rbac.authorization.k8s.io/my-dashboards"))
		equal(t, "the user's stack", c1.read(t, dataDir+"/manifests/metrics/mine.yaml"), "# the user's")
		if _, err := c1.ReadFile(dataDir + "/manifests/coredns/coredns.yaml"); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("reading k0s's stack gives %v", err)
		}
		c.kubectl(t, "api-resources")
		c.kubectl(t, "delete", "namespace", "doomed", "--wait=false")
	})
	t.Run("EncryptsSecrets", func(t *testing.T) {
		must(t, containing(c1.stored(t, "/registry/secrets/default/kept"), "k8s:enc:secretbox:"))
	})
	t.Run("AHostTakesItsNodeOver", func(t *testing.T) {
		before := c.node(t, "w1")
		c.join(t, w1)
		after := c.node(t, "w1")
		equal(t, "the Node", fmt.Sprint(after.UID, after.Labels["rack"], after.Spec.PodCIDR), fmt.Sprint(before.UID, "a7", before.Spec.PodCIDR))
		equal(t, "its update", after.Annotations["k0sproject.io/autopilot-signal-data"], "")
		c.run(t, probePod("one", w1))
		c.awaitLookup(t, "one", "kubernetes", "10.96.0.1")
		c.awaitLogs(t, "one")
		metricsAwait(t, c1, "wait --for=condition=Available "+metricsAPIService)
		c.kubectl(t, "rollout", "status", "-n", "kube-system", "daemonset/mine", "--timeout", patience.String())
	})
	t.Run("NamespacesCanBeDeleted", func(t *testing.T) {
		c.kubectl(t, "wait", "--for=delete", "namespace/doomed", "--timeout", patience.String())
	})
}
