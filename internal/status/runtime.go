package status

import (
	"cmp"
	"os"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/host/layout"
)

// runtimeConfig lies at a fixed path, so that other commands need no --data-dir while the daemon runs.
type runtimeConfig struct {
	metav1.TypeMeta `json:",inline"`
	Spec            struct {
		Vars Vars `json:"k0sVars"`
		PID  int  `json:"pid"`
	} `json:"spec"`
}

// Advertise writes the daemon's paths where other commands look for them.
func Advertise(vars Vars) error {
	config := runtimeConfig{TypeMeta: metav1.TypeMeta{APIVersion: v1beta1.APIVersion, Kind: "RuntimeConfig"}}
	config.Spec.Vars, config.Spec.PID = vars, os.Getpid()
	data, err := yaml.Marshal(config)
	if err != nil {
		return err
	}
	return durable.WriteFile(vars.RuntimeConfigPath, data, 0o600)
}

// Paths resolves a command's flags. What they leave open is taken from the daemon
// that runs or was killed, unless they name another data directory.
func Paths(dataDir, kubeletRoot, statusSocket string) (layout.Paths, error) {
	paths, err := layout.New(dataDir, kubeletRoot, statusSocket)
	if err != nil {
		return paths, err
	}
	var config runtimeConfig
	data, _ := os.ReadFile(paths.RuntimeConfig())
	if yaml.Unmarshal(data, &config) != nil {
		return paths, nil //nolint:nilerr // Without a usable hint, the defaults stand.
	}
	daemon := config.Spec.Vars
	if daemon.DataDir == "" || dataDir != "" && paths.Data != daemon.DataDir {
		return paths, nil
	}
	return layout.New(daemon.DataDir, cmp.Or(kubeletRoot, daemon.KubeletRootDir), cmp.Or(statusSocket, daemon.StatusSocketPath))
}
