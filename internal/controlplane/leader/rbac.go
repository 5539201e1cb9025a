package leader

import (
	"context"
	"errors"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	rbacapply "k8s.io/client-go/applyconfigurations/rbac/v1"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"atoll.dev/atoll/internal/controlplane/identity"
	"atoll.dev/atoll/internal/nodefeed"
	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/profile"
)

// grantAccess adds what joining and the node services need to what upstream grants a node.
// No role lets a request be approved without our approver, and none shows a node other nodes' pods.
func (l Leader) grantAccess(ctx context.Context, _ identity.Records) error {
	const nodeServices, profiles = "atoll:node-services", "atoll:worker-profiles"
	var configMaps []string
	for _, name := range l.profileNames() {
		configMaps = append(configMaps, profile.ConfigMapName(name))
	}
	rbac := l.Client.RbacV1()

	_, roleErr := rbac.ClusterRoles().Apply(ctx, rbacapply.ClusterRole(nodeServices).WithLabels(managed).WithRules(
		read("", "services", "namespaces", "nodes"),
		read("discovery.k8s.io", "endpointslices"),
		read("networking.k8s.io", "servicecidrs", "networkpolicies"),
	), applyOptions)
	_, profilesErr := rbac.Roles(metav1.NamespaceSystem).Apply(ctx, rbacapply.Role(profiles, metav1.NamespaceSystem).WithLabels(managed).
		WithRules(read("", "configmaps").WithResourceNames(configMaps...)), applyOptions)
	_, bindingErr := rbac.RoleBindings(metav1.NamespaceSystem).Apply(ctx, rbacapply.RoleBinding(profiles, metav1.NamespaceSystem).WithLabels(managed).
		WithRoleRef(roleRef("Role", profiles)).WithSubjects(group(pki.NodeGroup)), applyOptions)
	return errors.Join(roleErr, profilesErr, bindingErr,
		l.bind(ctx, nodeServices, nodeServices, pki.NodeGroup),
		l.bind(ctx, "atoll:join", "system:node-bootstrapper", bootstrapapi.BootstrapDefaultGroup))
}

// grantFeeds goes by the pins, which come before the Nodes, so that a node's first request is not refused.
func (l Leader) grantFeeds(ctx context.Context, records identity.Records) error {
	var nodes []string
	for _, pin := range records.Pins {
		nodes = append(nodes, pin.Name)
	}
	return nodefeed.GrantAccess(ctx, l.Client, nodes)
}

func (l Leader) bind(ctx context.Context, name, clusterRole, to string) error {
	_, err := l.Client.RbacV1().ClusterRoleBindings().Apply(ctx, rbacapply.ClusterRoleBinding(name).WithLabels(managed).
		WithRoleRef(roleRef("ClusterRole", clusterRole)).WithSubjects(group(to)), applyOptions)
	return err
}

func read(apiGroup string, resources ...string) *rbacapply.PolicyRuleApplyConfiguration {
	return rbacapply.PolicyRule().WithAPIGroups(apiGroup).WithResources(resources...).WithVerbs("get", "list", "watch")
}

func roleRef(kind, name string) *rbacapply.RoleRefApplyConfiguration {
	return rbacapply.RoleRef().WithAPIGroup(rbacv1.GroupName).WithKind(kind).WithName(name)
}

func group(name string) *rbacapply.SubjectApplyConfiguration {
	return rbacapply.Subject().WithAPIGroup(rbacv1.GroupName).WithKind(rbacv1.GroupKind).WithName(name)
}
