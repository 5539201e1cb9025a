// Package simnode loads a control plane as a node would, with no host behind it: it is pinned, registers,
// keeps its lease, holds a node's watches, and reports each of its pods as running.
package simnode

import (
	"context"
	"errors"
	"net/netip"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"atoll.dev/atoll/internal/controlplane/identity"
	"atoll.dev/atoll/internal/pki"
)

const leaseInterval = 10 * time.Second

type node struct {
	kubernetes.Interface
	name    string
	address netip.Addr
	// lastPod is the address that was last given to one.
	lastPod netip.Addr
}

// Start runs a node until ctx ends. config is an administrator's.
func Start(ctx context.Context, config *rest.Config, name string, address netip.Addr) error {
	// As itself, the node is subject to its authorizer, its admission and its queue.
	own, subject := rest.CopyConfig(config), pki.NodeSubject(name)
	own.Impersonate = rest.ImpersonationConfig{UserName: subject.Name, Groups: subject.Groups}
	admin, adminErr := kubernetes.NewForConfig(config)
	client, clientErr := kubernetes.NewForConfig(own)
	key, keyErr := pki.NewKey()
	if err := errors.Join(adminErr, clientErr, keyErr); err != nil {
		return err
	}
	n := &node{Interface: client, name: name, address: address, lastPod: netip.AddrFrom4([4]byte{10, 244, address.As4()[3], 1})}
	pin := identity.Pin{Name: name, Address: address, Key: pki.Fingerprint(key.Public())}
	if err := errors.Join(identity.Registry{Client: admin}.Assign(ctx, identity.Records{}, pin), n.register(ctx)); err != nil {
		return err
	}
	lease, err := n.CoordinationV1().Leases(corev1.NamespaceNodeLease).Create(ctx, &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: coordinationv1.LeaseSpec{HolderIdentity: &name, LeaseDurationSeconds: new(int32(40))},
	}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	go wait.UntilWithContext(ctx, func(ctx context.Context) {
		lease.Spec.RenewTime = new(metav1.NowMicro())
		if renewed, err := n.CoordinationV1().Leases(lease.Namespace).Update(ctx, lease, metav1.UpdateOptions{}); err == nil {
			lease = renewed
		}
	}, leaseInterval)

	core, ignore := n.CoreV1().RESTClient(), func(runtime.Object) {}
	follow(ctx, core, "nodes", fields.Everything(), &corev1.Node{}, ignore)
	follow(ctx, core, "services", fields.Everything(), &corev1.Service{}, ignore)
	follow(ctx, n.DiscoveryV1().RESTClient(), "endpointslices", fields.Everything(), &discoveryv1.EndpointSlice{}, ignore)
	follow(ctx, core, "pods", fields.OneTermEqualSelector("spec.nodeName", name), &corev1.Pod{}, func(pod *corev1.Pod) { n.run(ctx, pod) })
	return nil
}

func follow[T any](ctx context.Context, client cache.Getter, kind string, which fields.Selector, example runtime.Object, see func(T)) {
	handle := func(item any) {
		if object, ok := item.(T); ok {
			see(object)
		}
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(client, kind, metav1.NamespaceAll, which), ObjectType: example,
		// The resync tries a failed report again.
		ResyncPeriod: leaseInterval,
		Handler:      cache.ResourceEventHandlerFuncs{AddFunc: handle, UpdateFunc: func(_, item any) { handle(item) }},
	})
	go informer.RunWithContext(ctx)
}

func (n *node) register(ctx context.Context) error {
	room := corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse("8"), corev1.ResourceMemory: resource.MustParse("32Gi"), corev1.ResourcePods: resource.MustParse("100"),
	}
	_, err := n.CoreV1().Nodes().Create(ctx, &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: n.name, Labels: map[string]string{corev1.LabelHostname: n.name, corev1.LabelOSStable: "linux"}},
		Status: corev1.NodeStatus{
			Capacity: room, Allocatable: room, Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: n.address.String()}},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastHeartbeatTime: metav1.Now()}},
		},
	}, metav1.CreateOptions{})
	return err
}

func (n *node) run(ctx context.Context, pod *corev1.Pod) {
	if pod.Status.Phase != corev1.PodPending {
		return
	}
	now := metav1.Now()
	pod, n.lastPod = pod.DeepCopy(), n.lastPod.Next()
	pod.Status.Phase, pod.Status.StartTime, pod.Status.HostIP, pod.Status.PodIP = corev1.PodRunning, &now, n.address.String(), n.lastPod.String()
	for _, kind := range []corev1.PodConditionType{corev1.PodReadyToStartContainers, corev1.PodInitialized, corev1.ContainersReady, corev1.PodReady} {
		pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: kind, Status: corev1.ConditionTrue, LastTransitionTime: now})
	}
	for _, c := range pod.Spec.Containers {
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, corev1.ContainerStatus{
			Name: c.Name, Image: c.Image, ContainerID: "containerd://" + string(pod.UID), Ready: true, Started: new(true),
			State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}},
		})
	}
	_, _ = n.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
}
