package autopilot

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"atoll.dev/atoll/api/autopilot/v1beta2"
	"atoll.dev/atoll/internal/autopilot/order"
	"atoll.dev/atoll/internal/controlplane/identity"
	"atoll.dev/atoll/internal/rollout/kube"
	"atoll.dev/atoll/internal/version"
)

// Member is a controller or a Node, as a plan names it.
type Member struct {
	Name   string
	Labels labels.Set
	// Host is the controller for a Node that runs on one, and Report is the host's.
	Host   order.Host
	Report order.Report
	// Node is nil on a controller that runs no pods.
	Node *kube.Node
	// Closed says that a plan has cordoned the Node.
	Closed bool
	// API is the host:port of a controller's own API server.
	API string
}

func (m Member) version() version.Number {
	number, _ := version.Parse(m.Report.Version)
	return number
}

// Site is the cluster's hosts, in order. Who is a controller is taken from the records, which no node can write.
type Site struct{ Controllers, Nodes []Member }

// Survey reads the site, never from a cache.
func Survey(ctx context.Context, api *kube.Client) (Site, error) {
	records, err := identity.Registry{Client: api}.Load(ctx)
	if err != nil {
		return Site{}, err
	}
	controlNodes, err := ResourcesOf(api.Dynamic).ControlNodes.List(ctx)
	if err != nil && !apierrors.IsNotFound(err) {
		return Site{}, err
	}
	nodes, err := api.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return Site{}, err
	}
	return newSite(records, controlNodes, nodes.Items), nil
}

func newSite(records identity.Records, controlNodes []*v1beta2.ControlNode, nodes []corev1.Node) (s Site) {
	for _, c := range records.Controllers {
		m := Member{Name: c.Name, Host: order.Host{Name: c.Name, Controller: true}, API: cmp.Or(c.OwnAPI, c.API)}
		if i := slices.IndexFunc(controlNodes, func(n *v1beta2.ControlNode) bool { return n.Name == c.Name }); i >= 0 {
			m.Labels, m.Report = controlNodes[i].Labels, order.ReportIn(controlNodes[i].Annotations)
		}
		s.Controllers = append(s.Controllers, m)
	}
	for _, node := range nodes {
		m := Member{Name: node.Name, Labels: node.Labels, Host: order.Host{Name: node.Name}, Report: order.ReportIn(node.Annotations), Node: new(kube.Summarise(&node))}
		_, m.Closed = node.Annotations[closedAnnotation]
		pin, _ := records.Pin(node.Name)
		if c := find(s.Controllers, pin.Controller); c != nil {
			m.Host, m.Report, c.Node, c.Closed = c.Host, c.Report, m.Node, m.Closed
		}
		s.Nodes = append(s.Nodes, m)
	}
	for _, members := range [][]Member{s.Controllers, s.Nodes} {
		slices.SortFunc(members, func(a, b Member) int { return cmp.Compare(a.Name, b.Name) })
	}
	return s
}

func find(members []Member, name string) *Member {
	if i := slices.IndexFunc(members, func(m Member) bool { return m.Name == name }); i >= 0 {
		return &members[i]
	}
	return nil
}

// Hosts has each host once.
func (s Site) Hosts() []Member {
	return slices.Concat(s.Controllers, slices.DeleteFunc(slices.Clone(s.Nodes), func(m Member) bool { return m.Host.Controller }))
}

// hasRoomBeside reports whether a node's pods could move to one that is not busy. With nil for busy, it asks about the time after the plan's cordons.
func (s Site) hasRoomBeside(node *kube.Node, busy func(node string) bool) bool {
	var nodes []kube.Node
	for _, m := range s.Nodes {
		if busy == nil && (m.Closed || m.Node.Reopening()) {
			nodes = append(nodes, kube.Node{Name: m.Name, Ready: true})
		} else if busy == nil || !busy(m.Name) {
			nodes = append(nodes, *m.Node)
		}
	}
	return node != nil && node.WorthDraining(nodes)
}

// entry is one host in one command.
type entry struct {
	*v1beta2.NodeStatus
	index        int
	command      v1beta2.Command
	asController bool
	// member is nil for a host that the cluster lacks.
	member *Member
}

// entries lists those of all commands in the order in which they run.
func (s Site) entries(status *v1beta2.PlanStatus) (all []entry) {
	if status.Started == nil || len(status.Commands) != len(status.Started.Commands) {
		return nil
	}
	for index, command := range status.Started.Commands {
		hosts := status.Commands[index].Hosts()
		for i := range hosts.Controllers {
			all = append(all, entry{&hosts.Controllers[i], index, command, true, find(s.Controllers, hosts.Controllers[i].Name)})
		}
		for i := range hosts.Workers {
			all = append(all, entry{&hosts.Workers[i], index, command, false, find(s.Nodes, hosts.Workers[i].Name)})
		}
	}
	return all
}

func (e entry) set(state v1beta2.NodeState, step v1beta2.Step, detail string) {
	if e.State != state || e.Step != step {
		e.LastUpdatedTimestamp = metav1.Now().Rfc3339Copy()
	}
	e.State, e.Step, e.Detail = state, step, detail
}

func (e entry) unfinished() bool {
	return e.State == v1beta2.SignalPending || e.State == v1beta2.SignalSent
}

func (e entry) task() order.Task {
	t := order.Task{Command: e.index, Download: e.command.Payload().Platforms[e.member.Report.Platform]}
	if update := e.command.K0sUpdate; update != nil {
		target, _ := version.Parse(update.Version)
		t.Version, t.Force, t.TrialSeconds = target.String(), update.ForceUpdate, int(update.TrialLimit().Seconds())
	}
	return t
}
