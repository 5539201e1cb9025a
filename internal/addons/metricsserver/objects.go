// Package metricsserver registers the metrics-server of each controller with the Kubernetes API.
package metricsserver

import (
	"fmt"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/addons/patch"
)

const (
	// User is the name in the server's certificate.
	User = "atoll:metrics-server"
	// ServerName is what the API server expects in that certificate.
	ServerName = serviceName + "." + metav1.NamespaceSystem + ".svc"

	serviceName = "metrics-server"
	apiGroup    = "metrics.k8s.io"
	portName    = "https"
	servicePort = 443

	managedByLabel = "app.kubernetes.io/managed-by"
	manager        = "atoll"
)

// Address is where each controller's server listens. Every API server thus finds its own there.
var Address = netip.MustParseAddrPort("127.0.0.1:10262")

// object is one of those that atoll keeps.
type object struct {
	resource              schema.GroupVersionResource
	kind, namespace, name string
}

var (
	apiService = object{apiregistrationv1.SchemeGroupVersion.WithResource("apiservices"), "APIService", "", "v1beta1." + apiGroup}
	service    = object{corev1.SchemeGroupVersion.WithResource("services"), "Service", metav1.NamespaceSystem, serviceName}
	endpoint   = object{discoveryv1.SchemeGroupVersion.WithResource("endpointslices"), "EndpointSlice", metav1.NamespaceSystem, serviceName + "-local"}
	readerRole = object{rbacv1.SchemeGroupVersion.WithResource("clusterroles"), "ClusterRole", "", "atoll:metrics-reader"}
	serverRole = object{readerRole.resource, "ClusterRole", "", User}
	binding    = object{rbacv1.SchemeGroupVersion.WithResource("clusterrolebindings"), "ClusterRoleBinding", "", User}
)

func (o object) meta() metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: o.namespace, Name: o.name, Labels: map[string]string{managedByLabel: manager}}
}

// declaration is an object with its content, or with the reason why it has none.
type declaration struct {
	object
	content *unstructured.Unstructured
	err     error
}

func declare[T any](o object, value *T, patches []v1beta1.Patch) declaration {
	if err := patch.Apply(value, o.kind, o.namespace, o.name, patches); err != nil {
		return declaration{err: fmt.Errorf("spec.metricsServer.%w", err)}
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(value)
	if err != nil {
		return declaration{err: err}
	}
	delete(fields, "status")
	content := &unstructured.Unstructured{Object: fields}
	content.SetGroupVersionKind(o.resource.GroupVersion().WithKind(o.kind))
	if content.GetLabels()[managedByLabel] != manager {
		return declaration{err: fmt.Errorf("spec.metricsServer.patches must leave the label %s of the %s %s as it is", managedByLabel, o.kind, o.name)}
	}
	return declaration{object: o, content: content}
}

// access is what the server may do. It checks no tokens, as it serves only the API server.
func access(patches []v1beta1.Patch) []declaration {
	return []declaration{
		declare(serverRole, &rbacv1.ClusterRole{ObjectMeta: serverRole.meta(), Rules: []rbacv1.PolicyRule{
			{APIGroups: []string{""}, Resources: []string{"nodes", "pods"}, Verbs: []string{"list", "watch"}},
			{APIGroups: []string{""}, Resources: []string{"nodes/metrics"}, Verbs: []string{"get"}},
			{APIGroups: []string{"authorization.k8s.io"}, Resources: []string{"subjectaccessreviews"}, Verbs: []string{"create"}},
		}}, patches),
		declare(binding, &rbacv1.ClusterRoleBinding{
			ObjectMeta: binding.meta(),
			RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: serverRole.kind, Name: serverRole.name},
			Subjects:   []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: User}},
		}, patches),
	}
}

// registration ends with the APIService, which is thus available from its first moment.
func registration(authorities []byte, patches []v1beta1.Patch) []declaration {
	reader, slice := readerRole.meta(), endpoint.meta()
	for _, role := range []string{"view", "edit", "admin"} {
		reader.Labels["rbac.authorization.k8s.io/aggregate-to-"+role] = "true"
	}
	slice.Labels[discoveryv1.LabelServiceName], slice.Labels[discoveryv1.LabelManagedBy] = service.name, "atoll.dev"
	return []declaration{
		declare(readerRole, &rbacv1.ClusterRole{ObjectMeta: reader, Rules: []rbacv1.PolicyRule{
			{APIGroups: []string{apiGroup}, Resources: []string{"nodes", "pods"}, Verbs: []string{"get", "list", "watch"}},
		}}, patches),
		declare(service, &corev1.Service{ObjectMeta: service.meta(), Spec: corev1.ServiceSpec{
			ClusterIP: corev1.ClusterIPNone, IPFamilyPolicy: new(corev1.IPFamilyPolicySingleStack),
			Ports: []corev1.ServicePort{{Name: portName, Port: servicePort, Protocol: corev1.ProtocolTCP}},
		}}, patches),
		// Only this type of slice can name the loopback address. Service proxies pass over it, and it fits every address family.
		declare(endpoint, &discoveryv1.EndpointSlice{
			ObjectMeta: slice, AddressType: discoveryv1.AddressTypeFQDN,
			Endpoints: []discoveryv1.Endpoint{{Addresses: []string{Address.Addr().String()}}},
			Ports:     []discoveryv1.EndpointPort{{Name: new(portName), Port: new(int32(Address.Port()))}},
		}, nil),
		declare(apiService, &apiregistrationv1.APIService{ObjectMeta: apiService.meta(), Spec: apiregistrationv1.APIServiceSpec{
			Group: apiGroup, Version: "v1beta1", GroupPriorityMinimum: 100, VersionPriority: 100, CABundle: authorities,
			Service: &apiregistrationv1.ServiceReference{Namespace: service.namespace, Name: service.name, Port: new(int32(servicePort))},
		}}, patches),
	}
}
