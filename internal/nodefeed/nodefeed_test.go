package nodefeed

import (
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes/fake"

	"atoll.dev/atoll/internal/host/hosttest"
)

func TestANodeMayReadOnlyItsOwnFeeds(t *testing.T) {
	client := fake.NewClientset()
	hosttest.Must(t, GrantAccess(t.Context(), client, []string{"w1", "gone"}))
	hosttest.Must(t, GrantAccess(t.Context(), client, []string{"w1"}))
	roles, err := client.RbacV1().Roles(metav1.NamespaceSystem).List(t.Context(), metav1.ListOptions{})
	hosttest.Must(t, err)
	bindings, err := client.RbacV1().RoleBindings(metav1.NamespaceSystem).List(t.Context(), metav1.ListOptions{})
	hosttest.Must(t, err)
	if len(roles.Items) != 1 || len(bindings.Items) != 1 {
		t.Fatalf("got %v and %v", roles.Items, bindings.Items)
	}
	rule, binding := roles.Items[0].Rules[0], bindings.Items[0]
	got := fmt.Sprint(rule.Verbs, rule.ResourceNames, binding.Subjects[0].Name, binding.RoleRef.Name == roles.Items[0].Name)
	if want := "[get list watch] [atoll-policy.w1 atoll-volumes.w1 atoll-update.w1]system:node:w1true"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestTheLongestNodeNamesHaveFeeds(t *testing.T) {
	long := strings.Repeat("a", validation.DNS1123SubdomainMaxLength-1)
	one, other := Policy.ConfigMapName(long+"1"), Policy.ConfigMapName(long+"2")
	if problems := validation.IsDNS1123Subdomain(one); len(problems) > 0 || one == other {
		t.Errorf("%s and %s: %v", one, other, problems)
	}
}
