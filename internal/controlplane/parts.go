package controlplane

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/controlplane/dynamicconfig"
	"atoll.dev/atoll/internal/controlplane/etcdmember"
	"atoll.dev/atoll/internal/controlplane/leader"
	"atoll.dev/atoll/internal/kubewatch"
	"atoll.dev/atoll/internal/supervise"
)

// A program that does not work after this long with new settings gets its old ones back.
const trialLimit = 2 * time.Minute

// part is something that runs on cluster-wide settings, and starts anew when those that it reads change.
type part struct {
	name string
	// differs reports whether it would run otherwise for b than for a.
	differs func(a, b *Plane) bool
	// start returns the part's process, if it has one.
	start func(ctx context.Context, p *Plane, g *supervise.Group) (*supervise.Process, error)

	group *supervise.Group
	// running is nil while the part does not run.
	running *Plane
	process *supervise.Process
}

func (pt *part) outdated(p *Plane) bool { return pt.running == nil || pt.differs(pt.running, p) }

func (pt *part) use(ctx context.Context, p *Plane) (err error) {
	if !pt.outdated(p) {
		return nil
	}
	pt.group.Stop()
	pt.running = nil
	if pt.process, err = pt.start(ctx, p, pt.group); err != nil {
		pt.group.Stop()
		return err
	}
	pt.running = p
	return nil
}

// prove waits until the part's process works.
func (pt *part) prove(ctx context.Context) error {
	if pt.process == nil {
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, trialLimit, fmt.Errorf("it is not working after %s", trialLimit))
	defer cancel()
	if err := pt.process.Trial(ctx); err != nil {
		return fmt.Errorf("%s does not start with these settings: %w", pt.name, err)
	}
	return nil
}

// parts runs all of them. Each Plane that they are given stays as it is: new settings come as a new one.
type parts struct {
	group   *supervise.Group
	current *Plane
	// list begins with the API server, and ends with what tells the nodes, which thus learn only of settings that work.
	list []*part

	nodes   *kubewatch.Cache[*corev1.Node]
	records *kubewatch.Cache[*corev1.ConfigMap]
}

func newParts(p *Plane, g *supervise.Group) *parts {
	s := &parts{group: g, current: p}
	s.list = []*part{
		{
			name:    component.APIServer,
			differs: func(a, b *Plane) bool { return !slices.Equal(a.apiServerArgs(), b.apiServerArgs()) },
			start: func(_ context.Context, p *Plane, g *supervise.Group) (*supervise.Process, error) {
				return p.startAPIServer(g)
			},
		},
		s.controllerPart(component.ControllerManager),
		s.controllerPart(component.Scheduler),
		{name: component.Konnectivity, differs: func(a, b *Plane) bool { return a.spec.Konnectivity != b.spec.Konnectivity }, start: s.startContact},
		s.metricsPart(),
		{name: "leader", differs: tellNodesOtherwise, start: s.startLeader},
	}
	for _, pt := range s.list {
		pt.group = g.Sub()
		g.OnStop(pt.group.Stop)
	}
	return s
}

func (s *parts) apiServer() *part { return s.list[0] }

func (s *parts) controllerPart(name string) *part {
	return &part{
		name: name,
		differs: func(a, b *Plane) bool {
			before, _ := a.controller(name)
			after, _ := b.controller(name)
			return !slices.Equal(before.args, after.args)
		},
		start: func(_ context.Context, p *Plane, g *supervise.Group) (*supervise.Process, error) {
			if c, enabled := p.controller(name); enabled {
				return p.startController(g, c, s.afterRoles()), nil
			}
			return nil, nil
		},
	}
}

// startContact runs all that depends on where nodes find the tunnel: its server, the certificates and the record.
func (s *parts) startContact(ctx context.Context, p *Plane, g *supervise.Group) (*supervise.Process, error) {
	if err := p.issueCertificates(); err != nil {
		return nil, err
	}
	if err := p.startTunnel(ctx, g, directory{s.nodes, s.records, p.ranges().Pods}); err != nil {
		return nil, err
	}
	g.Loop(supervise.Loop{Name: "certificates", Needs: []string{component.Disk}, Every: p.RenewalInterval(), Run: func(context.Context) error { return p.issueCertificates() }})
	g.Loop(supervise.Loop{Name: recordComponent, Needs: []string{component.APIServer, component.Etcd}, Every: time.Minute, Run: p.register})
	return nil, nil
}

func tellNodesOtherwise(a, b *Plane) bool {
	told := func(s v1beta1.ClusterSpec) v1beta1.ClusterSpec {
		return v1beta1.ClusterSpec{
			Network: s.Network, WorkerProfiles: s.WorkerProfiles, FeatureGates: s.FeatureGates,
			MetricsServer: s.MetricsServer, Extensions: s.Extensions, Images: s.Images, LocalStorage: s.LocalStorage,
		}
	}
	return !reflect.DeepEqual(told(a.spec), told(b.spec))
}

func (s *parts) startLeader(_ context.Context, p *Plane, g *supervise.Group) (*supervise.Process, error) {
	var members *etcdmember.Keeper
	if p.members != nil && !p.alone() {
		members = &etcdmember.Keeper{Client: p.objects, Members: p.members}
	}
	leader.Leader{
		Name: p.Name(), ClusterID: p.record.ClusterID, Spec: p.spec, Disabled: p.Disabled, Ranges: p.ranges(), Alone: p.alone(),
		Client: p.client, Nodes: s.nodes, Records: s.records, EtcdMembers: members, VetDNS: p.vetDNS,
		Duties: []func(*supervise.Group){
			p.startStacks(g), p.startCharts(g, s.records),
			func(g *supervise.Group) { p.leadMetricsAPI(g, s.nodes, s.records) },
			func(g *supervise.Group) { p.leadPolicies(g, s.nodes) },
			func(g *supervise.Group) { p.leadVolumes(g, s.nodes) },
			func(g *supervise.Group) { p.leadLoadBalancers(g, s.nodes) },
			func(g *supervise.Group) { p.leadUpdates(g, s.nodes) },
		},
	}.Start(g)
	return nil, nil
}

// Keep starts each part that does not run with the current settings.
func (s *parts) Keep(ctx context.Context) error {
	var problems []error
	for _, pt := range s.list {
		problems = append(problems, pt.use(ctx, s.current))
	}
	return errors.Join(problems...)
}

// Vet has the Kubernetes programs check what spec gives them.
func (s *parts) Vet(ctx context.Context, spec v1beta1.ClusterSpec) error {
	return s.current.vet(ctx, spec)
}

// Switch restarts the parts that spec changes, one by one, and takes them all back if one fails.
func (s *parts) Switch(ctx context.Context, spec v1beta1.ClusterSpec) (err error) {
	next := s.current.with(spec)
	if spec.Konnectivity != s.current.spec.Konnectivity {
		if next.hosts, err = next.apiHosts(); err != nil {
			return err
		}
	}
	if s.apiServer().outdated(next) && !next.alone() {
		turn := dynamicconfig.Turn{Client: next.client, Controller: next.Name()}
		if err := s.group.Until(ctx, "api-restart", turn.Take); err != nil {
			return err
		}
		defer turn.Pass(ctx)
	}
	for _, pt := range s.list {
		if err = pt.use(ctx, next); err == nil {
			err = pt.prove(ctx)
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err != nil {
			// A part that does not come back shows in `status` by itself.
			_ = s.Keep(ctx)
			_ = s.apiServer().prove(ctx)
			return err
		}
	}
	s.current = next
	return nil
}
