//go:build linux

// Package preflight checks whether this host can run a node. Its probes change
// nothing and look up no names. What cannot be known is never a rejection.
package preflight

import (
	"cmp"
	"io/fs"
	"net/netip"
	"os"
	"strings"
	"time"

	"atoll.dev/atoll/internal/host/firewall"
	"atoll.dev/atoll/internal/host/layout"
)

// Options say what the host is to run.
type Options struct {
	Controller, Worker bool
	// DataDir need not exist yet. Empty means the default.
	DataDir string
	// PodPrefix is the pod range that the firewall must forward. Unset means the default.
	PodPrefix netip.Prefix
}

// Run probes this host.
func Run(o Options) Report {
	h := host{files: os.DirFS("/"), release: kernelRelease()}
	paths := layout.Paths{Data: cmp.Or(o.DataDir, layout.DefaultDataDir)}

	report := Report{
		h.kernel(o), h.memory(o), h.swap(), freeDisk(o, paths.Data), dataFileSystem(paths.Data),
		openFiles(), hostname(os.Hostname()), clock(time.Now()),
	}
	if !o.Worker {
		return report
	}
	report = append(report, user(os.Geteuid()), programFileSystem(paths.Bin()), containerFileSystem(paths.ContainerdRoot()))
	report = append(report, h.cgroups()...)
	report = append(report, h.namespaces()...)
	report = append(report, h.features()...)
	return append(report, forwarding(firewall.Inspect(firewall.Query{PodPrefix: o.PodPrefix}))...)
}

// host is what the kernel says about itself in files.
type host struct {
	files   fs.FS
	release string
}

// read returns "" for a file that cannot be read.
func (h host) read(path string) string {
	content, _ := fs.ReadFile(h.files, strings.TrimPrefix(path, "/"))
	return string(content)
}

func (h host) exists(path string) bool {
	_, err := fs.Lstat(h.files, strings.TrimPrefix(path, "/"))
	return err == nil
}
