package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"atoll.dev/atoll/internal/lab"
)

// brought is a cluster whose pod network is the ptp plugin's, with addresses outside podCIDR.
// The runtime of w2 is a containerd that the test runs.
type brought struct {
	cluster
	w1, w2, outsider host
}

const (
	ownRuntimeSocket = "/run/own/containerd.sock"
	ownRuntimeConfig = `version = 3
root = "/var/lib/own"
state = "/run/own"
disabled_plugins = ["io.containerd.internal.v1.opt"]
grpc.address = "` + ownRuntimeSocket + `"
plugins."io.containerd.cri.v1.images".pinned_images.sandbox = "atoll.test/pause:1"
plugins."io.containerd.cri.v1.runtime".restrict_oom_score_adj = true
`
	ownNetwork = `{"cniVersion": "1.0.0", "name": "own", "plugins": [
	{"type": "ptp", "ipam": {"type": "host-local", "subnet": "172.30.%d.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}`
)

func TestBringYourOwn(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	controller := s.host(t, lab.HostSpec{Name: "c1"})
	b := brought{w1: s.host(t, lab.HostSpec{Name: "w1"}), w2: s.host(t, lab.HostSpec{Name: "w2"}), outsider: s.host(t, lab.HostSpec{Name: "outsider"})}
	controller.write(t, configFile, "spec: {network: {provider: custom}}")
	for i, w := range []host{b.w1, b.w2} {
		w.install(t, "/opt/cni/bin", "ptp", "../programs/host-local", "../programs/loopback")
		w.write(t, "/etc/cni/net.d/10-own.conflist", fmt.Sprintf(ownNetwork, i))
		w.inNetwork(t, "", "ip", "route", "add", fmt.Sprintf("172.30.%d.0/24", 1-i), "via", []host{b.w2, b.w1}[i].Address().String())
	}
	b.w2.runOwnContainerd(t)
	b.cluster = found(t, controller, "controller")
	b.w2.write(t, tokenFile, b.token(t))
	b.w2.start(t, withPods("worker", "--token-file", tokenFile, "--cri-socket", "remote:unix://"+ownRuntimeSocket)...)
	b.w1.load(t, "csidriver.tar")
	b.join(t, b.w1)
	awaitHealthy(t, b.w2)
	b.run(t, probePod("one", b.w1), probePod("two", b.w2))

	t.Run("NetworkPlugin", b.networkPlugin)
	t.Run("CSIDriver", b.csiDriver)
	t.Run("Metrics", func(t *testing.T) {
		eventually(t, func() error {
			top, _ := b.controller.try(t, "kubectl", "top", "pods")
			return containing(top, "one ", "two ")
		})
	})
	t.Run("Runtime", b.runtime)
}

// install copies programs out of ATOLL_IMAGES into a directory of the host.
func (h host) install(t *testing.T, dir string, programs ...string) {
	t.Helper()
	for _, program := range programs {
		data, err := os.ReadFile(filepath.Join(setting(t, "ATOLL_IMAGES"), program))
		must(t, err)
		must(t, h.WriteFile(filepath.Join(dir, filepath.Base(program)), data, 0o755))
	}
}

// runOwnContainerd starts upstream's containerd, which the executable is under that name, as the host's init would.
func (h host) runOwnContainerd(t *testing.T) {
	h.install(t, "/usr/local/bin", "../programs/runc", "../programs/containerd-shim-runc-v2")
	h.install(t, "/opt/images", "pause.tar", "probe.tar")
	h.write(t, "/etc/own.toml", ownRuntimeConfig)
	must(t, h.InMounts(func() error { return os.Symlink("atoll", "/usr/local/bin/containerd") }))
	containerd := h.Command(context.WithoutCancel(t.Context()), "containerd", "--config", "/etc/own.toml")
	must(t, containerd.Start())
	go func() { _ = containerd.Wait() }()
	for _, archive := range []string{"pause.tar", "probe.tar"} {
		eventually(t, func() error {
			output, err := h.try(t, "ctr", "--address", ownRuntimeSocket, "--namespace", "k8s.io", "images", "import", "/opt/images/"+archive)
			return wrap(output, err)
		})
	}
}

