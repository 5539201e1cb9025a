package adopt

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"atoll.dev/atoll/internal/controlplane/identity"
	"atoll.dev/atoll/internal/profile"
)

var (
	services    = corev1.SchemeGroupVersion.WithResource("services")
	deployments = appsv1.SchemeGroupVersion.WithResource("deployments")
	daemonSets  = appsv1.SchemeGroupVersion.WithResource("daemonsets")
	replicaSets = appsv1.SchemeGroupVersion.WithResource("replicasets")

	// stackKinds are what k0s's stacks consist of.
	stackKinds = []kind{
		{Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices"},
		daemonSets, deployments, services,
		policyv1.SchemeGroupVersion.WithResource("poddisruptionbudgets"),
		corev1.SchemeGroupVersion.WithResource("configmaps"),
		rbacv1.SchemeGroupVersion.WithResource("clusterrolebindings"), rbacv1.SchemeGroupVersion.WithResource("clusterroles"),
		rbacv1.SchemeGroupVersion.WithResource("rolebindings"), rbacv1.SchemeGroupVersion.WithResource("roles"),
		corev1.SchemeGroupVersion.WithResource("serviceaccounts"),
	}
	ownedKinds = map[kind][]kind{
		deployments: {replicaSets},
		replicaSets: {pods},
		daemonSets:  {pods, appsv1.SchemeGroupVersion.WithResource("controllerrevisions")},
	}
	// updateKinds would replace atoll with k0s, or describe controllers that are gone. What writes plans comes before them.
	updateKinds = []kind{
		{Group: "autopilot.k0sproject.io", Version: "v1beta2", Resource: "updateconfigs"},
		{Group: "autopilot.k0sproject.io", Version: "v1beta2", Resource: "plans"},
		{Group: "autopilot.k0sproject.io", Version: "v1beta2", Resource: "controlnodes"},
		{Group: "etcd.k0sproject.io", Version: "v1beta1", Resource: "etcdmembers"},
	}
)

// RetireK0s removes k0s's own workloads and update plans, and readies its Nodes for their hosts to join again.
func (c Cluster) RetireK0s(ctx context.Context, runs BuiltIn) error {
	for _, k := range stackKinds {
		objects, err := c.list(ctx, k, metav1.NamespaceAll, metav1.ListOptions{})
		if err != nil {
			return err
		}
		for _, o := range objects {
			if !isSystem(o, runs) {
				continue
			}
			if err := c.removeTree(ctx, k, o); err != nil {
				return err
			}
			c.log.Info("retired an object of k0s", "kind", k.Resource, "namespace", o.Namespace, "name", o.Name)
		}
	}
	for _, k := range updateKinds {
		if err := c.removeWhere(ctx, k, metav1.NamespaceAll, metav1.ListOptions{}, all); err != nil {
			return err
		}
	}
	return c.inheritNodes(ctx)
}

// removeTree deletes an object last, so that what depends on it can still be found after an interruption.
// The garbage collector would come too late: a kubelet may start first.
func (c Cluster) removeTree(ctx context.Context, k kind, owner object) error {
	for _, ownedKind := range ownedKinds[k] {
		objects, err := c.list(ctx, ownedKind, owner.Namespace, metav1.ListOptions{})
		if err != nil {
			return err
		}
		for _, o := range objects {
			if !slices.ContainsFunc(o.OwnerReferences, func(ref metav1.OwnerReference) bool { return ref.UID == owner.UID }) {
				continue
			}
			if err := c.removeTree(ctx, ownedKind, o); err != nil {
				return err
			}
		}
	}
	if k == services {
		// They would send the traffic of our kube-dns Service to pods that are gone.
		named := metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + owner.Name}
		if err := errors.Join(
			c.remove(ctx, corev1.SchemeGroupVersion.WithResource("endpoints"), object{ObjectMeta: metav1.ObjectMeta{Namespace: owner.Namespace, Name: owner.Name}}),
			c.removeWhere(ctx, discoveryv1.SchemeGroupVersion.WithResource("endpointslices"), owner.Namespace, named, all),
		); err != nil {
			return err
		}
	}
	return c.remove(ctx, k, owner)
}

// inheritNodes opens each Node to the first host that joins under its name.
func (c Cluster) inheritNodes(ctx context.Context) error {
	registry := identity.Registry{Client: c.client}
	records, err := registry.Load(ctx)
	if err != nil {
		return err
	}
	inherited, err := c.list(ctx, nodes, metav1.NamespaceAll, metav1.ListOptions{})
	if err != nil {
		return err
	}
	const dropSignal = `{"metadata":{"annotations":{"k0sproject.io/autopilot-signal-version":null,"k0sproject.io/autopilot-signal-data":null}}}`
	for _, node := range inherited {
		if _, pinned := records.Pin(node.Name); pinned {
			continue
		}
		if _, err := c.meta.Resource(nodes).Patch(ctx, node.Name, types.MergePatchType, []byte(dropSignal), metav1.PatchOptions{}); err != nil {
			return fmt.Errorf("withdraw the update of the Node %s: %w", node.Name, err)
		}
		// Only a kubelet that still runs makes a new one.
		if err := c.remove(ctx, leases, object{ObjectMeta: metav1.ObjectMeta{Namespace: corev1.NamespaceNodeLease, Name: node.Name}}); err != nil {
			return err
		}
		pin := identity.Pin{Name: node.Name, PinnedAt: time.Now(), Registered: true, FromK0s: true}
		if node.Labels[profile.RoleLabel] == profile.ControllerRole {
			pin.Controller = node.Name
		}
		if err := registry.SavePin(ctx, pin); err != nil {
			return err
		}
	}
	return nil
}

// RewriteSecrets stores every Secret again, which encrypts those that k0s kept in the clear.
func (c Cluster) RewriteSecrets(ctx context.Context) error {
	var refusal error
	count := 0
	for page := (metav1.ListOptions{Limit: 100}); ; {
		list, err := c.client.CoreV1().Secrets(metav1.NamespaceAll).List(ctx, page)
		if err != nil {
			return fmt.Errorf("cannot read the Secrets; if k0s encrypted them, give the controller the same encryption-provider-config: %w", err)
		}
		for _, secret := range list.Items {
			_, err := c.client.CoreV1().Secrets(secret.Namespace).Update(ctx, &secret, metav1.UpdateOptions{})
			// After a conflict, someone else has stored it since.
			if err != nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) && refusal == nil {
				refusal = fmt.Errorf("the Secret %s/%s is not encrypted yet: %w", secret.Namespace, secret.Name, err)
			}
		}
		count += len(list.Items)
		if page.Continue = list.Continue; page.Continue == "" {
			break
		}
	}
	if refusal == nil {
		c.log.Info("encrypted the Secrets", "count", count)
	}
	return refusal
}
