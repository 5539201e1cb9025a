package localvolume

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/kubewatch"
	"atoll.dev/atoll/internal/localvolume/nodelabel"
	"atoll.dev/atoll/internal/nodefeed"
	"atoll.dev/atoll/internal/objectevent"
	"atoll.dev/atoll/internal/supervise"
)

const (
	leaderComponent = "volume-provisioner"
	resyncInterval  = time.Minute
)

// Provisioner is the leader's part.
type Provisioner struct {
	Spec   v1beta1.ClusterSpec
	Client kubernetes.Interface
	Nodes  *kubewatch.Cache[*corev1.Node]

	events *objectevent.Teller
}

// objects are what one run goes by.
type objects struct {
	nodes   []*corev1.Node
	classes []*storagev1.StorageClass
	claims  []*corev1.PersistentVolumeClaim
	volumes []*corev1.PersistentVolume
}

// site is a node, what it has answered, and what it is to be told.
type site struct {
	*corev1.Node
	answers answers
	orders  Orders
}

// Start runs until the group stops.
func (p *Provisioner) Start(g *supervise.Group) {
	changed := supervise.NewTrigger()
	if !p.Spec.LocalVolumes().Enabled {
		p.Nodes.Notify(g, changed)
		g.Go(func(ctx context.Context) { p.rest(ctx, g, changed) })
		return
	}
	p.events = objectevent.Start(g, p.Client, ProvisionerName)
	core := p.Client.CoreV1().RESTClient()
	classes := kubewatch.Start(g, kubewatch.Source[*storagev1.StorageClass]{Client: p.Client.StorageV1().RESTClient(), Resource: "storageclasses", Example: &storagev1.StorageClass{}})
	claims := kubewatch.Start(g, kubewatch.Source[*corev1.PersistentVolumeClaim]{Client: core, Resource: "persistentvolumeclaims", Example: &corev1.PersistentVolumeClaim{}})
	volumes := kubewatch.Start(g, kubewatch.Source[*corev1.PersistentVolume]{Client: core, Resource: "persistentvolumes", Example: &corev1.PersistentVolume{}})
	feeds := nodefeed.NewPublisher[Orders](g, p.Client, nodefeed.Volumes)
	inputs := []input{p.Nodes, classes, claims, volumes, feeds}
	for _, in := range inputs {
		in.Notify(g, changed)
	}
	run := func(ctx context.Context) error {
		if slices.ContainsFunc(inputs, func(in input) bool { return !in.Synced() }) {
			return health.ErrStarting
		}
		ctx, cancel := context.WithTimeout(ctx, resyncInterval)
		defer cancel()
		seen := objects{p.Nodes.List(), classes.List(), claims.List(), volumes.List()}
		classErr := p.syncClasses(ctx, seen.classes)
		sites, err := p.sync(ctx, seen)
		for _, s := range sites {
			err = errors.Join(err, feeds.Publish(ctx, s.Node, s.orders))
		}
		if err != nil {
			return err
		}
		return classErr
	}
	g.Loop(supervise.Loop{Name: leaderComponent, Needs: []string{component.APIServer}, Every: resyncInterval, Trigger: changed, Run: run})
}

type input interface {
	Synced() bool
	Notify(*supervise.Group, supervise.Trigger)
}

// sync brings claims and volumes one step on, and returns the nodes by name, with their orders.
func (p *Provisioner) sync(ctx context.Context, seen objects) (map[string]*site, error) {
	sites := map[string]*site{}
	for _, node := range seen.nodes {
		sites[node.Name] = &site{node, answersOf(node), Orders{}}
	}
	err := p.labelNodes(ctx, seen.nodes)
	for _, volume := range seen.volumes {
		if isOurs(volume) {
			err = errors.Join(err, unlessOvertaken(p.syncVolume(ctx, volume, sites[volume.Annotations[nodeAnnotation]], seen)))
		}
	}
	for _, claim := range seen.claims {
		err = errors.Join(err, unlessOvertaken(p.syncClaim(ctx, claim, sites, seen)))
	}
	return sites, err
}

func (p *Provisioner) labelNodes(ctx context.Context, nodes []*corev1.Node) (problems error) {
	for _, node := range nodes {
		if value := nodelabel.Value(node.Name); node.Labels[nodelabel.Key] != value {
			patch := metadataPatch{Labels: map[string]*string{nodelabel.Key: &value}}
			_, err := p.Client.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, patch.encode(), metav1.PatchOptions{})
			problems = errors.Join(problems, unlessOvertaken(err))
		}
	}
	return problems
}

// rest is all that runs while the switch is off. If volumes are left, they still need their label on a Node that registers anew.
func (p *Provisioner) rest(ctx context.Context, g *supervise.Group, changed supervise.Trigger) {
	var volumesLeft bool
	err := g.Until(ctx, leaderComponent, func(ctx context.Context) (err error) {
		volumesLeft, err = p.standDown(ctx)
		return err
	})
	for ; err == nil && volumesLeft; changed.Await(ctx, resyncInterval) {
		err = g.Until(ctx, leaderComponent, func(ctx context.Context) error { return p.labelNodes(ctx, p.Nodes.List()) })
		err = errors.Join(err, ctx.Err())
	}
}

// standDown undoes what would make others wait for a provisioner that no longer runs.
func (p *Provisioner) standDown(ctx context.Context) (volumesLeft bool, err error) {
	classes, classesErr := p.Client.StorageV1().StorageClasses().List(ctx, metav1.ListOptions{LabelSelector: builtInLabel})
	volumes, volumesErr := p.Client.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{LabelSelector: volumeLabel})
	if err := errors.Join(classesErr, volumesErr); err != nil {
		return false, err
	}
	for i := range classes.Items {
		err = errors.Join(err, p.syncClasses(ctx, []*storagev1.StorageClass{&classes.Items[i]}))
	}
	for i := range volumes.Items {
		err = errors.Join(err, p.setFinalizer(ctx, &volumes.Items[i], false))
	}
	return len(volumes.Items) > 0, err
}
