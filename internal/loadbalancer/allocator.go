package loadbalancer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/controlplane/identity"
	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/kubewatch"
	"atoll.dev/atoll/internal/objectevent"
	"atoll.dev/atoll/internal/supervise"
)

const (
	leaderComponent = "address-pool"
	resyncInterval  = time.Minute
	assigned        = "AddressAssigned"
	notAssigned     = "AddressNotAssigned"
)

// Allocator is the leader's part.
type Allocator struct {
	Spec   v1beta1.ClusterSpec
	Client kubernetes.Interface
	Nodes  *kubewatch.Cache[*corev1.Node]

	events *objectevent.Teller
}

// Start runs until the group stops. With the switch off, it only takes back what it once gave.
func (a Allocator) Start(g *supervise.Group) {
	if !a.Spec.Network.LoadBalancer.Enabled {
		g.Go(func(ctx context.Context) { _ = g.Until(ctx, leaderComponent, a.withdraw) })
		return
	}
	a.events = objectevent.Start(g, a.Client, Class)
	services := kubewatch.Start(g, kubewatch.Source[*corev1.Service]{Client: a.Client.CoreV1().RESTClient(), Resource: "services", Example: &corev1.Service{}})
	records, changed := kubewatch.ConfigMaps(g, a.Client, identity.Label, ""), supervise.NewTrigger()
	services.Notify(g, changed)
	records.Notify(g, changed)
	a.Nodes.Notify(g, changed)
	g.Loop(supervise.Loop{Name: leaderComponent, Needs: []string{component.APIServer}, Every: resyncInterval, Trigger: changed, Run: func(ctx context.Context) error {
		if !services.Synced() || !records.Synced() || !a.Nodes.Synced() {
			return health.ErrStarting
		}
		hosts, err := identity.Decode(records.List())
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, resyncInterval)
		defer cancel()
		return a.allocate(ctx, newLedger(a.Spec, a.Nodes.List(), hosts), services.List())
	}})
}

func (a Allocator) allocate(ctx context.Context, l ledger, services []*corev1.Service) (err error) {
	verdicts := l.decide(services)
	if len(updates(services, verdicts)) > 0 {
		// The cache may lack an address that was given a moment ago, by this leader or the last.
		if services, err = a.list(ctx, ""); err != nil {
			return err
		}
		verdicts = l.decide(services)
		if err = a.write(ctx, updates(services, verdicts)); err != nil {
			return err
		}
	}
	for _, v := range verdicts {
		if v.lack != nil {
			a.events.Warn(v.service, notAssigned, "%v", v.lack)
		} else if !slices.Equal(v.addresses, addressesOf(v.service)) {
			a.events.Note(v.service, assigned, "has %s from the pool", v.addresses)
		}
	}
	return nil
}

func (a Allocator) withdraw(ctx context.Context) error {
	services, err := a.list(ctx, "spec.type=LoadBalancer")
	if err != nil {
		return err
	}
	return a.write(ctx, updates(services, nil))
}

func (a Allocator) list(ctx context.Context, fields string) (services []*corev1.Service, err error) {
	list, err := a.Client.CoreV1().Services("").List(ctx, metav1.ListOptions{FieldSelector: fields})
	if err != nil {
		return nil, err
	}
	for i := range list.Items {
		services = append(services, &list.Items[i])
	}
	return services, nil
}

func (a Allocator) write(ctx context.Context, services []*corev1.Service) (problems error) {
	for _, service := range services {
		if _, err := a.Client.CoreV1().Services(service.Namespace).UpdateStatus(ctx, service, metav1.UpdateOptions{}); err != nil && !apierrors.IsNotFound(err) {
			problems = errors.Join(problems, fmt.Errorf("write the status of the Service %s: %w", keyOf(service), err))
		}
	}
	return problems
}

// updates returns the Services whose status must change. One that is marked as ours and has no verdict loses what we gave it.
func updates(services []*corev1.Service, verdicts []verdict) (changed []*corev1.Service) {
	for _, service := range services {
		i := slices.IndexFunc(verdicts, func(v verdict) bool { return v.service == service && !v.foreign })
		if i < 0 && !isMarked(service) {
			continue
		}
		next := service.DeepCopy()
		if i >= 0 {
			verdicts[i].record(&next.Status)
		} else if meta.RemoveStatusCondition(&next.Status.Conditions, condition); isServed(service) {
			// The API clears the addresses itself when the type changes, and any since are another class's.
			next.Status.LoadBalancer.Ingress = nil
		}
		if !equality.Semantic.DeepEqual(service.Status, next.Status) {
			changed = append(changed, next)
		}
	}
	return changed
}

func (v verdict) record(status *corev1.ServiceStatus) {
	status.LoadBalancer.Ingress = nil
	for _, addr := range v.addresses {
		status.LoadBalancer.Ingress = append(status.LoadBalancer.Ingress, corev1.LoadBalancerIngress{IP: addr.String(), IPMode: new(corev1.LoadBalancerIPModeVIP)})
	}
	mark := metav1.Condition{Type: condition, Status: metav1.ConditionTrue, Reason: assigned}
	if v.lack != nil {
		mark.Status, mark.Reason, mark.Message = metav1.ConditionFalse, notAssigned, v.lack.Error()
	}
	meta.SetStatusCondition(&status.Conditions, mark)
}
