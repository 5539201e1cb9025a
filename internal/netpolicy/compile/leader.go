package compile

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/kubewatch"
	"atoll.dev/atoll/internal/netpolicy"
	"atoll.dev/atoll/internal/nodefeed"
	"atoll.dev/atoll/internal/supervise"
)

const (
	writers    = 8
	writeLimit = 30 * time.Second
	// After a pass the leader rests as long as that took, within these bounds, so that changes come in batches.
	shortestRest, longestRest = 20 * time.Millisecond, 2 * time.Second
)

// Leader publishes the feeds.
type Leader struct {
	Client kubernetes.Interface
	Nodes  *kubewatch.Cache[*corev1.Node]
	// PodRanges are the cluster's, and DNS is as in Cluster.
	PodRanges []netip.Prefix
	DNS       netip.Addr
}

// term is a Leader at work.
type term struct {
	Leader
	changed   supervise.Trigger
	publisher nodefeed.Publisher[netpolicy.Feed]
	policies  *kubewatch.Cache[*networkingv1.NetworkPolicy]

	// watching runs the caches of pods and namespaces, which are nil while there is no policy.
	watching   *supervise.Group
	pods       *kubewatch.Cache[*corev1.Pod]
	namespaces *kubewatch.Cache[*corev1.Namespace]

	compiler  Compiler
	published map[string]publication
	restUntil time.Time
}

// publication is a feed that a node was given, and the version that its ConfigMap had before.
type publication struct {
	feed    netpolicy.Feed
	node    string
	version string
}

// Start publishes until the group stops.
func (l Leader) Start(g *supervise.Group) {
	t := &term{
		Leader: l, changed: supervise.NewTrigger(), watching: g.Sub(),
		publisher: nodefeed.NewPublisher[netpolicy.Feed](g, l.Client, nodefeed.Policy),
		policies: kubewatch.Start(g, kubewatch.Source[*networkingv1.NetworkPolicy]{
			Client: l.Client.NetworkingV1().RESTClient(), Resource: "networkpolicies", Example: &networkingv1.NetworkPolicy{},
			Trim: func(p *networkingv1.NetworkPolicy) { p.Annotations = nil },
		}),
	}
	g.OnStop(t.watching.Stop)
	l.Nodes.Notify(g, t.changed)
	t.policies.Notify(g, t.changed)
	t.publisher.Notify(g, t.changed)
	g.Loop(supervise.Loop{Name: "policy-compiler", Needs: []string{component.APIServer}, Every: 10 * time.Minute, Trigger: t.changed, Run: t.run})
}

func (t *term) run(ctx context.Context) error {
	if !t.Nodes.Synced() || !t.policies.Synced() || !t.publisher.Synced() {
		return health.ErrStarting
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(time.Until(t.restUntil)):
	}
	began := time.Now()
	defer func() { t.restUntil = time.Now().Add(min(max(time.Since(began), shortestRest), longestRest)) }()

	nodes := t.Nodes.List()
	cluster := Cluster{Policies: t.policies.List(), Ranges: t.nodeRanges(nodes), DNS: t.DNS}
	if t.watchPods(len(cluster.Policies) > 0); t.pods != nil {
		if !t.pods.Synced() || !t.namespaces.Synced() {
			return errors.Join(health.ErrStarting, t.publish(ctx, nodes, t.pending(nodes, cluster.Policies)))
		}
		// The policies are read again after the pods, so that no pod is published without a policy that came before it.
		cluster.Pods, cluster.Namespaces = t.pods.List(), t.namespaces.List()
		cluster.Policies = t.policies.List()
	}
	feeds, unreadable := t.compiler.Feeds(cluster)
	if err := t.publish(ctx, nodes, feeds); err != nil {
		return err
	}
	return health.Warning(unreadable)
}

