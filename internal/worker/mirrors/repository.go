package mirrors

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/core/remotes/docker"
	"github.com/containerd/containerd/v2/core/remotes/docker/config"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/host/durable"
)

// anyRegistry is the directory that containerd falls back on.
const anyRegistry = "_default"

// Roots are the directories in which users keep one directory for each registry, in the order in which containerd looks.
type Roots []string

// lookUp returns what containerd would use for a registry.
func (r Roots) lookUp(registry string) hosts {
	for _, root := range r {
		if dir, err := config.HostDirFromRoot(root)(registry); err == nil {
			h, _ := readHosts(dir) // Check reports it.
			return h
		}
	}
	return hosts{}
}

// dirs lists the registries' directories.
func (r Roots) dirs() (found []string) {
	for _, root := range r {
		entries, _ := os.ReadDir(root)
		for _, entry := range entries {
			if info, err := os.Stat(filepath.Join(root, entry.Name())); err == nil && info.IsDir() {
				found = append(found, filepath.Join(root, entry.Name()))
			}
		}
	}
	return found
}

// Empty reports whether no registry has a directory.
func (r Roots) Empty() bool { return len(r.dirs()) == 0 }

// Check names the files that containerd passes over with no more than a line in its log.
func (r Roots) Check() error {
	var problems []error
	for _, dir := range r.dirs() {
		_, err := readHosts(dir)
		problems = append(problems, err)
	}
	return errors.Join(problems...)
}

// Derive fills a root that containerd looks in first. For each registry it has what the user's roots
// have, with the repository before it. Without a repository it is empty, and the user's files count as they are.
func (r Roots) Derive(root, repository string) error {
	wanted := map[string]hosts{}
	if repository != "" {
		host, prefix, _ := v1beta1.SplitRepository(repository)
		first := r.lookUp(host).below(host, prefix)
		names := []string{anyRegistry}
		for _, dir := range r.dirs() {
			names = append(names, filepath.Base(dir))
		}
		for _, name := range names {
			h := r.lookUp(name)
			h.mirrors = slices.Concat(first, h.mirrors)
			wanted[name] = h
		}
	}
	var problems []error
	// anyRegistry goes in last: before a registry's own directory stands, it would hide the user's.
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(wanted)), func(name string) bool { return name == anyRegistry })
	for _, name := range append(names, anyRegistry) {
		if h, found := wanted[name]; found {
			problems = append(problems, h.write(filepath.Join(root, name)))
		}
	}
	entries, _ := os.ReadDir(root)
	for _, entry := range entries {
		if _, found := wanted[entry.Name()]; !found {
			problems = append(problems, os.RemoveAll(filepath.Join(root, entry.Name())))
		}
	}
	return errors.Join(problems...)
}

// below returns the ways to a registry as mirrors whose images all lie below a prefix.
func (h hosts) below(registry, prefix string) []endpoint {
	server := h.server
	if server.URL == "" && docker.IsLocalhost(registry) {
		// As containerd does by itself, this tries TLS and then does without.
		server.URL, server.SkipVerify = "http://"+registry, new(true)
	} else if server.URL == "" && registry == "docker.io" {
		server.URL = "registry-1.docker.io"
	}
	server.URL = cmp.Or(server.URL, registry)
	var ways []endpoint
	for _, way := range append(slices.Clone(h.mirrors), server) {
		u, err := way.parseURL()
		if err != nil {
			continue
		}
		if u.Path = path.Clean("/" + u.Path); !way.OverridePath && !strings.HasSuffix(u.Path, "/v2") {
			u.Path = path.Join(u.Path, "v2")
		}
		way.URL, way.OverridePath = u.JoinPath(prefix).String(), true
		if len(way.Capabilities) == 0 {
			way.Capabilities = []string{"pull", "resolve"}
		}
		ways = append(ways, way)
	}
	return ways
}

// write is for root alone, as a header may hold a password.
func (h hosts) write(dir string) error {
	text, err := h.encode()
	if err == nil {
		err = durable.MkdirAll(dir, 0o700)
	}
	if err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(dir, hostsFile), text, 0o600)
}
