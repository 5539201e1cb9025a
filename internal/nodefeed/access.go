package nodefeed

import (
	"context"
	"errors"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	rbacapply "k8s.io/client-go/applyconfigurations/rbac/v1"
	"k8s.io/client-go/kubernetes"

	"atoll.dev/atoll/internal/pki"
)

const (
	accessLabel = "atoll.dev/feed-access"
	// accessVersion changes with the list of topics, so that older Roles are written again.
	accessVersion = "2"
)

var topics = []Topic{Policy, Volumes, Update}

// GrantAccess lets each of the nodes read its own feeds, and takes that from all others.
func GrantAccess(ctx context.Context, client kubernetes.Interface, nodes []string) error {
	roles, bindings := client.RbacV1().Roles(metav1.NamespaceSystem), client.RbacV1().RoleBindings(metav1.NamespaceSystem)
	ours := metav1.ListOptions{LabelSelector: accessLabel}
	haveRoles, rolesErr := roles.List(ctx, ours)
	haveBindings, bindingsErr := bindings.List(ctx, ours)
	if err := errors.Join(rolesErr, bindingsErr); err != nil {
		return err
	}
	var problems []error
	wanted, labels := map[string]bool{}, map[string]string{accessLabel: accessVersion}
	for _, node := range nodes {
		name := objectName("atoll-feeds", node)
		wanted[name] = true
		if !slices.ContainsFunc(haveRoles.Items, func(r rbacv1.Role) bool { return r.Name == name && r.Labels[accessLabel] == accessVersion }) {
			rule := rbacapply.PolicyRule().WithAPIGroups("").WithResources("configmaps").WithVerbs("get", "list", "watch")
			for _, topic := range topics {
				rule.WithResourceNames(topic.ConfigMapName(node))
			}
			_, err := roles.Apply(ctx, rbacapply.Role(name, metav1.NamespaceSystem).WithLabels(labels).WithRules(rule), applyOptions)
			problems = append(problems, err)
		}
		if !slices.ContainsFunc(haveBindings.Items, func(b rbacv1.RoleBinding) bool { return b.Name == name }) {
			_, err := bindings.Apply(ctx, rbacapply.RoleBinding(name, metav1.NamespaceSystem).WithLabels(labels).
				WithRoleRef(rbacapply.RoleRef().WithAPIGroup(rbacv1.GroupName).WithKind("Role").WithName(name)).
				WithSubjects(rbacapply.Subject().WithAPIGroup(rbacv1.GroupName).WithKind(rbacv1.UserKind).WithName(pki.NodeSubject(node).Name)), applyOptions)
			problems = append(problems, err)
		}
	}
	for _, binding := range haveBindings.Items {
		if !wanted[binding.Name] {
			problems = append(problems, bindings.Delete(ctx, binding.Name, metav1.DeleteOptions{}))
		}
	}
	for _, role := range haveRoles.Items {
		if !wanted[role.Name] {
			problems = append(problems, roles.Delete(ctx, role.Name, metav1.DeleteOptions{}))
		}
	}
	return errors.Join(slices.DeleteFunc(problems, apierrors.IsNotFound)...)
}
