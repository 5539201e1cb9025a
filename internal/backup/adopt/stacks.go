package adopt

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"atoll.dev/atoll/internal/profile"
)

const (
	stackLabel  = "k0s.k0sproject.io/stack"
	calicoStack = "calico"
	// Users may well have a stack of this name, so k0s's is known by its namespace and its file.
	scraperStack, scraperNamespace, scraperFile = "metrics", "k0s-system", "pushgateway.yaml"
)

// systemStacks run what atoll has built in, or grant what it must not: bootstraprbac lets nodes approve their own certificates.
var systemStacks = []string{"kuberouter", "kubeproxy", "coredns", "konnectivity", "metricserver", "bootstraprbac", "windows"}

// definitionStacks hold CRDs and charts. Their objects stay, as the user's would go with them.
var definitionStacks = []string{"autopilot", "api-config", "etcd-member", "helm", "calico_init"}

// BuiltIn says which of atoll's own parts run.
type BuiltIn struct{ PodNetwork, Proxy, DNS, Tunnel, Metrics bool }

// leaves reports whether nothing replaces a stack. It may then be the user's own, under the name of k0s's.
func (b BuiltIn) leaves(stack string) bool {
	runs, optional := map[string]bool{
		"kuberouter": b.PodNetwork, calicoStack: b.PodNetwork, "kubeproxy": b.Proxy, "coredns": b.DNS, "konnectivity": b.Tunnel, "metricserver": b.Metrics,
	}[stack]
	return optional && !runs
}

// IsK0sManifest reports whether k0s generated the file or directory at name, which is relative to the manifests directory.
func IsK0sManifest(name string) bool {
	stack, file, _ := strings.Cut(name, "/")
	return slices.Contains(systemStacks, stack) || slices.Contains(definitionStacks, stack) || stack == calicoStack ||
		stack == scraperStack && file == scraperFile
}

// Reserves is IsK0sManifest, but for the stacks that nothing replaces.
func (b BuiltIn) Reserves(name string) bool {
	stack, _, _ := strings.Cut(name, "/")
	return IsK0sManifest(name) && !b.leaves(stack)
}

// isSystem reports whether an object belongs to one of the stacks that atoll replaces.
func isSystem(o object, runs BuiltIn) bool {
	stack := o.Labels[stackLabel]
	if runs.leaves(stack) {
		return false
	}
	_, isProfile := o.Labels[profile.Label]
	switch o.Namespace {
	case scraperNamespace:
		return stack == scraperStack
	case metav1.NamespaceSystem, metav1.NamespaceNone:
		return slices.Contains(systemStacks, stack) || stack == calicoStack ||
			strings.HasPrefix(stack, "k0s-worker-config-") || isProfile && strings.HasPrefix(o.Name, profile.ConfigMapPrefix)
	}
	return false
}
