package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/internal/rollout/kube"
)

// Access is a connection to one controller that serves the API.
type Access struct {
	Host *HostFacts
	Node Node
	API  *kube.Client

	s *session
}

// Access connects to the controllers alone, so that it works while workers are down. The caller closes it.
func (e *Engine) Access(ctx context.Context) (*Access, error) {
	s := e.open(ctx, filter(e.cluster().Spec.Hosts, v1beta1.Host.IsController), unlocked)
	a, err := s.access(s.ctx)
	if err != nil {
		s.close()
	}
	return a, err
}

func (s *session) access(ctx context.Context) (*Access, error) {
	hosts := s.observeHosts(ctx, s.observeServing)
	if problems := checkOwnership(hosts, s.ownName(hosts), s.RenamedFrom); len(problems) > 0 {
		return nil, s.refusal(problems)
	}
	var reasons []error
	for _, leaving := range []bool{false, true} {
		for _, h := range filter(hosts, func(h *HostFacts) bool { return h.Reset == leaving }) {
			switch {
			case h.Serves:
				api, err := s.link(h).client(ctx)
				return &Access{Host: h, Node: s.link(h).Node, API: api, s: s}, err
			case h.Unreachable != nil:
				reasons = append(reasons, onHost(h, h.Unreachable))
			case !h.holdsCluster():
				reasons = append(reasons, onHost(h, errors.New("it has no controller yet; run `atoll cluster apply`")))
			default:
				reasons = append(reasons, onHost(h, fmt.Errorf("its API does not answer: %s", cmp.Or(strings.Join(h.Installed.Troubles, "; "), "the service is stopped"))))
			}
		}
	}
	return nil, fmt.Errorf("no controller serves the API:\n%w", errors.Join(reasons...))
}

// ownName is the file's name for the cluster, or whatever the host has recorded if the caller has no file.
func (s *session) ownName(hosts []*HostFacts) string {
	if s.AnyName {
		return hosts[0].Record.Cluster
	}
	return s.cluster().Metadata.Name
}

func (s *session) refusal(problems []*Problem) *Refusal {
	found := &planner{Plan: &Plan{}, file: s.File}
	found.add(problems...)
	return &Refusal{Problems: found.Problems}
}

// HookLines lists the hooks that an action calls on this controller.
func (a *Access) HookLines(action v1beta1.Action) []string {
	return HookLines(a.s.File, a.Host.Host, action)
}

// Close ends the connections.
func (a *Access) Close() { a.s.close() }

// Kubeconfig returns the administrator's kubeconfig. server is a host, host:port or URL, or empty for the likeliest way to the API from here.
func (a *Access) Kubeconfig(ctx context.Context, naming kube.Naming) ([]byte, error) {
	kubeconfig, err := a.Node.Kubeconfig(ctx)
	if err != nil {
		return nil, onHost(a.Host, err)
	}
	settings, err := a.s.Driver.Settings(a.Host.Installed.Setup.Config, a.Host.Host)
	if err != nil {
		return nil, onHost(a.Host, err)
	}
	if naming.Server == "" && settings.External == "" && len(settings.Virtual) > 0 {
		naming.Server = settings.Virtual[0]
	}
	// The cluster's network may be closed to this machine, which is known to reach the SSH address.
	if ssh := a.Host.SSH; naming.Server == "" && settings.External == "" && !settings.OnlyOnAddress && ssh != nil && ssh.Bastion == nil {
		if addr, err := netip.ParseAddr(ssh.Address); err == nil && !addr.IsLoopback() {
			naming.Server = ssh.Address
		}
	}
	if naming.Server != "" && !strings.Contains(naming.Server, "://") {
		if _, _, err := net.SplitHostPort(naming.Server); err != nil {
			naming.Server = net.JoinHostPort(strings.Trim(naming.Server, "[]"), strconv.Itoa(int(settings.APIPort)))
		}
		naming.Server = "https://" + naming.Server
	}
	metadata := a.s.cluster().Metadata
	naming.Cluster, naming.User = cmp.Or(naming.Cluster, metadata.Name), cmp.Or(naming.User, metadata.User)
	return kube.Rename(kubeconfig, naming)
}

// Backup hands an archive of the cluster to save, and holds the controller's lock meanwhile.
// It is verified on the way: the archive's reader ends in an error unless all of it is sound.
func (a *Access) Backup(withImages bool, save func(archive io.Reader) error) error {
	s, h := a.s, a.Host
	if err := s.lock(h.Host, s.link(h)); err != nil {
		return onHost(h, err)
	}
	defer s.Report.Idle(h.Label(), "")
	if err := s.hooks(s.ctx, h, v1beta1.ActionConnect, v1beta1.After); err != nil {
		return onHost(h, err)
	}
	return s.explain(onHost(h, s.around(s.ctx, h, v1beta1.ActionBackup, func() error {
		s.Report.Doing(h.Label(), "taking the backup")
		archive, sink := io.Pipe()
		defer archive.Close()
		go func() { _ = sink.CloseWithError(a.streamBackup(sink, withImages)) }()
		return save(archive)
	})))
}

func (a *Access) streamBackup(to io.Writer, withImages bool) error {
	received, sink := io.Pipe()
	verdict := make(chan error, 1)
	go func() {
		_, err := a.s.Driver.InspectBackup(received)
		_, _ = io.Copy(io.Discard, received)
		verdict <- err
	}()
	warnings, err := a.Node.Backup(a.s.ctx, io.MultiWriter(to, sink), withImages)
	_ = sink.Close()
	a.s.tell(a.Host, warnings)
	return cmp.Or(err, <-verdict)
}
