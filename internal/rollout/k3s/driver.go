// Package k3s drives K3s for the lifecycle engine, with no install script and no internet.
package k3s

import (
	"context"
	"errors"
	"os"
	"path"

	k0s "atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/internal/airgap/kit"
	"atoll.dev/atoll/internal/remote"
	"atoll.dev/atoll/internal/rollout"
	"atoll.dev/atoll/internal/rollout/kube"
	"atoll.dev/atoll/internal/version"
)

const (
	apiPort = 6443

	configDir      = "/etc/rancher/k3s"
	configFile     = configDir + "/config.yaml"
	kubeconfigFile = configDir + "/k3s.yaml"
	// joinFile holds what a host is told only once: whom it joins, and the tokens.
	joinFile = configDir + "/config.yaml.d/50-atoll-join.yaml"
	// helperPath is not on the PATH, where it would pass for a node of atoll.
	helperPath = "/usr/local/libexec/atoll-virtual-ip"
)

var errOnlyAtoll = errors.New("K3s cannot do that")

// Driver installs K3s.
type Driver struct{}

// DefaultExecutable is none.
func (Driver) DefaultExecutable() string { return "" }

// Version is none.
func (Driver) Version() string { return "" }

// Identify works for any architecture.
func (Driver) Identify(path string) (rollout.Build, error) {
	file, err := os.Open(path)
	if err != nil {
		return rollout.Build{}, err
	}
	defer file.Close()
	build, err := version.IdentifyK3s(file)
	return rollout.Build{Arch: build.Arch, Version: build.Version}, err
}

func parseConfig(config []byte) (k0s.ClusterSpec, error) {
	parsed, _, err := k0s.Parse("the cluster's config", config)
	if err != nil {
		return k0s.ClusterSpec{}, err
	}
	return parsed.Spec, nil
}

func shape(network k0s.Network, commonFlags string) rollout.Shape {
	return rollout.Shape{Storage: k0s.KindEtcd, Pods: network.PodPrefix(), Services: network.ServicePrefix(), CommonFlags: commonFlags}
}

// Settings reads the part of a k0s.yaml that carries over.
func (Driver) Settings(config []byte, first v1beta1.Host) (rollout.Settings, error) {
	spec, err := parseConfig(config)
	if err != nil {
		return rollout.Settings{}, err
	}
	return rollout.Settings{
		Shape: shape(spec.Network, first.K3sCommonFlags()), Virtual: spec.Network.ControlPlaneLoadBalancing.Addresses(),
		APIPort: apiPort, NodePorts: []uint16{apiPort}, PeerPorts: []uint16{2379, 2380},
	}, nil
}

// Cargo gives the archives fixed names, so that those of a new version replace the old. K3s has no virtual IP, so atoll holds that.
func (Driver) Cargo(h v1beta1.Host, config *k0s.ClusterConfig) rollout.Cargo {
	images := path.Join(h.DataDir, "agent", "images")
	cargo := rollout.Cargo{Executable: kit.K3s, Archives: map[kit.Kind]string{
		kit.Images: path.Join(images, kit.ImagesFile), kit.K3sImages: path.Join(images, "k3s-airgap-images.tar.zst"),
	}}
	if h.IsController() && len(config.Spec.Network.ControlPlaneLoadBalancing.Addresses()) > 0 {
		cargo.Helper = helperPath
	}
	return cargo
}

// LiveConfigDiffers is never asked, as the cluster file refuses a dynamic config.
func (Driver) LiveConfigDiffers(context.Context, *kube.Client, []byte) (bool, error) {
	return false, errOnlyAtoll
}

// SetLiveConfig is never called, for the same reason.
func (Driver) SetLiveConfig(context.Context, *kube.Client, []byte) error { return errOnlyAtoll }

// NodeKeys are none: K3s knows a node by a password, which it takes again from one that it has no record of.
func (Driver) NodeKeys(context.Context, *kube.Client) (map[string]string, error) { return nil, nil }

// Admit is thus never needed.
func (Driver) Admit(context.Context, *kube.Client, rollout.Installation) error { return errOnlyAtoll }

// Updating is always empty.
func (Driver) Updating(context.Context, *kube.Client) (string, error) { return "", nil }

// On returns K3s on one host.
func (Driver) On(conn *remote.Host, host v1beta1.Host) rollout.Node {
	return &node{conn: conn, host: host, program: host.K0sInstallPath, dataDir: host.DataDir, server: host.IsController()}
}
