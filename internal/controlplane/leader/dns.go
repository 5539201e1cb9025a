package leader

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	discoveryapply "k8s.io/client-go/applyconfigurations/discovery/v1"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/addons/patch"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/controlplane/identity"
	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/profile"
)

const (
	dnsService = "kube-dns"
	// The API takes no more in one EndpointSlice.
	endpointsPerSlice = 1000
)

var dnsPorts = []struct {
	name     string
	protocol corev1.Protocol
}{{"dns", corev1.ProtocolUDP}, {"dns-tcp", corev1.ProtocolTCP}}

func sliceLabels(service string) map[string]string {
	return map[string]string{discoveryv1.LabelServiceName: service, discoveryv1.LabelManagedBy: "atoll.dev"}
}

// publishDNS points the kube-dns Service at the nodes' pinned addresses. Its
// traffic policy keeps each pod's queries on its own node.
func (l Leader) publishDNS(ctx context.Context, records identity.Records) error {
	if l.Disabled.Has(component.CoreDNS) {
		return errors.Join(l.withdrawDNSService(ctx), l.publishDNSEndpoints(ctx, nil))
	}
	spec := corev1apply.ServiceSpec().WithClusterIP(l.Spec.Network.DNSServiceIP().String()).
		WithInternalTrafficPolicy(corev1.ServiceInternalTrafficPolicyLocal)
	for _, port := range dnsPorts {
		spec.WithPorts(corev1apply.ServicePort().WithName(port.name).WithProtocol(port.protocol).WithPort(53).WithTargetPort(intstr.FromInt32(profile.DNSPort)))
	}
	service := corev1apply.Service(dnsService, metav1.NamespaceSystem).WithSpec(spec).WithLabels(managed).
		WithLabels(map[string]string{"k8s-app": dnsService, "kubernetes.io/name": "CoreDNS", "kubernetes.io/cluster-service": "true"})
	// The Service is written without a patch that does not fit, as no pod could do without it.
	patchErr := patch.Apply(service, "Service", metav1.NamespaceSystem, dnsService, l.Spec.Network.CoreDNS.Patches)
	if _, err := l.Client.CoreV1().Services(metav1.NamespaceSystem).Apply(ctx, service, applyOptions); err != nil {
		return fmt.Errorf("write the Service %s: %w", dnsService, err)
	}
	nodes := map[string]netip.Addr{}
	for _, pin := range records.Pins {
		if pin.Address.IsValid() && v1beta1.FamilyOf(pin.Address) == l.Spec.Network.Primary() && l.nodeExists(pin.Name) {
			nodes[pin.Name] = pin.Address
		}
	}
	if err := l.publishDNSEndpoints(ctx, nodes); err != nil || patchErr == nil {
		return err
	}
	return health.Warning(fmt.Errorf("spec.network.coreDNS.%w", patchErr))
}

func (l Leader) publishDNSEndpoints(ctx context.Context, nodes map[string]netip.Addr) error {
	client := l.Client.DiscoveryV1().EndpointSlices(metav1.NamespaceSystem)
	var written []string
	for chunk := range slices.Chunk(slices.Sorted(maps.Keys(nodes)), endpointsPerSlice) {
		name := fmt.Sprintf("%s-nodes-%d", dnsService, len(written))
		slice := discoveryapply.EndpointSlice(name, metav1.NamespaceSystem).WithLabels(sliceLabels(dnsService)).WithAddressType(l.addressType())
		for _, port := range dnsPorts {
			slice.WithPorts(discoveryapply.EndpointPort().WithName(port.name).WithProtocol(port.protocol).WithPort(profile.DNSPort))
		}
		for _, node := range chunk {
			slice.WithEndpoints(readyEndpoint(nodes[node]).WithNodeName(node))
		}
		if _, err := client.Apply(ctx, slice, applyOptions); err != nil {
			return fmt.Errorf("write the EndpointSlice %s: %w", name, err)
		}
		written = append(written, name)
	}
	existing, err := client.List(ctx, metav1.ListOptions{LabelSelector: labels.FormatLabels(sliceLabels(dnsService))})
	if err != nil {
		return err
	}
	var problems []error
	for _, slice := range existing.Items {
		if !slices.Contains(written, slice.Name) {
			problems = append(problems, client.Delete(ctx, slice.Name, metav1.DeleteOptions{}))
		}
	}
	return errors.Join(problems...)
}

func readyEndpoint(addr netip.Addr) *discoveryapply.EndpointApplyConfiguration {
	return discoveryapply.Endpoint().WithAddresses(addr.String()).WithConditions(discoveryapply.EndpointConditions().WithReady(true))
}

// withdrawDNSService frees the address for the user's DNS server. A Service with a selector is theirs already.
func (l Leader) withdrawDNSService(ctx context.Context) error {
	services := l.Client.CoreV1().Services(metav1.NamespaceSystem)
	service, err := services.Get(ctx, dnsService, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err != nil || len(service.Spec.Selector) > 0 || service.Labels[managedByLabel] != managed[managedByLabel] {
		return err
	}
	return services.Delete(ctx, dnsService, *metav1.NewRVDeletionPrecondition(service.ResourceVersion))
}
