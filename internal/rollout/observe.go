package rollout

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"sync"
	"time"

	"atoll.dev/atoll/internal/clusterfile"
	"atoll.dev/atoll/internal/remote"
	"atoll.dev/atoll/internal/rollout/kube"
	"atoll.dev/atoll/internal/rollout/machine"
)

const (
	// A host on the cluster's network answers in milliseconds; this leaves room for two lost packets.
	dialLimit = 4 * time.Second
	pingLimit = 10 * time.Second
)

// observe gathers the facts. It changes nothing.
func (s *session) observe(ctx context.Context) (*Facts, error) {
	if err := s.inspectBackup(); err != nil {
		return nil, err
	}
	f := &Facts{Backup: s.backup, Hosts: s.observeHosts(ctx, s.observeFully)}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	var err error
	if f.Config, err = clusterConfig(s.File, f); err != nil {
		return nil, err
	}
	if f.Settings, err = s.Driver.Settings(f.Config, append(s.cluster().Controllers(), s.hosts[0])[0]); err != nil {
		return nil, err
	}
	var wait sync.WaitGroup
	wait.Go(func() { s.observeReach(ctx, f) })
	defer wait.Wait()
	if serving := filter(f.Hosts, func(h *HostFacts) bool { return h.Serves }); len(serving) > 0 {
		f.Cluster, err = s.observeCluster(ctx, serving[0], f)
		return f, onHost(serving[0], err)
	}
	return f, nil
}

func (s *session) observeHosts(ctx context.Context, observe func(context.Context, *HostFacts) error) []*HostFacts {
	hosts := make([]*HostFacts, len(s.hosts))
	for i, declared := range s.hosts {
		hosts[i] = &HostFacts{Host: declared, Unreachable: s.links[declared.Path()].err}
	}
	_ = each(filter(hosts, (*HostFacts).known), s.limit(), func(h *HostFacts) error {
		s.Report.Looking(h.Label(), "checking")
		defer s.Report.Idle(h.Label(), "")
		h.Unreachable = observe(ctx, h)
		return nil
	})
	return hosts
}

// observeInstallation learns whose the host is.
func (s *session) observeInstallation(ctx context.Context, h *HostFacts) (err error) {
	l := s.link(h)
	if h.Installed, err = l.Observe(ctx); err != nil {
		return err
	}
	h.Record, err = readRecord(ctx, l.conn)
	return err
}

// observeServing also learns whether it serves the API.
func (s *session) observeServing(ctx context.Context, h *HostFacts) error {
	if err := s.observeInstallation(ctx, h); err != nil || !h.holdsCluster() || !h.Installed.Running {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, pingLimit)
	defer cancel()
	api, err := s.link(h).client(ctx)
	h.Serves = err == nil && api.Ping(ctx) == nil
	return nil
}

func (s *session) observeFully(ctx context.Context, h *HostFacts) (err error) {
	if err := s.observeServing(ctx, h); err != nil || !h.known() {
		return err
	}
	conn := s.link(h).conn
	if h.Machine, err = machine.Observe(ctx, conn); err != nil || h.Machine.Kernel != "Linux" {
		return err
	}
	h.Unreadable = s.gatherSources(ctx, h)
	paths := []string{h.K0sInstallPath, h.stagingPath()}
	dirs := []string{path.Dir(h.K0sInstallPath), h.DataDir}
	for _, file := range h.Files {
		paths, dirs = append(paths, file.Path), append(dirs, path.Dir(file.Path))
	}
	states, err := conn.Stat(ctx, paths...)
	if err != nil {
		return err
	}
	h.Executable.Installed, h.Executable.Staged = states[0], states[1]
	for i := range h.Files {
		h.Files[i].Found = states[2+i]
	}
	h.Machine.Disks, err = machine.ObserveDisks(ctx, conn, slices.Compact(slices.Sorted(slices.Values(dirs))))
	return err
}

func (s *session) inspectBackup() error {
	if s.Restore == nil || s.backup != nil {
		return nil
	}
	s.Report.Looking("", "verifying the backup")
	defer s.Report.Idle("", "")
	archive, err := s.Restore()
	if err != nil {
		return err
	}
	defer archive.Close()
	backup, err := s.Driver.InspectBackup(archive)
	if err != nil {
		return fmt.Errorf("the backup cannot be restored, so nothing was changed: %w", err)
	}
	s.backup = &backup
	return nil
}

