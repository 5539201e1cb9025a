// Package dropins runs containerd with the user's drop-ins, and without those that it does not start with.
package dropins

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/worker/usertoml"
)

// File is one drop-in.
type File struct {
	// Name has no directory.
	Name string
	// content is ready to be imported from anywhere.
	content string
	Settings
	// legacy marks one that containerd must convert.
	legacy bool
	// fault is why it cannot be used.
	fault error
}

// Settings are the few that atoll must know of.
type Settings struct {
	Snapshotter string
	// HostsPath lists the directories of hosts.toml files.
	HostsPath string
	// OldMirrors is set if registry.mirrors is, which rules out any HostsPath.
	OldMirrors bool
	CNIDirs    []string
}

type registryTable struct {
	ConfigPath string              `toml:"config_path"`
	Mirrors    map[string]struct{} `toml:"mirrors"`
}

// oldTable is where the CRI's settings were until version 3.
type oldTable struct {
	Containerd struct {
		Snapshotter string              `toml:"snapshotter"`
		Runtimes    map[string]struct{} `toml:"runtimes"`
	} `toml:"containerd"`
	Registry *registryTable `toml:"registry"`
	CNI      struct {
		BinDir  string   `toml:"bin_dir"`
		BinDirs []string `toml:"bin_dirs"`
	} `toml:"cni"`
}

// moveTo does what containerd does with the table, beside the new ones and also in a file of version 3.
func (old *oldTable) moveTo(s *Settings) {
	if old.Registry != nil {
		s.HostsPath, s.OldMirrors = old.Registry.ConfigPath, len(old.Registry.Mirrors) > 0
	}
	// containerd overlooks the snapshotter of a table without runtimes.
	if old.Containerd.Runtimes != nil {
		s.Snapshotter = cmp.Or(old.Containerd.Snapshotter, s.Snapshotter)
	}
	if old.CNI.BinDir != "" {
		s.CNIDirs = []string{old.CNI.BinDir}
	} else if s.CNIDirs == nil {
		s.CNIDirs = old.CNI.BinDirs
	}
}

type document struct {
	Version int      `toml:"version"`
	Imports []string `toml:"imports"`
	Plugins struct {
		Images struct {
			Snapshotter string        `toml:"snapshotter"`
			Registry    registryTable `toml:"registry"`
		} `toml:"io.containerd.cri.v1.images"`
		Runtime struct {
			CNI struct {
				BinDirs []string `toml:"bin_dirs"`
			} `toml:"cni"`
		} `toml:"io.containerd.cri.v1.runtime"`
		Legacy   *oldTable `toml:"io.containerd.grpc.v1.cri"`
		Version1 *oldTable `toml:"cri"`
	} `toml:"plugins"`
}

// Read returns the drop-ins in a directory, in the order in which they apply. One that cannot be used says so itself.
func Read(dir string) ([]File, error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var files []File
	for _, entry := range entries {
		if name := entry.Name(); strings.HasSuffix(name, ".toml") && !strings.HasPrefix(name, ".") {
			files = append(files, ReadFile(filepath.Join(dir, name)))
		}
	}
	return files, err
}

// ReadFile reads one file of containerd's configuration.
func ReadFile(path string) File {
	f := File{Name: filepath.Base(path)}
	data, err := usertoml.Read(path)
	if f.content = string(data); err == nil {
		err = f.parse(data, filepath.Dir(path))
	}
	f.fault = err
	return f
}

func (f *File) parse(data []byte, dir string) error {
	var doc document
	if err := toml.Unmarshal(data, &doc); err != nil {
		return usertoml.Explain(err)
	}
	images, old := doc.Plugins.Images, doc.Plugins.Legacy
	if doc.Version < 2 {
		old = cmp.Or(old, doc.Plugins.Version1)
	}
	f.legacy = doc.Version == 1 || doc.Version == 2 || doc.Version == 0 && old != nil
	f.Settings = Settings{images.Snapshotter, images.Registry.ConfigPath, len(images.Registry.Mirrors) > 0, doc.Plugins.Runtime.CNI.BinDirs}
	if old != nil && doc.Version < 4 {
		old.moveTo(&f.Settings)
	}
	if len(doc.Imports) == 0 {
		return nil
	}
	// containerd reads a copy, from which a relative path would lead nowhere.
	var tree map[string]any
	err := toml.Unmarshal(data, &tree)
	if err == nil {
		tree["imports"] = usertoml.Absolute(tree["imports"], dir)
		data, err = toml.Marshal(tree)
	}
	f.content = string(data)
	return err
}

func same(a, b File) bool {
	return a.Name == b.Name && a.content == b.content && fmt.Sprint(a.fault) == fmt.Sprint(b.fault)
}

// Merged returns the settings as containerd sees them after all the files.
func Merged(files []File) (all Settings) {
	for _, f := range files {
		all.Snapshotter, all.HostsPath = cmp.Or(f.Snapshotter, all.Snapshotter), cmp.Or(f.HostsPath, all.HostsPath)
		all.OldMirrors, all.CNIDirs = all.OldMirrors || f.OldMirrors, append(all.CNIDirs, f.CNIDirs...)
	}
	return all
}

// Write makes dir hold exactly these files, for root alone since they may have passwords, and returns their paths.
func Write(dir string, files []File) (paths []string, err error) {
	if err := durable.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	for _, f := range files {
		paths = append(paths, filepath.Join(dir, f.Name))
		if err := durable.WriteFile(filepath.Join(dir, f.Name), []byte(f.content), 0o600); err != nil {
			return nil, err
		}
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if path := filepath.Join(dir, entry.Name()); !slices.Contains(paths, path) {
			err = errors.Join(err, durable.Remove(path))
		}
	}
	return paths, err
}
