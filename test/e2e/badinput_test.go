package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"atoll.dev/atoll/internal/lab"
)

func TestBadInput(t *testing.T) {
	t.Parallel()
	h := newSite(t).host(t, lab.HostSpec{Name: "lone"})
	single := withPods("controller", "--single")

	for name, c := range map[string]struct {
		config string
		want   []string
	}{
		"OverlappingRanges": {"spec:\n  network:\n    podCIDR: 10.96.0.0/16\n", []string{"k0s.yaml:3", "overlaps", "10.96.0.0/12"}},
		"HostInsideARange":  {"spec: {network: {podCIDR: 192.0.0.0/16}}", []string{h.Address().String(), "podCIDR", "choose a range"}},
		"MisspeltKey":       {"spec:\n  network:\n    kubeProxy:\n      mdoe: ipvs\n", []string{"k0s.yaml:4", "mdoe", "mode"}},
		"TooLarge":          {"# " + strings.Repeat("x", 1<<20), []string{"1 MiB"}},
		"ForeignAddress":    {"spec: {api: {address: 198.51.100.7, onlyBindToAddress: true}}", []string{"no address of this host", h.Address().String()}},
		"Refused":           {"spec: {network: {provider: calico}}", []string{"provider", "custom"}},
		"UnknownFlag":       {"spec: {api: {extraArgs: {no-such-flag: 'true'}}}", []string{"kube-apiserver does not accept its flags", "--no-such-flag"}},
	} {
		t.Run(name, func(t *testing.T) {
			h.write(t, configFile, c.config)
			h.refuses(t, single, c.want...)
		})
	}
	must(t, os.Remove(h.Path(configFile)))

	for port, hint := range map[int]string{6443: "spec.api.port", 10250: "the kubelet"} {
		t.Run(fmt.Sprint("PortInUse", port), func(t *testing.T) {
			h.listen(t, fmt.Sprintf(":%d", port))
			h.refuses(t, single, fmt.Sprintf("port %d", port), "already in use", hint)
		})
	}
	t.Run("UnknownKubeletFlag", func(t *testing.T) {
		h.refuses(t, []string{"controller", "--single", "--kubelet-extra-args=--no-such-flag"}, "kubelet does not accept its flags", "--no-such-flag")
	})
	t.Run("ForeignDataDirectory", func(t *testing.T) {
		h.write(t, "/var/lib/theirs/pki/admin.conf", "k0s wrote this")
		h.refuses(t, []string{"controller", "--data-dir=/var/lib/theirs"}, "atoll did not write", "backup")
		h.refuses(t, []string{"reset", "--data-dir=/var/lib/theirs"}, "atoll did not write")
		entries, err := os.ReadDir(h.Path("/var/lib/theirs"))
		must(t, err)
		equal(t, "the number of entries", len(entries), 1)
		equal(t, "their file", h.read(t, "/var/lib/theirs/pki/admin.conf"), "k0s wrote this")
	})
	t.Run("StatusNamesAFailingComponent", func(t *testing.T) {
		h.write(t, configFile, "spec: {api: {extraArgs: {audit-policy-file: /etc/absent.yaml}}}")
		h.start(t, single...)
		h.awaitStatus(t, "needs attention", "kube-apiserver", "is being restarted", "/etc/absent.yaml")
		h.stop(t)
		must(t, os.Remove(h.Path(configFile)))
	})
	t.Run("NoneOfItDidHarm", func(t *testing.T) {
		c := found(t, h, single...)
		must(t, containing(c.kubectl(t, "get", "nodes"), "lone ", " Ready "))
	})
}
