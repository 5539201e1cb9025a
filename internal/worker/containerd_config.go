package worker

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/pelletier/go-toml/v2"

	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/host/preflight"
)

// containerdConfig is the part of containerd's configuration that atoll sets.
type containerdConfig struct {
	Version  int      `toml:"version"`
	Imports  []string `toml:"imports"`
	Disabled []string `toml:"disabled_plugins"`
	Plugins  struct {
		Images struct {
			Pinned struct {
				Sandbox string `toml:"sandbox"`
			} `toml:"pinned_images"`
			Snapshotter string `toml:"snapshotter,omitempty"`
			SyncFS      bool   `toml:"image_pull_with_sync_fs"`
		} `toml:"io.containerd.cri.v1.images"`
		Runtime struct {
			RestrictOOMScore bool `toml:"restrict_oom_score_adj"`
			CNI              struct {
				BinDirs []string `toml:"bin_dirs"`
				ConfDir string   `toml:"conf_dir"`
			} `toml:"cni"`
			Containerd struct {
				Runtimes struct {
					Runc struct {
						Type    string `toml:"runtime_type"`
						Options struct {
							BinaryName string
							Root       string
						} `toml:"options"`
					} `toml:"runc"`
				} `toml:"runtimes"`
			} `toml:"containerd"`
		} `toml:"io.containerd.cri.v1.runtime"`
	} `toml:"plugins"`
}

// writeContainerdConfig leaves a file alone whose first line the user has taken out.
func (w *Worker) writeContainerdConfig(pauseImage string) error {
	existing, err := os.ReadFile(layout.ContainerdConfig)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if len(bytes.Trim(existing, "\x00 \n")) > 0 && !bytes.HasPrefix(existing, []byte(layout.ManagedMark)) {
		return nil
	}
	config := containerdConfig{
		Version: 3,
		Imports: []string{filepath.Join(layout.ContainerdDropIns, "*.toml")},
		// It would make /opt/containerd, and put that first on the search path.
		Disabled: []string{"io.containerd.internal.v1.opt"},
	}
	config.Plugins.Images.Pinned.Sandbox, config.Plugins.Images.SyncFS = pauseImage, true
	runtime := &config.Plugins.Runtime
	runtime.RestrictOOMScore = !preflight.CanLowerOOMScore()
	runtime.CNI.BinDirs, runtime.CNI.ConfDir = []string{w.programs.CNIPlugins(), layout.CNIPluginDir}, layout.CNIConfigDir
	runc := &runtime.Containerd.Runtimes.Runc
	runc.Type, runc.Options.BinaryName, runc.Options.Root = "io.containerd.runc.v2", w.programs.Runc(), w.Paths.RuncRoot()

	body, err := toml.Marshal(config)
	if err != nil {
		return err
	}
	header := layout.ManagedMark + "\n# atoll rewrites this file while the line above stands. Put your settings in " + layout.ContainerdDropIns + "/*.toml.\n"
	return writeConfig(layout.ContainerdConfig, append([]byte(header), body...))
}

// configuredSnapshotter returns what the user's files choose, if anything. containerd itself reports a file that does not parse.
func configuredSnapshotter() string {
	var config containerdConfig
	dropIns, _ := filepath.Glob(filepath.Join(layout.ContainerdDropIns, "*.toml"))
	for _, path := range append([]string{layout.ContainerdConfig}, dropIns...) {
		data, _ := os.ReadFile(path)
		_ = toml.Unmarshal(data, &config)
	}
	return config.Plugins.Images.Snapshotter
}
