package compile

import (
	"cmp"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"atoll.dev/atoll/internal/netpolicy"
)

// pod is one on the pod network, with what a pass has found out about it.
type pod struct {
	*corev1.Pod
	addresses       []netip.Addr
	ingress, egress []string
	groups          []netpolicy.Membership
	// announced says that other nodes may be told its addresses.
	announced bool
}

// onPodNetwork is false for a pod that policies neither select nor take for a peer.
func onPodNetwork(p *corev1.Pod) bool {
	return p.Spec.NodeName != "" && !p.Spec.HostNetwork && p.Status.Phase != corev1.PodSucceeded && p.Status.Phase != corev1.PodFailed
}

func newPod(p *corev1.Pod, ranges []netip.Prefix) *pod {
	result := &pod{Pod: p}
	if slices.ContainsFunc(p.Status.Conditions, lacksSandbox) {
		return result
	}
	for _, ip := range p.Status.PodIPs {
		addr, err := netip.ParseAddr(ip.IP)
		if err == nil && slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Contains(addr) }) {
			result.addresses = append(result.addresses, addr)
		}
	}
	return result
}

// lacksSandbox marks a pod whose status may still show an address that it has lost, as after a reboot.
func lacksSandbox(c corev1.PodCondition) bool {
	return c.Type == corev1.PodReadyToStartContainers && c.Status == corev1.ConditionFalse
}

// ref gives a static pod the UID that the kubelet made up, which is not that of its mirror in the API.
func (p *pod) ref() netpolicy.Ref {
	return netpolicy.Ref{Namespace: p.Namespace, Name: p.Name, UID: cmp.Or(p.Annotations[corev1.MirrorPodAnnotationKey], string(p.UID))}
}

// namedPorts returns those of the containers and the sidecars.
func namedPorts(p *corev1.Pod) (ports []corev1.ContainerPort) {
	collect := func(c *corev1.Container) {
		for _, port := range c.Ports {
			if port.Name != "" {
				ports = append(ports, port)
			}
		}
	}
	for i := range p.Spec.Containers {
		collect(&p.Spec.Containers[i])
	}
	for i := range p.Spec.InitContainers {
		if c := &p.Spec.InitContainers[i]; c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways {
			collect(c)
		}
	}
	return ports
}

// TrimPod drops all that Feeds does not read.
func TrimPod(p *corev1.Pod) {
	slim := corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: p.Namespace, Name: p.Name, UID: p.UID, ResourceVersion: p.ResourceVersion, Labels: p.Labels},
		Spec:       corev1.PodSpec{NodeName: p.Spec.NodeName, HostNetwork: p.Spec.HostNetwork},
		Status:     corev1.PodStatus{Phase: p.Status.Phase, PodIPs: p.Status.PodIPs},
	}
	if uid, static := p.Annotations[corev1.MirrorPodAnnotationKey]; static {
		slim.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: uid}
	}
	if ports := namedPorts(p); len(ports) > 0 {
		slim.Spec.Containers = []corev1.Container{{Ports: ports}}
	}
	if slices.ContainsFunc(p.Status.Conditions, lacksSandbox) {
		slim.Status.PodIPs = nil
	}
	*p = slim
}
