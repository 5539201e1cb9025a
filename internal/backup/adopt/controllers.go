package adopt

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

	helm "atoll.dev/atoll/api/helm/v1beta1"
	"atoll.dev/atoll/internal/controlplane/identity"
)

// ReplaceControllers makes self the cluster's only controller.
func (c Cluster) ReplaceControllers(ctx context.Context, self string) error {
	registry := identity.Registry{Client: c.client}
	records, err := registry.Load(ctx)
	if err != nil {
		return err
	}
	if err := errors.Join(c.settleNodes(ctx, registry, records.Pins, self), c.dropLeases(ctx)); err != nil {
		return err
	}
	for _, former := range records.Controllers {
		if former.Name == self {
			if err := c.forgetCharts(ctx, self); err != nil {
				return err
			}
			continue
		}
		if err := registry.DeleteController(ctx, former); err != nil {
			return err
		}
		c.log.Info("forgot a former controller", "name", former.Name, "address", former.API)
	}
	return nil
}

// forgetCharts keeps a restored controller that is started with the wrong config from uninstalling the charts that it lacks.
func (c Cluster) forgetCharts(ctx context.Context, self string) error {
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:null}}}`, helm.StatementAnnotation)
	_, err := c.client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Patch(ctx, identity.ControllerRecord(self), types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

// settleNodes deals with the nodes that ran on controllers. This host takes over the one of its name. A lone one
// of another name is the one that this host replaces. Several stay, as it is not known which will join again.
func (c Cluster) settleNodes(ctx context.Context, registry identity.Registry, pins []identity.Pin, self string) error {
	pins = slices.DeleteFunc(slices.Clone(pins), func(pin identity.Pin) bool { return pin.Controller == "" })
	for _, pin := range pins {
		var err error
		switch {
		case pin.Name == self:
			pin.Controller = self
			err = registry.SavePin(ctx, pin)
		case len(pins) == 1:
			err = c.dropNode(ctx, registry, pin.Name)
		default:
			c.log.Warn("the Node of a former controller stays; reset that host and join it again, or delete the Node", "node", pin.Name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// dropNode deletes the pods too, so that their successors need not wait for a timeout.
func (c Cluster) dropNode(ctx context.Context, registry identity.Registry, name string) error {
	onNode := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", name).String()}
	bound, err := c.list(ctx, pods, metav1.NamespaceAll, onNode)
	if err != nil {
		return err
	}
	for _, pod := range bound {
		// These are the user's, and so are their finalizers.
		pod.Finalizers = nil
		// No webhook can answer yet. The garbage collector takes what one holds up here.
		if err := c.remove(ctx, pods, pod); err != nil {
			c.log.Warn("the pods of the former controller's Node go later", "cause", err)
			break
		}
	}
	if err := c.remove(ctx, nodes, object{ObjectMeta: metav1.ObjectMeta{Name: name}}); err != nil {
		return err
	}
	c.log.Info("deleted the Node of the controller that this one replaces", "node", name, "pods", len(bound))
	return registry.DeletePin(ctx, name)
}

// dropLeases spares the new controller the wait for the former ones' leases to run out.
func (c Cluster) dropLeases(ctx context.Context) error {
	hostname, err := os.Hostname()
	if err != nil {
		return err
	}
	return errors.Join(
		c.removeWhere(ctx, leases, metav1.NamespaceSystem, metav1.ListOptions{}, func(lease object) bool {
			return lease.Name == "kube-controller-manager" || lease.Name == "kube-scheduler" ||
				lease.Labels["apiserver.kubernetes.io/identity"] == "kube-apiserver" && lease.Labels[corev1.LabelHostname] != hostname
		}),
		c.removeWhere(ctx, leases, corev1.NamespaceNodeLease, metav1.ListOptions{}, func(lease object) bool {
			// A node's lease is owned by its Node.
			return len(lease.OwnerReferences) == 0 && (lease.Name == "k0s-endpoint-reconciler" || strings.HasPrefix(lease.Name, "k0s-ctrl-"))
		}))
}
