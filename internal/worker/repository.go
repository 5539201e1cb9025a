package worker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/profile"
	"atoll.dev/atoll/internal/supervise"
	"atoll.dev/atoll/internal/worker/dropins"
	"atoll.dev/atoll/internal/worker/mirrors"
)

// derivedHosts is where containerd looks first for a registry's hosts.toml. It reads them anew for each pull.
func (w *Worker) derivedHosts() string { return filepath.Join(w.composedDir(), "certs.d") }

// hostsRoots are k0s's place for hosts.toml files and containerd's own two, unless a drop-in names others.
func hostsRoots(s dropins.Settings) mirrors.Roots {
	if s.HostsPath != "" {
		return filepath.SplitList(s.HostsPath)
	}
	return mirrors.Roots{filepath.Join(layout.ContainerdDropIns, "certs.d"), "/etc/containerd/certs.d", "/etc/docker/certs.d"}
}

// useRepository has containerd ask the repository first, from before the kubelet's first pull.
func (p *programs) useRepository(s profile.Settings) error {
	// The loop reports what fails here, which is no reason to keep the node from starting.
	_ = p.syncRegistries(s.ImageRepository)
	p.group.Loop(supervise.Loop{Name: "registries", Every: pollUsersFiles, Run: func(context.Context) error { return p.syncRegistries(s.ImageRepository) }})
	return nil
}

func (w *Worker) syncRegistries(repository string) error {
	unheeded := func(because, instead string) error {
		if repository == "" {
			return nil
		}
		return health.Warning(fmt.Errorf("spec.images.repository has no effect on this node, as %s; %s", because, instead))
	}
	if w.CRISocket != "" {
		return unheeded("its runtime is given by --cri-socket", "make "+repository+" a mirror in that runtime's own settings")
	}
	if _, err := os.Stat(w.composedConfig()); err != nil {
		return unheeded(layout.ContainerdConfig+" is your own", "make "+repository+" a mirror there, or delete the file and restart the daemon")
	}
	files, err := dropins.Read(w.composedDropIns())
	if err != nil {
		return err
	}
	settings := dropins.Merged(files)
	roots := hostsRoots(settings)
	if settings.OldMirrors && (repository != "" || !roots[:1].Empty()) {
		return health.Warning(fmt.Errorf("a drop-in sets registry.mirrors, so containerd heeds neither spec.images.repository nor %s; move those mirrors to hosts.toml files there", roots[0]))
	}
	return errors.Join(roots.Derive(w.derivedHosts(), repository), roots.Check())
}
