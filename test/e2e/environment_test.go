package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"atoll.dev/atoll/internal/lab"
)

// Nothing listens there, so whatever takes the proxy fails.
func (h host) proxySetting() string { return fmt.Sprintf("HTTPS_PROXY=http://%s:3128", h.Address()) }

// startHardened runs the daemon as a hardened site's shell would: with umask 077 and an HTTP proxy.
func (h *host) startHardened(t *testing.T, args ...string) {
	t.Helper()
	probe, err := os.ReadFile(filepath.Join(setting(t, "ATOLL_IMAGES"), "probe"))
	must(t, err)
	must(t, h.WriteFile("/usr/local/bin/probe", probe, 0o755))
	log, err := os.OpenFile(h.LogFile(), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	must(t, err)
	defer log.Close()
	ctx, cancel := context.WithCancel(t.Context())
	cmd := h.Command(ctx, append([]string{"probe", "-umask=077", "/usr/local/bin/atoll"}, args...)...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(cmd.Env, h.proxySetting()), log, log
	must(t, cmd.Start())
	t.Cleanup(func() {
		cancel()
		_ = cmd.Wait()
	})
	h.ownDaemon = true
}

func TestHardenedSite(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	controller, w := s.host(t, lab.HostSpec{Name: "c1"}), s.host(t, lab.HostSpec{Name: "w1"})
	controller.write(t, configFile, fmt.Sprintf("spec: {api: {extraArgs: {bind-address: %s}}}", controller.Address()))
	controller.load(t, "probe.tar")
	controller.startHardened(t, withPods("controller", "--enable-worker")...)
	c := connect(t, controller)

	w.write(t, tokenFile, c.token(t))
	w.write(t, "/etc/k0s/containerd.d/snapshotter.toml", "version = 3\n[plugins.'io.containerd.cri.v1.images']\nsnapshotter = 'native'\n")
	w.load(t, "probe.tar")
	w.startHardened(t, withPods("worker", "--token-file", tokenFile)...)
	awaitHealthy(t, w)

	unprivileged := func(pod *corev1.Pod) {
		pod.Spec.SecurityContext = &corev1.PodSecurityContext{RunAsUser: new(int64(1000))}
	}
	c.run(t, probePod("one", controller, unprivileged), probePod("two", w, unprivileged))
	c.awaitFetch(t, "one", "https://kubernetes.default/version", "401 ")
	c.awaitFetch(t, "two", "https://kubernetes.default/version", "401 ")
	equal(t, "the number of overlay layers", w.atoll(t, "ctr", "snapshots", "--snapshotter=overlayfs", "list"), "KEY PARENT KIND \n")

	logs := controller.Command(t.Context(), "atoll", "kubectl", "logs", "two")
	logs.Env = append(logs.Env, controller.proxySetting())
	output, _ := logs.CombinedOutput()
	must(t, containing(string(output), "probe started"))
}
