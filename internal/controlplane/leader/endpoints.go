package leader

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	discoveryapply "k8s.io/client-go/applyconfigurations/discovery/v1"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/component"
)

const apiService = "kubernetes"

// WritesEndpoints reports whether the leader, and not each API server, says where the kubernetes Service leads.
func WritesEndpoints(spec v1beta1.ClusterSpec, disabled component.Disabled) bool {
	return spec.API.ExternalAddress != "" && !spec.Network.ControlPlaneLoadBalancing.Enabled && !disabled.Has(component.EndpointReconciler)
}

// addressType is that of the API's and DNS's endpoints.
func (l Leader) addressType() discoveryv1.AddressType {
	return discoveryv1.AddressType(l.Spec.Network.Primary())
}

// publishExternalAddress sends pods through the user's balancer: the controllers' own addresses may be out of their reach.
func (l Leader) publishExternalAddress(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	host, port := l.Spec.API.External()
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, map[v1beta1.AddressFamily]string{v1beta1.IPv4: "ip4", v1beta1.IPv6: "ip6"}[l.Spec.Network.Primary()], host)
	if err != nil {
		return fmt.Errorf("spec.api.externalAddress does not resolve, so the kubernetes Service keeps the addresses it has: %w", err)
	}
	slices.SortFunc(addrs, netip.Addr.Compare)

	slice := discoveryapply.EndpointSlice(apiService, metav1.NamespaceDefault).WithAddressType(l.addressType()).
		WithLabels(map[string]string{discoveryv1.LabelServiceName: apiService}).
		WithPorts(discoveryapply.EndpointPort().WithName("https").WithProtocol(corev1.ProtocolTCP).WithPort(int32(port)))
	subset := corev1apply.EndpointSubset().WithPorts(corev1apply.EndpointPort().WithName("https").WithProtocol(corev1.ProtocolTCP).WithPort(int32(port)))
	for _, addr := range addrs {
		slice.WithEndpoints(readyEndpoint(addr.Unmap()))
		subset.WithAddresses(corev1apply.EndpointAddress().WithIP(addr.Unmap().String()))
	}
	if _, err := l.Client.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).Apply(ctx, slice, applyOptions); err != nil {
		return err
	}
	// Older programs still look the API up here.
	endpoints := corev1apply.Endpoints(apiService, metav1.NamespaceDefault).WithSubsets(subset).
		WithLabels(map[string]string{discoveryv1.LabelSkipMirror: "true"})
	_, err = l.Client.CoreV1().Endpoints(metav1.NamespaceDefault).Apply(ctx, endpoints, applyOptions)
	return err
}