func (b brought) networkPlugin(t *testing.T) {
	must(t, containing(b.pod(t, "one").Status.PodIP, "172.30.0."))
	if links := b.w1.inNetwork(t, "", "ip", "link"); strings.Contains(links, "atoll") {
		t.Fatalf("the built-in network is there too:\n%s", links)
	}
	b.expose(t, "one", probePort)
	b.expose(t, "two", probePort)
	b.awaitFetch(t, "one", "http://two:8080/hostname", "200 two")
	b.awaitFetch(t, "two", "http://one.default.svc.cluster.local:8080/hostname", "200 one")
	b.awaitFetch(t, "one", "https://kubernetes.default/version", "401 ")

	server := b.w1.Address().String() + ":10053"
	_, err := b.w1.ask(t, server, "two.default.svc.cluster.local.")
	must(t, err)
	if answer, err := b.outsider.ask(t, server, "two.default.svc.cluster.local."); err == nil {
		t.Errorf("an outsider got an answer:\n%s", answer)
	}
}

// csiDriver gives the driver the paths that charts have for k0s.
func (b brought) csiDriver(t *testing.T) {
	const driver, kubeletDir = "tmpfs.atoll.test", "/var/lib/k0s/kubelet"
	_, err := b.StorageV1().CSIDrivers().Create(t.Context(), &storagev1.CSIDriver{
		ObjectMeta: metav1.ObjectMeta{Name: driver},
		Spec:       storagev1.CSIDriverSpec{AttachRequired: new(false), VolumeLifecycleModes: []storagev1.VolumeLifecycleMode{storagev1.VolumeLifecycleEphemeral}},
	}, metav1.CreateOptions{})
	must(t, err)
	_, err = b.CoreV1().Pods(namespace).Create(t.Context(), probePod("driver", b.w1, func(pod *corev1.Pod) {
		container := &pod.Spec.Containers[0]
		container.Image, container.Args = "atoll.test/csidriver:1", []string{kubeletDir}
		container.SecurityContext = &corev1.SecurityContext{Privileged: new(true), RunAsUser: new(int64)}
		for name, dir := range map[string]string{"pods": "/pods", "registry": "/plugins_registry"} {
			pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{
				HostPath: &corev1.HostPathVolumeSource{Path: kubeletDir + dir, Type: new(corev1.HostPathDirectory)},
			}})
			container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: kubeletDir + dir, MountPropagation: new(corev1.MountPropagationBidirectional)})
		}
	}), metav1.CreateOptions{})
	must(t, err)
	user, err := b.CoreV1().Pods(namespace).Create(t.Context(), probePod("user", b.w1, func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Image = "atoll.test/nginx:1"
		pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "data", MountPath: "/data"}}
		pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{CSI: &corev1.CSIVolumeSource{Driver: driver}}}}
	}), metav1.CreateOptions{})
	must(t, err)
	// The file is on the driver's tmpfs, so the pod sees it only if the mount has reached the host.
	eventually(t, func() error {
		output, _ := b.controller.try(t, "kubectl", "exec", "user", "--", "cat", "/data/volume")
		return containing(output, "csi-")
	})
	b.kubectl(t, "delete", "pod", "user")
	eventually(t, func() error {
		_, err := os.Stat(b.w1.Path(kubeletDir + "/pods/" + string(user.UID)))
		return unless(os.IsNotExist(err), "the pod's directory is still there (%v)", err)
	})
}

func (b brought) runtime(t *testing.T) {
	b.awaitLogs(t, "two")
	must(t, containing(b.kubectl(t, "exec", "two", "--", "/probe", "-say", "hello"), "hello"))
	if _, err := os.Stat(b.w2.Path("/run/k0s/containerd.sock")); err == nil {
		t.Error("atoll runs a containerd too")
	}
	pods := workload(t, b.w2)
	b.w2.restart(t)
	awaitHealthy(t, b.w2)
	sameWorkload(t, pods, b.w2)

	b.w2.stop(t)
	b.w2.atoll(t, "reset", "--cri-socket", "remote:unix://"+ownRuntimeSocket)
	equal(t, "the number of the pods' processes after a reset", len(workload(t, b.w2)), 0)
	must(t, containing(b.w2.atoll(t, "ctr", "--address", ownRuntimeSocket, "--namespace", "k8s.io", "images", "list", "--quiet"), probeImage))
}
