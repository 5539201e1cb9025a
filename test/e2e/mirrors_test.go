package e2e

import (
	"encoding/base64"
	"fmt"
	"os"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"atoll.dev/atoll/internal/lab"
)

const mirrorDropIns = "/etc/k0s/containerd.d"

// mirrorSite is one node, and three registries on another host.
type mirrorSite struct {
	cluster
	node host
	// origin is where images say that they are, and guarded has TLS and a login.
	origin, mirror, guarded *registry
}

// runtimeConnection connects to a node's runtime as its kubelet does.
func runtimeConnection(t *testing.T, h host) *grpc.ClientConn {
	conn, err := grpc.NewClient("unix://"+h.Path("/run/k0s/containerd.sock"), grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestMirrorsAndDropIns(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	m := mirrorSite{node: s.host(t, lab.HostSpec{Name: "node"}), origin: s.registry(t, registrySpec{})}
	m.mirror, m.guarded = m.origin.host.serveRegistry(t, registrySpec{port: 5001}), m.origin.host.serveRegistry(t, registrySpec{port: 5002, tls: true, login: true})
	m.node.load(t, "probe.tar")
	m.node.write(t, mirrorDropIns+"/certs.d/"+m.origin.address+"/hosts.toml", fmt.Sprintf("server = %q\n[host.%q]\n", m.origin.url(), m.mirror.url()))
	m.cluster = found(t, m.node, withPods("controller", "--single")...)
	m.run(t, probePod("steady", m.node))
	before := workload(t, m.node)

	t.Run("MirrorNeedsNoDropIn", func(t *testing.T) { m.pullsThrough(t, m.mirror, "", "plain") })
	t.Run("DropInMerges", m.dropInMerges)
	t.Run("BrokenDropIns", m.brokenDropIns)
	if !t.Failed() {
		t.Run("Repository", m.repository)
	}
	now := workload(t, m.node)
	for pid, command := range before {
		equal(t, "the steady pod's process", now[pid], command)
	}
}

// pullsThrough has the runtime pull an image of the origin, which only one registry has, below a prefix.
func (m mirrorSite) pullsThrough(t *testing.T, r *registry, prefix, name string) string {
	t.Helper()
	// The kubelet asks a registry for an image that it has pulled under another name, so each must differ from the archive's.
	distinct, err := mutate.Config(registryImage(t, "probe.tar"), v1.Config{Entrypoint: []string{"/probe"}, Labels: map[string]string{"name": name}})
	must(t, err)
	r.put(t, distinct, prefix+"shop/"+name+":1")
	full := m.origin.address + "/shop/" + name + ":1"
	eventually(t, func() error { return m.pull(t, full) })
	return full
}

func (m mirrorSite) pull(t *testing.T, name string) error {
	_, err := cri.NewImageServiceClient(runtimeConnection(t, m.node)).PullImage(t.Context(), &cri.PullImageRequest{Image: &cri.ImageSpec{Image: name}})
	return err
}

// awaitSettings waits until the runtime itself reports all the parts.
func (m mirrorSite) awaitSettings(t *testing.T, parts ...string) {
	t.Helper()
	runtime := cri.NewRuntimeServiceClient(runtimeConnection(t, m.node))
	eventually(t, func() error {
		status, err := runtime.Status(t.Context(), &cri.StatusRequest{Verbose: true})
		if err != nil {
			return err
		}
		return containing(status.Info["config"], parts...)
	})
}

const mirrorRuntimeDropIn = `version = 3
[plugins."io.containerd.cri.v1.runtime"]
max_container_log_line_size = 12345
[plugins."io.containerd.cri.v1.runtime".cni]
bin_dirs = ["/opt/more"]
[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runc.options]
NoNewKeyring = true
`

func (m mirrorSite) dropInMerges(t *testing.T) {
	m.node.write(t, mirrorDropIns+"/cri-registry.toml", "[plugins.\"io.containerd.cri.v1.images\".registry]\nconfig_path = \""+mirrorDropIns+"/certs.d\"\n")
	m.node.write(t, mirrorDropIns+"/runtime.toml", mirrorRuntimeDropIn)
	m.awaitSettings(t, `"maxContainerLogLineSize":12345`, `"NoNewKeyring":true`, `"BinaryName":"`+dataDir+"/bin/", `["/opt/more","`+dataDir+"/bin/")
	awaitHealthy(t, m.node)
	m.run(t, probePod("pulled", m.node, mirrorPulls(m.pullsThrough(t, m.mirror, "", "usual"))))
}

func mirrorPulls(name string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Image, pod.Spec.Containers[0].ImagePullPolicy = name, corev1.PullAlways
	}
}

func (m mirrorSite) brokenDropIns(t *testing.T) {
	files := map[string]string{
		"syntax.toml":  "version = 3\n[plugins",
		"runtime.toml": strings.Replace(mirrorRuntimeDropIn, "12345", "54321", 1) + "[plugins.'io.containerd.cri.v1.runtime'.containerd]\ndefault_runtime_name = 'none'\n",
		"old.toml":     "version = 2\n[plugins.'io.containerd.grpc.v1.cri']\ndrain_exec_sync_io_timeout = '7s'\n",
		"typo.toml":    "version = 3\n[plugins.'io.containerd.cri.v1.runtime']\nenable_selinucks = true\n",

		"certs.d/broken.test/hosts.toml": "[host.'http://192.0.2.200:5001']\ncapabilities = ['pul']\n",
	}
	for name, content := range files {
		m.node.write(t, mirrorDropIns+"/"+name, content)
	}
	m.node.awaitStatus(t, "syntax.toml is not in effect", "line 2", "runtime.toml is not in effect, and the version that last worked is", "none",
		"old.toml has the layout of version 2", "enable_selinucks", "broken.test/hosts.toml is not in effect")
	m.awaitSettings(t, `"maxContainerLogLineSize":12345`, `"drainExecSyncIOTimeout":"7s"`)
	m.run(t, probePod("despite", m.node))

	for name := range files {
		must(t, os.Remove(m.node.Path(mirrorDropIns+"/"+name)))
	}
	m.awaitSettings(t, `"maxContainerLogLineSize":16384`)
	m.node.awaitStatus(t, "Health: all is well")
}

func (m mirrorSite) repository(t *testing.T) {
	dir := mirrorDropIns + "/certs.d/" + m.guarded.address
	m.node.write(t, dir+"/ca.crt", m.guarded.ca)
	m.node.write(t, dir+"/hosts.toml", fmt.Sprintf("ca = 'ca.crt'\n[header]\nauthorization = 'Basic %s'\n",
		base64.StdEncoding.EncodeToString([]byte(registryUser+":"+registryPassword))))
	m.node.write(t, configFile, "spec: {images: {repository: '"+m.guarded.address+"/site'}}")
	m.node.restart(t)
	m.cluster = connect(t, m.node)

	m.run(t, probePod("moved", m.node, mirrorPulls(m.pullsThrough(t, m.guarded, "site/", "moved"))))
	// A registry with no hosts.toml, at which nothing listens.
	m.guarded.push(t, "probe.tar", "site/other:1")
	must(t, m.pull(t, m.origin.host.Address().String()+":5999/other:1"))
	// It comes first, the mirror next, and the image's own registry last.
	m.origin.push(t, "nginx.tar", "shop/both:1")
	m.pullsThrough(t, m.guarded, "site/", "both")
	if strings.Contains(m.mirror.requests(t), "shop/both") {
		t.Error("another registry was asked before the repository")
	}
	m.pullsThrough(t, m.mirror, "", "second")
	m.pullsThrough(t, m.origin, "", "third")
	must(t, containing(m.guarded.requests(t), "/v2/site/shop/second/", "/v2/site/shop/third/"))
	if strings.Contains(m.node.log(t), base64.StdEncoding.EncodeToString([]byte(registryUser+":"+registryPassword))) {
		t.Error("the login is in the log")
	}
}
