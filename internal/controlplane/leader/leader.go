// Package leader does the work that one controller does for the whole cluster.
package leader

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	certv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/clusterdns"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/controlplane/etcdmember"
	"atoll.dev/atoll/internal/controlplane/identity"
	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/kubewatch"
	"atoll.dev/atoll/internal/supervise"
)

// LeaseName is the Lease, among those of the nodes, whose holder leads.
const LeaseName = "k0s-endpoint-reconciler"

// Objects that nothing watches are put right this often.
const resyncInterval = time.Minute

var (
	applyOptions = metav1.ApplyOptions{FieldManager: "atoll", Force: true}
	managed      = map[string]string{managedByLabel: "atoll"}
)

const managedByLabel = "app.kubernetes.io/managed-by"

// Leader holds what the cluster-wide loops read.
type Leader struct {
	// Name is this controller's.
	Name      string
	ClusterID string
	Spec      v1beta1.ClusterSpec
	Disabled  component.Disabled
	Ranges    identity.Ranges
	// Alone says that no other controller can ever join, so that there is nobody to elect.
	Alone bool

	Client  kubernetes.Interface
	Nodes   *kubewatch.Cache[*corev1.Node]
	Records *kubewatch.Cache[*corev1.ConfigMap]
	// EtcdMembers is nil unless the cluster has an etcd that controllers can join.
	EtcdMembers *etcdmember.Keeper
	// VetDNS fails for good if CoreDNS cannot run with a configuration.
	VetDNS func(context.Context, *clusterdns.Config) error
	// Duties start the loops of other packages in the group of one term.
	Duties []func(*supervise.Group)
}

// Start runs the loops whenever this controller leads.
func (l Leader) Start(g *supervise.Group) {
	if l.Alone {
		l.lead(g)
		return
	}
	g.Go(func(ctx context.Context) {
		for ctx.Err() == nil {
			if err := l.serveOneTerm(ctx, g); err != nil {
				g.Fail(err)
				return
			}
		}
	})
}

func (l Leader) serveOneTerm(ctx context.Context, g *supervise.Group) error {
	elected := make(chan context.Context, 1)
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		// The identity outlives a restart, so a lone controller need not wait for its own old lease.
		Lock: &resourcelock.LeaseLock{
			LeaseMeta:  metav1.ObjectMeta{Namespace: corev1.NamespaceNodeLease, Name: LeaseName},
			Client:     l.Client.CoordinationV1(),
			LockConfig: resourcelock.ResourceLockConfig{Identity: l.Name},
		},
		LeaseDuration: 20 * time.Second, RenewDeadline: 12 * time.Second, RetryPeriod: 4 * time.Second,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(term context.Context) { elected <- term },
			OnStoppedLeading: func() {},
		},
	})
	if err != nil {
		return err
	}
	over := make(chan struct{})
	go func() {
		defer close(over)
		elector.Run(ctx)
	}()
	select {
	case term := <-elected:
		loops := g.Sub()
		l.lead(loops)
		<-term.Done()
		loops.Stop()
	case <-over:
	}
	<-over
	return nil
}

func (l Leader) lead(g *supervise.Group) {
	csrs := kubewatch.Start(g, kubewatch.Source[*certv1.CertificateSigningRequest]{
		Client: l.Client.CertificatesV1().RESTClient(), Resource: "certificatesigningrequests", Example: &certv1.CertificateSigningRequest{},
	})
	registry := identity.Registry{Client: l.Client}
	approver := identity.Approver{
		Registry: registry, Ranges: l.Ranges, Log: g.Log.With("component", component.CSRApprover),
		LeaveServing: l.Disabled.Has(component.CSRApprover),
	}
	// One loop for both, so that pins have one writer.
	requests := l.loop(g, component.CSRApprover, func(ctx context.Context, records identity.Records) error {
		return errors.Join(approver.Review(ctx, csrs.List()), registry.MarkRegistered(ctx, records, l.nodeExists))
	})
	csrs.Notify(g, requests)
	requests.Pull() // for those that were listed meanwhile
	l.loop(g, "cluster-dns", l.publishDNS)
	l.loop(g, "node-feeds", l.grantFeeds)
	for _, start := range l.Duties {
		start(g)
	}

	for name, run := range map[string]step{
		component.SystemRBAC: l.grantAccess,
		component.NodeRole:   l.labelRoles,
	} {
		if !l.Disabled.Has(name) {
			l.loop(g, name, run)
		}
	}
	if !l.Disabled.Has(component.WorkerConfig) {
		var dns atomic.Pointer[clusterdns.Files]
		l.keepCorefile(g, &dns, l.loop(g, component.WorkerConfig, func(ctx context.Context, records identity.Records) error {
			if dns.Load() == nil {
				return health.ErrStarting
			}
			return l.publishProfiles(ctx, records, *dns.Load())
		}))
	}
	if l.EtcdMembers != nil {
		changed := supervise.NewTrigger()
		l.Records.Notify(g, changed)
		l.EtcdMembers.Start(g, changed)
	}
	if WritesEndpoints(l.Spec, l.Disabled) {
		g.Loop(supervise.Loop{Name: component.EndpointReconciler, Needs: []string{component.APIServer}, Every: 10 * time.Second, Run: l.publishExternalAddress})
	}
}

type step func(ctx context.Context, records identity.Records) error

// loop runs a step whenever a node or a record changes, and returns its trigger.
func (l Leader) loop(g *supervise.Group, name string, run step) supervise.Trigger {
	trigger := supervise.NewTrigger()
	l.Nodes.Notify(g, trigger)
	l.Records.Notify(g, trigger)
	g.Loop(supervise.Loop{
		Name: name, Needs: []string{component.APIServer}, Every: resyncInterval, Trigger: trigger,
		Run: func(ctx context.Context) error {
			if !l.Nodes.Synced() || !l.Records.Synced() {
				return health.ErrStarting
			}
			records, err := identity.Decode(l.Records.List())
			if err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(ctx, resyncInterval)
			defer cancel()
			return run(ctx, records)
		},
	})
	return trigger
}

func (l Leader) nodeExists(name string) bool {
	_, ok := l.Nodes.Get(name)
	return ok
}
