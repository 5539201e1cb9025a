package controlplane

import (
	"context"
	"maps"
	"os"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"atoll.dev/atoll/api/autopilot/v1beta2"
	"atoll.dev/atoll/internal/autopilot"
	"atoll.dev/atoll/internal/autopilot/channel"
	"atoll.dev/atoll/internal/autopilot/order"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/kubewatch"
	"atoll.dev/atoll/internal/rollout/kube"
	"atoll.dev/atoll/internal/supervise"
)

func (p *Plane) api() *kube.Client { return kube.Wrap(p.client, p.objects) }

func (p *Plane) leadUpdates(g *supervise.Group, nodes *kubewatch.Cache[*corev1.Node]) {
	if p.Disabled.Has(component.Autopilot) {
		return
	}
	credential := p.adminTLS()
	credential.ServerName = kube.ServerName
	(&autopilot.Pilot{Name: p.Name(), API: p.api(), Nodes: nodes, Backup: p.TakeBackup, Serves: func(ctx context.Context, server string) error {
		return supervise.HTTPProbe("https://"+server+"/readyz", credential)(ctx)
	}}).Start(g)
	cluster := channel.Cluster{ID: p.ClusterID(), Storage: string(p.spec.Storage.Type), Network: string(p.spec.Network.Provider)}
	(&channel.Follower{Cluster: cluster, API: p.api()}).Start(g)
}

// Client is the administrator's, of this controller's own API server.
func (p *Plane) Client() kubernetes.Interface { return p.client }

// Describe keeps this controller's ControlNode.
func (p *Plane) Describe(ctx context.Context, labels map[string]string, runsPods bool, r order.Report) error {
	mode := "controller"
	if runsPods {
		mode += "+worker"
	}
	hostname, err := os.Hostname()
	if err != nil {
		return err
	}
	resources := autopilot.ResourcesOf(p.objects)
	node := &v1beta2.ControlNode{ObjectMeta: metav1.ObjectMeta{
		Name: p.Name(), Labels: maps.Clone(labels), Annotations: map[string]string{v1beta2.ModeAnnotation: mode, order.ReportAnnotation: r.Encode()},
	}}
	if err := resources.ControlNodes.Apply(ctx, node); apierrors.IsNotFound(err) {
		// The leader may be of a version that knows nothing of the kind.
		if err := resources.Define(ctx); err != nil {
			return err
		}
		return err
	} else if err != nil {
		return err
	}
	return resources.ControlNodes.Apply(ctx, &v1beta2.ControlNode{ObjectMeta: metav1.ObjectMeta{Name: p.Name()}, Status: v1beta2.ControlNodeStatus{
		K0sVersion: r.Version,
		Addresses:  []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: p.spec.API.Address}, {Type: corev1.NodeHostName, Address: hostname}},
	}}, "status")
}
