package take

import (
	"bytes"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"

	"sigs.k8s.io/yaml"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/backup"
	"atoll.dev/atoll/internal/controlplane"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/status"
)

// readConfig returns the storage that the controller runs with, and the k0s.yaml for its backup: the user's
// own file if that still says what is running, or else the running settings without this host's address.
func readConfig(paths layout.Paths, daemon status.Status) (v1beta1.Storage, []byte, error) {
	running, err := os.ReadFile(paths.RunningConfig())
	if err != nil {
		return v1beta1.Storage{}, nil, fmt.Errorf("the controller is still starting, or is an older atoll that must be restarted: %w", err)
	}
	var config v1beta1.ClusterConfig
	if yaml.Unmarshal(running, &config) != nil {
		return v1beta1.Storage{}, nil, fmt.Errorf("%s is damaged; restart the controller", paths.RunningConfig())
	}
	storage := config.Spec.Storage
	if text, ok := startupFile(daemon); ok && yields(text, daemon, running) {
		return storage, text, nil
	}
	if api := &config.Spec.API; api.Address == daemon.Address && !api.OnlyBindToAddress {
		api.Address = ""
	}
	if etcd := &config.Spec.Storage.Etcd; etcd.PeerAddress == daemon.Address {
		etcd.PeerAddress = ""
	}
	text, err := yaml.Marshal(config)
	return storage, text, err
}

func startupFile(daemon status.Status) ([]byte, bool) {
	path := daemon.K0sVars.StartupConfigPath
	if !filepath.IsAbs(path) {
		path = fmt.Sprintf("/proc/%d/cwd/%s", daemon.Pid, path)
	}
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() > v1beta1.MaxSize {
		return nil, false
	}
	text, err := os.ReadFile(path)
	return text, err == nil
}

// yields reports whether the daemon would come to the running config from text.
func yields(text []byte, daemon status.Status, running []byte) bool {
	config, _, err := v1beta1.Parse(backup.ConfigEntry, text, v1beta1.IPv6SingleStack)
	address, _ := netip.ParseAddr(daemon.Address)
	if err != nil || controlplane.Complete(config, address, daemon.SingleNode) != nil {
		return false
	}
	completed, err := yaml.Marshal(config)
	return err == nil && bytes.Equal(completed, running)
}
