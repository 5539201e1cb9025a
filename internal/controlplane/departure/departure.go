// Package departure makes a cluster forget a controller. Worker profiles follow the controllers' records by themselves.
package departure

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"

	"atoll.dev/atoll/internal/controlplane/identity"
	"atoll.dev/atoll/internal/controlplane/leader"
	"atoll.dev/atoll/internal/controlplane/membership"
)

const (
	apiService = "kubernetes"
	timeout    = 20 * time.Second
)

// Members is a managed etcd.
type Members interface {
	Confirmed(ctx context.Context) (membership.List, error)
	DropAPIServer(ctx context.Context, address string) error
}

// Cluster is where a controller has left traces.
type Cluster struct {
	Client kubernetes.Interface
	// Members is nil when the cluster manages no etcd.
	Members Members
}

// Departed returns those of the controllers whose member etcd no longer has.
// The records are older than the list of members, so one that has just joined is never among them.
func (c Cluster) Departed(ctx context.Context, controllers []identity.Controller) ([]identity.Controller, error) {
	if len(controllers) < 2 {
		return nil, nil
	}
	list, err := c.Members.Confirmed(ctx)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Clone(controllers), func(controller identity.Controller) bool {
		return controller.EtcdMember == "" || list.Has(controller.EtcdMember)
	}), nil
}

// Sweep forgets each controller that has left etcd.
func (c Cluster) Sweep(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	records, err := identity.Registry{Client: c.Client}.Load(ctx)
	if err != nil {
		return err
	}
	departed, err := c.Departed(ctx, records.Controllers)
	for _, controller := range departed {
		err = errors.Join(err, c.Forget(ctx, controller, records.Controllers))
	}
	return err
}

// Forget removes what the cluster holds of one out of all its controllers. The record goes last, so that a second try finds it.
func (c Cluster) Forget(ctx context.Context, gone identity.Controller, all []identity.Controller) error {
	// Its successor may have the same address or host name.
	others := slices.DeleteFunc(slices.Clone(all), func(other identity.Controller) bool { return other.Name == gone.Name })
	err := c.dropLeadership(ctx, gone.Name)
	if gone.Address != "" && !slices.ContainsFunc(others, func(other identity.Controller) bool { return other.Address == gone.Address }) {
		err = errors.Join(err, c.dropEndpoint(ctx, gone.Address))
	}
	if gone.Hostname != "" && !slices.ContainsFunc(others, func(other identity.Controller) bool { return other.Hostname == gone.Hostname }) {
		err = errors.Join(err, c.dropIdentity(ctx, gone.Hostname))
	}
	if err == nil {
		err = identity.Registry{Client: c.Client}.DeleteController(ctx, gone)
	}
	if err != nil {
		return fmt.Errorf("forget the controller %s: %w", gone.Name, err)
	}
	return nil
}

// dropLeadership lets another controller lead without waiting for the lease to run out.
func (c Cluster) dropLeadership(ctx context.Context, name string) error {
	return c.dropLeases(ctx, corev1.NamespaceNodeLease, metav1.ListOptions{FieldSelector: "metadata.name=" + leader.LeaseName}, func(lease coordinationv1.Lease) bool {
		return lease.Name == leader.LeaseName && lease.Spec.HolderIdentity != nil && *lease.Spec.HolderIdentity == name
	})
}

// dropIdentity ends the lease by which API servers know of each other, and which would last an hour.
func (c Cluster) dropIdentity(ctx context.Context, hostname string) error {
	return c.dropLeases(ctx, metav1.NamespaceSystem, metav1.ListOptions{LabelSelector: "apiserver.kubernetes.io/identity=kube-apiserver"}, func(lease coordinationv1.Lease) bool {
		return lease.Labels[corev1.LabelHostname] == hostname
	})
}

func (c Cluster) dropLeases(ctx context.Context, namespace string, options metav1.ListOptions, held func(coordinationv1.Lease) bool) error {
	leases := c.Client.CoordinationV1().Leases(namespace)
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		list, err := leases.List(ctx, options)
		if err != nil {
			return err
		}
		if i := slices.IndexFunc(list.Items, held); i >= 0 {
			err = leases.Delete(ctx, list.Items[i].Name, *metav1.NewRVDeletionPrecondition(list.Items[i].ResourceVersion))
		}
		return unlessMissing(err)
	})
}

// dropEndpoint does at once what the other API servers would within half a minute. It never drops the last address.
func (c Cluster) dropEndpoint(ctx context.Context, address string) error {
	if c.Members != nil {
		if err := c.Members.DropAPIServer(ctx, address); err != nil {
			return err
		}
	}
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		if err := unlessMissing(c.dropFromEndpoints(ctx, address)); err != nil {
			return err
		}
		return unlessMissing(c.dropFromSlice(ctx, address))
	})
}

func (c Cluster) dropFromEndpoints(ctx context.Context, address string) error {
	client := c.Client.CoreV1().Endpoints(metav1.NamespaceDefault)
	endpoints, err := client.Get(ctx, apiService, metav1.GetOptions{})
	if err != nil || len(endpoints.Subsets) != 1 {
		return err
	}
	if dropOne(&endpoints.Subsets[0].Addresses, func(a corev1.EndpointAddress) bool { return a.IP == address }) {
		_, err = client.Update(ctx, endpoints, metav1.UpdateOptions{})
	}
	return err
}

func (c Cluster) dropFromSlice(ctx context.Context, address string) error {
	client := c.Client.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault)
	slice, err := client.Get(ctx, apiService, metav1.GetOptions{})
	if err == nil && dropOne(&slice.Endpoints, func(e discoveryv1.Endpoint) bool { return slices.Contains(e.Addresses, address) }) {
		_, err = client.Update(ctx, slice, metav1.UpdateOptions{})
	}
	return err
}

// dropOne removes the item that matches, unless it is the only one.
func dropOne[T any](list *[]T, matches func(T) bool) bool {
	i := slices.IndexFunc(*list, matches)
	if i < 0 || len(*list) == 1 {
		return false
	}
	*list = slices.Delete(*list, i, i+1)
	return true
}

func unlessMissing(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
