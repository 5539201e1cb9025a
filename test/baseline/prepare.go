package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"atoll.dev/atoll/internal/host/account"
	"atoll.dev/atoll/internal/host/preflight"
	"atoll.dev/atoll/internal/payload"
	"atoll.dev/atoll/internal/pki"
)

const lifetime = 24 * time.Hour

var (
	authority = pki.PairIn(configDir, "ca")
	// server is every program's, so that none makes an RSA key of its own.
	server = pki.PairIn(configDir, "server")
	admin  = pki.PairIn(configDir, "admin")
	node   = pki.PairIn(configDir, "node")
)

func kubeconfig(pair pki.Pair) string { return pair.Cert + ".conf" }

func prepare(address string) error {
	programs, err := payload.Unpack(payloadDir)
	if err != nil {
		return err
	}
	for path, content := range configs(programs) {
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644)); err != nil {
			return err
		}
	}
	return makeKeys(address)
}

func makeKeys(address string) error {
	if err := pki.FoundAuthority(authority, "baseline", lifetime); err != nil {
		return err
	}
	ca, err := pki.LoadAuthority(authority)
	if err != nil {
		return err
	}
	for pair, subject := range map[pki.Pair]pki.Subject{
		server: {Name: "server", Hosts: []string{"127.0.0.1", address}},
		admin:  {Name: "admin", Groups: []string{"system:masters"}},
		node:   pki.NodeSubject(nodeName),
	} {
		if err := ca.Ensure(pair, subject, lifetime, account.Account{}); err != nil {
			return err
		}
		config, err := client(pair).EmbeddedKubeconfig()
		if err != nil {
			return err
		}
		data, err := config.Encode()
		if err := errors.Join(err, os.WriteFile(kubeconfig(pair), data, 0o600)); err != nil {
			return err
		}
	}
	return nil
}

func client(pair pki.Pair) pki.Client {
	return pki.Client{Server: "https://127.0.0.1:6443", CAFile: authority.Cert, Pair: pair}
}

// configs leave upstream's defaults only where a lab host needs it.
func configs(programs payload.Dir) map[string]string {
	return map[string]string{
		"/etc/hosts":       "127.0.0.1 localhost\n",
		"/etc/passwd":      "root:x:0:0:root:/root:/bin/sh\n",
		"/etc/resolv.conf": "",
		"/etc/containerd/config.toml": fmt.Sprintf(`version = 3
[plugins.'io.containerd.cri.v1.images'.pinned_images]
sandbox = 'atoll.test/pause:1'
[plugins.'io.containerd.cri.v1.runtime']
restrict_oom_score_adj = %t
cni.bin_dirs = [%q]
`, !preflight.CanLowerOOMScore(), programs.CNIPlugins()),
		"/etc/cni/net.d/bridge.conflist": fmt.Sprintf(`{"cniVersion": "1.0.0", "name": "pods", "plugins": [
  {"type": "bridge", "isDefaultGateway": true, "hairpinMode": true, "ipam": {"type": "host-local", "subnet": %q}}]}`, podRange),
		configDir + "/kubelet.yaml": fmt.Sprintf(`apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
tlsCertFile: %s
tlsPrivateKeyFile: %s
failCgroupV1: false
failSwapOn: false
`, server.Cert, server.Key),
		configDir + "/kube-proxy.yaml": fmt.Sprintf(`apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
clientConnection: {kubeconfig: %s}
hostnameOverride: %s
mode: nftables
conntrack: {maxPerCore: 0}
`, kubeconfig(admin), nodeName),
	}
}