func (t *term) nodeRanges(nodes []*corev1.Node) map[string][]netip.Prefix {
	ranges := map[string][]netip.Prefix{}
	for _, node := range nodes {
		ranges[node.Name] = nil
	}
	for _, cluster := range t.PodRanges {
		for node, share := range kubewatch.PodRanges(nodes, cluster) {
			ranges[node] = append(ranges[node], share)
		}
	}
	return ranges
}

func (t *term) watchPods(needed bool) {
	if !needed {
		t.watching.Stop()
		t.pods, t.namespaces = nil, nil
		return
	}
	if t.pods != nil {
		return
	}
	core := t.Client.CoreV1().RESTClient()
	t.pods = kubewatch.Start(t.watching, kubewatch.Source[*corev1.Pod]{
		Client: core, Resource: "pods", Example: &corev1.Pod{}, Trim: TrimPod,
		Fields: "spec.nodeName!=,spec.hostNetwork=false,status.phase!=Succeeded,status.phase!=Failed",
		Same: func(a, b *corev1.Pod) bool {
			return a.UID == b.UID && maps.Equal(a.Labels, b.Labels) && slices.Equal(a.Status.PodIPs, b.Status.PodIPs)
		},
	})
	t.namespaces = kubewatch.Start(t.watching, kubewatch.Source[*corev1.Namespace]{
		Client: core, Resource: "namespaces", Example: &corev1.Namespace{},
		Same: func(a, b *corev1.Namespace) bool { return maps.Equal(a.Labels, b.Labels) },
	})
	t.pods.Notify(t.watching, t.changed)
	t.namespaces.Notify(t.watching, t.changed)
}

// pending tells the nodes that have no rules to hold new pods back, as reading all pods takes a while.
func (t *term) pending(nodes []*corev1.Node, policies []*networkingv1.NetworkPolicy) map[string]netpolicy.Feed {
	feeds, notice := map[string]netpolicy.Feed{}, netpolicy.Feed{Pending: true, Namespaces: guardedNamespaces(policies)}
	for _, node := range nodes {
		if last, known := t.published[node.Name]; t.version(node) == "" || known && (last.feed.Pending || !last.feed.Active()) {
			feeds[node.Name] = notice
		}
	}
	return feeds
}

func (t *term) version(node *corev1.Node) string {
	if cm, ok := t.publisher.Get(metav1.NamespaceSystem + "/" + nodefeed.Policy.ConfigMapName(node.Name)); ok {
		return cm.ResourceVersion
	}
	return ""
}

// publish encodes a feed only if it or its ConfigMap has changed.
func (t *term) publish(ctx context.Context, nodes []*corev1.Node, feeds map[string]netpolicy.Feed) error {
	next, problems := map[string]publication{}, make([]error, len(nodes))
	var writing errgroup.Group
	writing.SetLimit(writers)
	for i, node := range nodes {
		feed, ok := feeds[node.Name]
		if !ok {
			continue
		}
		next[node.Name] = publication{feed: feed, node: string(node.UID), version: t.version(node)}
		if !reflect.DeepEqual(next[node.Name], t.published[node.Name]) {
			writing.Go(func() error {
				problems[i] = t.write(ctx, node, feed)
				return problems[i]
			})
		}
	}
	first, failed := writing.Wait(), 0
	for i, node := range nodes {
		if problems[i] != nil {
			delete(next, node.Name)
			failed++
		}
	}
	t.published = next
	if first != nil {
		return fmt.Errorf("%d of %d nodes keep their earlier network policies: %w", failed, len(nodes), first)
	}
	return nil
}

func (t *term) write(ctx context.Context, node *corev1.Node, feed netpolicy.Feed) error {
	ctx, cancel := context.WithTimeout(ctx, writeLimit)
	defer cancel()
	err := t.publisher.Publish(ctx, node, feed)
	if apierrors.HasStatusCause(err, metav1.CauseTypeTooLong) || apierrors.IsRequestEntityTooLargeError(err) {
		return fmt.Errorf("the rules for %s do not fit in a ConfigMap; use fewer different peers in the policies for its pods: %w", node.Name, err)
	}
	return err
}
