// Package atoll drives atoll's own nodes for the lifecycle engine.
package atoll

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	k0s "atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/internal/addons/charts"
	"atoll.dev/atoll/internal/airgap/kit"
	"atoll.dev/atoll/internal/backup"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/controlplane/clusterconfig"
	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/remote"
	"atoll.dev/atoll/internal/rollout"
	"atoll.dev/atoll/internal/rollout/kube"
	"atoll.dev/atoll/internal/version"
)

const etcdPeerPort = 2380

// Driver installs atoll.
type Driver struct {
	// NormalArgs checks the arguments of `atoll install`, and returns those that it would store.
	NormalArgs func([]string) ([]string, error)
}

// DefaultExecutable is the running one.
func (Driver) DefaultExecutable() string { return version.Executable() }

// Version is that of the running executable.
func (Driver) Version() string {
	if version.Executable() == "" {
		return ""
	}
	return version.Atoll()
}

// Identify works for any architecture.
func (Driver) Identify(path string) (rollout.Build, error) {
	file, err := os.Open(path)
	if err != nil {
		return rollout.Build{}, err
	}
	defer file.Close()
	build, err := version.Identify(file)
	if err != nil {
		return rollout.Build{}, fmt.Errorf("%w; name an atoll executable, or remove the setting so that this one is uploaded", err)
	}
	return rollout.Build{Arch: build.Arch, Version: build.Version}, nil
}

func parseConfig(config []byte) (*k0s.ClusterConfig, error) {
	parsed, _, err := k0s.Parse("the controller's k0s.yaml", config, k0s.IPv6SingleStack)
	return parsed, err
}

// Settings reads a k0s.yaml.
func (Driver) Settings(config []byte, controller v1beta1.Host) (rollout.Settings, error) {
	parsed, err := parseConfig(config)
	if err != nil {
		return rollout.Settings{}, err
	}
	spec, single := parsed.Spec, controller.Role == v1beta1.RoleSingle
	disabled := readArgs(controller.InstallArgs(v1beta1.InstallOptions{})).disabled
	if spec.Storage.Type == "" && single {
		spec.Storage.Type = k0s.StorageKine
	}
	s := rollout.Settings{
		Shape:         shape(spec.Storage.Kind(), spec.Network.PodCIDR, spec.Network.ServiceCIDR, spec.Network.DualShape()),
		IPv6:          spec.Network.Primary() == k0s.IPv6,
		OnlyOnAddress: spec.API.OnlyBindToAddress, APIPort: uint16(spec.API.Port),
	}
	if s.Virtual = spec.Network.ControlPlaneLoadBalancing.Addresses(); s.Storage == k0s.KindEtcd {
		s.MigratesFrom = k0s.KindSQLite
	}
	s.Address, _ = netip.ParseAddr(spec.API.Address)
	if host, port := spec.API.External(); host != "" {
		s.External = net.JoinHostPort(host, strconv.Itoa(port))
	} else if !single {
		if s.NodePorts = []uint16{s.APIPort}; !disabled.Has(component.Konnectivity) {
			s.NodePorts = append(s.NodePorts, uint16(spec.Konnectivity.AgentPort))
		}
	}
	if !single && spec.Storage.Joinable() && s.External == "" && !disabled.Has(component.ControlAPI) {
		s.PeerPorts = []uint16{uint16(spec.API.K0sAPIPort)}
	}
	if _, moved := spec.Storage.Etcd.ExtraArgs["listen-peer-urls"]; s.Storage == k0s.KindEtcd && !single && !moved {
		s.PeerPorts = append(s.PeerPorts, etcdPeerPort)
	}
	return s, nil
}

// Cargo puts a kit's parts where the daemon looks for them.
func (Driver) Cargo(h v1beta1.Host, _ *k0s.ClusterConfig) rollout.Cargo {
	return rollout.Cargo{
		Executable: kit.Executable, Archives: map[kit.Kind]string{kit.Images: path.Join(h.DataDir, "images", kit.ImagesFile)},
		Charts: charts.KitDir(path.Join(h.DataDir, "helmhome")),
	}
}

// InspectBackup verifies an archive of atoll's or k0s's.
func (Driver) InspectBackup(archive io.Reader) (rollout.Backup, error) {
	summary, err := backup.Inspect(archive)
	if err != nil {
		return rollout.Backup{}, err
	}
	return rollout.Backup{
		Digest: summary.Digest, ClusterID: pki.ClusterID(summary.CACert), Created: summary.Created, Config: summary.Config,
		Shape: shape(summary.StorageKind(), summary.Network.PodCIDR, summary.Network.ServiceCIDR, summary.Network.DualStack),
	}, nil
}

func shape(storage, podCIDR, serviceCIDR string, dual k0s.DualShape) rollout.Shape {
	network := k0s.Network{PodCIDR: podCIDR, ServiceCIDR: serviceCIDR}
	s := rollout.Shape{Storage: storage, Pods: network.PodPrefix(), Services: network.ServicePrefix()}
	if dual != (k0s.DualShape{}) {
		s.DualStack = dual.String()
	}
	return s
}

// LiveConfigDiffers compares the ClusterConfig object with config. One that is still to be seeded will not differ.
func (Driver) LiveConfigDiffers(ctx context.Context, api *kube.Client, config []byte) (bool, error) {
	parsed, err := parseConfig(config)
	if err != nil {
		return false, err
	}
	live, err := api.Dynamic.Resource(clusterconfig.Resource).Namespace(clusterconfig.Namespace).Get(ctx, clusterconfig.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil && !clusterconfig.Matches(live, parsed), err
}

// SetLiveConfig replaces the settings in the ClusterConfig object.
func (Driver) SetLiveConfig(ctx context.Context, api *kube.Client, config []byte) error {
	parsed, err := parseConfig(config)
	if err != nil {
		return err
	}
	want, err := clusterconfig.Object(parsed)
	if err != nil {
		return err
	}
	objects := api.Dynamic.Resource(clusterconfig.Resource).Namespace(clusterconfig.Namespace)
	live, err := objects.Get(ctx, clusterconfig.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	live.Object["spec"] = want.Object["spec"]
	_, err = objects.Update(ctx, live, metav1.UpdateOptions{})
	return err
}

// On returns atoll on one host.
func (Driver) On(conn *remote.Host, host v1beta1.Host) rollout.Node {
	return &node{conn: conn, host: host, dataDir: host.DataDir}
}
