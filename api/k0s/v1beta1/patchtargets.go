package v1beta1

import (
	"slices"
	"strings"
)

// Names reports whether the target is this object. One without a namespace fits any.
func (t PatchTarget) Names(kind, namespace, name string) bool {
	return t.Kind == kind && t.Name == name && (t.Namespace == "" || t.Namespace == namespace)
}

// MetricsServerObjects are what spec.metricsServer.patches can change.
func MetricsServerObjects() []PatchTarget {
	return []PatchTarget{
		{Kind: "APIService", Name: "v1beta1.metrics.k8s.io"},
		{Kind: "Service", Name: "metrics-server", Namespace: "kube-system"},
		{Kind: "ClusterRole", Name: "atoll:metrics-reader"},
		{Kind: "ClusterRole", Name: "atoll:metrics-server"},
		{Kind: "ClusterRoleBinding", Name: "atoll:metrics-server"},
	}
}

func (c *checker) notePatchTargets() {
	c.noteMissingTargets("spec.metricsServer.patches", c.spec.MetricsServer.Patches, "metrics-server runs on the controllers", MetricsServerObjects())
	c.noteMissingTargets("spec.network.coreDNS.patches", c.spec.Network.CoreDNS.Patches, "CoreDNS runs on each node", []PatchTarget{
		{Kind: "Service", Name: "kube-dns", Namespace: "kube-system"},
		{Kind: "ConfigMap", Name: "coredns", Namespace: "kube-system"},
	})
}

func (c *checker) noteMissingTargets(list path, patches []Patch, because string, objects []PatchTarget) {
	var names []string
	for _, o := range objects {
		names = append(names, o.Kind+" "+strings.TrimPrefix(o.Namespace+"/"+o.Name, "/"))
	}
	for i, patch := range patches {
		target := patch.Target
		exists := slices.ContainsFunc(objects, func(o PatchTarget) bool { return target.Names(o.Kind, o.Namespace, o.Name) })
		if !exists && target.Kind != "" && target.Name != "" {
			c.notice(list.Index(i).Key("target"), "has no effect: %s, outside any pod, and its only objects are %s", because, strings.Join(names, ", "))
		}
	}
}