// clusterConfig returns the file's config. A file without one leaves the cluster with the one it has.
func clusterConfig(file *clusterfile.File, f *Facts) ([]byte, error) {
	if file.HasK0sConfig() {
		return file.ConfigSource(), nil
	}
	for _, h := range f.Hosts {
		if h.holdsCluster() && len(bytes.TrimSpace(h.Installed.Setup.Config)) > 0 {
			config, err := clusterfile.SharedConfig(h.Installed.Setup.Config)
			return config, onHost(h, err)
		}
	}
	if f.Backup != nil {
		return clusterfile.SharedConfig(f.Backup.Config)
	}
	// Somebody has placed one beforehand.
	if hosts := f.controllers(); len(hosts) > 0 && len(bytes.TrimSpace(hosts[0].Installed.Setup.Config)) > 0 {
		config, err := clusterfile.SharedConfig(hosts[0].Installed.Setup.Config)
		return config, onHost(hosts[0], err)
	}
	return nil, nil
}

// observeReach has each host's sshd dial the addresses that the controllers may get.
func (s *session) observeReach(ctx context.Context, f *Facts) {
	_ = each(filter(f.Hosts, (*HostFacts).staying), s.limit(), func(from *HostFacts) error {
		var targets []netip.AddrPort
		for _, to := range f.controllers() {
			candidates, _ := f.candidates(to)
			for _, candidate := range candidates {
				targets = append(targets, f.ports(from, to, candidate.Addr())...)
			}
		}
		var wait sync.WaitGroup
		defer wait.Wait()
		if front, _ := f.front(); front != "" {
			wait.Go(func() { from.FrontReach = dial(ctx, s.link(from).conn, front) })
		}
		var mu sync.Mutex
		from.Reach = map[netip.AddrPort]Reach{}
		return each(targets, 0, func(target netip.AddrPort) error {
			reach := dial(ctx, s.link(from).conn, target.String())
			mu.Lock()
			defer mu.Unlock()
			from.Reach[target] = reach
			return nil
		})
	})
}

func dial(ctx context.Context, from *remote.Host, target string) Reach {
	ctx, cancel := context.WithTimeout(ctx, dialLimit)
	defer cancel()
	conn, err := from.DialContext(ctx, "tcp", target)
	switch {
	case err == nil:
		_ = conn.Close()
		return Open
	case errors.Is(err, remote.ErrRefused):
		return Closed
	case errors.Is(err, remote.ErrUnreachable):
		return Silent
	}
	return Untried
}

func (s *session) observeCluster(ctx context.Context, controller *HostFacts, f *Facts) (*ClusterFacts, error) {
	l, c := s.link(controller), &ClusterFacts{}
	api, err := l.client(ctx)
	if err != nil {
		return nil, err
	}
	if c.Nodes, err = api.Nodes(ctx); err != nil {
		return nil, err
	}
	if c.LocalVolumes, err = api.LocalVolumes(ctx); err != nil {
		return nil, err
	}
	if c.Members, err = l.Members(ctx, api); err != nil {
		return nil, err
	}
	if c.NodeKeys, err = s.Driver.NodeKeys(ctx, api); err != nil {
		return nil, err
	}
	if c.Updating, err = s.Driver.Updating(ctx, api); err != nil {
		return nil, err
	}
	if minor := f.newMinor(); minor > 0 {
		if c.RemovedInUse, err = api.RemovedInUse(ctx, minor); err != nil {
			return nil, err
		}
	}
	if c.Applied, err = api.Applied(ctx); err != nil && !errors.Is(err, kube.ErrDamaged) {
		return nil, err
	}
	for _, object := range s.File.Manifests {
		if !api.Current(ctx, object) {
			c.StaleManifests = append(c.StaleManifests, object)
		}
	}
	if declaresLiveConfig(s.File) {
		c.LiveConfigDiffers, err = s.Driver.LiveConfigDiffers(ctx, api, f.Config)
		return c, err
	}
	return c, nil
}
