package controlplane

import (
	corev1 "k8s.io/api/core/v1"

	"atoll.dev/atoll/internal/kubewatch"
	"atoll.dev/atoll/internal/supervise"
)

func (p *Plane) leadPolicies(*supervise.Group, *kubewatch.Cache[*corev1.Node]) {}
