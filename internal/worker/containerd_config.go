package worker

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/host/preflight"
	"atoll.dev/atoll/internal/worker/dropins"
)

// containerdConfig is the part of containerd's configuration that atoll sets.
type containerdConfig struct {
	Version  int      `toml:"version"`
	Imports  []string `toml:"imports"`
	Disabled []string `toml:"disabled_plugins"`
	Required []string `toml:"required_plugins"`
	Plugins  struct {
		Images struct {
			Pinned struct {
				Sandbox string `toml:"sandbox"`
			} `toml:"pinned_images"`
			Snapshotter string `toml:"snapshotter,omitempty"`
			SyncFS      bool   `toml:"image_pull_with_sync_fs"`
			// The other way of pulling knows only one directory of hosts.toml files.
			LocalPull bool `toml:"use_local_image_pull"`
		} `toml:"io.containerd.cri.v1.images"`
		Runtime struct {
			RestrictOOMScore bool   `toml:"restrict_oom_score_adj"`
			StatsPeriod      string `toml:"stats_collect_period"`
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

// lastWords is imported after the drop-ins. It has the two lists that one of them would otherwise take atoll's own entries out of.
type lastWords struct {
	Version int `toml:"version"`
	Plugins struct {
		Images struct {
			Registry struct {
				ConfigPath string `toml:"config_path,omitempty"`
			} `toml:"registry"`
		} `toml:"io.containerd.cri.v1.images"`
		Runtime struct {
			CNI struct {
				BinDirs []string `toml:"bin_dirs"`
			} `toml:"cni"`
		} `toml:"io.containerd.cri.v1.runtime"`
	} `toml:"plugins"`
}

// composedDir holds what a managed containerd really reads: atoll's settings, and copies of the drop-ins that work.
func (w *Worker) composedDir() string { return filepath.Join(w.Paths.Run, "containerd-config") }

func (w *Worker) composedConfig() string  { return filepath.Join(w.composedDir(), "containerd.toml") }
func (w *Worker) composedDropIns() string { return filepath.Join(w.composedDir(), "drop-ins") }

func (w *Worker) ownContainerdConfig(pauseImage string) containerdConfig {
	config := containerdConfig{
		Version: 3,
		Imports: []string{filepath.Join(layout.ContainerdDropIns, "*.toml")},
		// It would make /opt/containerd, and put that first on the search path.
		Disabled: []string{"io.containerd.internal.v1.opt"},
		// Otherwise containerd goes on without it after a bad setting, and is of no use to the kubelet.
		Required: []string{"io.containerd.grpc.v1.cri"},
	}
	images := &config.Plugins.Images
	images.Pinned.Sandbox, images.SyncFS, images.LocalPull = pauseImage, true, true
	runtime := &config.Plugins.Runtime
	runtime.RestrictOOMScore = !preflight.CanLowerOOMScore()
	// The kubelet asks no more often. By default every shim would wake each second.
	runtime.StatsPeriod = "10s"
	runtime.CNI.BinDirs, runtime.CNI.ConfDir = []string{w.programs.CNIPlugins(), layout.CNIPluginDir}, layout.CNIConfigDir
	runc := &runtime.Containerd.Runtimes.Runc
	runc.Type, runc.Options.BinaryName, runc.Options.Root = "io.containerd.runc.v2", w.programs.Runc(), w.Paths.RuncRoot()
	return config
}

// writeContainerdConfig leaves a file alone whose first line the user has taken out.
func writeContainerdConfig(config containerdConfig) (managed bool, err error) {
	existing, err := os.ReadFile(layout.ContainerdConfig)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	if len(bytes.Trim(existing, "\x00 \n")) > 0 && !bytes.HasPrefix(existing, []byte(layout.ManagedMark)) {
		return false, nil
	}
	body, err := toml.Marshal(config)
	if err != nil {
		return false, err
	}
	header := layout.ManagedMark + "\n# atoll rewrites this file while the line above stands. Put your settings in " + layout.ContainerdDropIns + "/*.toml.\n"
	return true, writeConfig(layout.ContainerdConfig, append([]byte(header), body...))
}

// compose leaves the merging to containerd, which also converts older layouts.
func (w *Worker) compose(config containerdConfig, files []dropins.File) error {
	settings, last := dropins.Merged(files), lastWords{Version: 3}
	if !settings.OldMirrors {
		roots := append([]string{w.derivedHosts()}, hostsRoots(settings)...)
		last.Plugins.Images.Registry.ConfigPath = strings.Join(roots, string(filepath.ListSeparator))
	}
	last.Plugins.Runtime.CNI.BinDirs = slices.Concat(settings.CNIDirs, config.Plugins.Runtime.CNI.BinDirs)
	copies, err := dropins.Write(w.composedDropIns(), files)
	lastFile := filepath.Join(w.composedDir(), "last.toml")
	config.Imports = append(copies, lastFile)
	configText, configErr := toml.Marshal(config)
	lastText, lastErr := toml.Marshal(last)
	if err := errors.Join(err, configErr, lastErr); err != nil {
		return err
	}
	return errors.Join(writeConfig(lastFile, lastText), writeConfig(w.composedConfig(), configText))
}
