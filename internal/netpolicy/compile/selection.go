package compile

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	operator "k8s.io/apimachinery/pkg/selection"

	"atoll.dev/atoll/internal/netpolicy"
)

// selection picks pods from one namespace, or if that is empty from those that match namespaces.
type selection struct {
	namespace        string
	namespaces, pods labels.Selector
}

var everyPod = selection{namespaces: labels.Everything(), pods: labels.Everything()}

func newSelection(home string, namespaces, pods *metav1.LabelSelector) (selection, error) {
	var s selection
	if namespaces == nil {
		s.namespace = home
	}
	var namespacesErr, podsErr error
	s.namespaces, namespacesErr = metav1.LabelSelectorAsSelector(cmp.Or(namespaces, &metav1.LabelSelector{}))
	s.pods, podsErr = metav1.LabelSelectorAsSelector(cmp.Or(pods, &metav1.LabelSelector{}))
	return s, errors.Join(namespacesErr, podsErr)
}

type label struct{ key, value string }

// index finds the pods of a selection without a look at all the others.
type index struct {
	namespaces map[string]labels.Set
	all        []*pod
	byNode     map[string][]*pod
	// byLabel has each pod under its labels, and byNamespace under those of its namespace.
	byLabel, byNamespace map[label][]*pod
}

func newIndex(cluster Cluster) *index {
	x := &index{namespaces: map[string]labels.Set{}, byNode: map[string][]*pod{}, byLabel: map[label][]*pod{}, byNamespace: map[label][]*pod{}}
	for _, namespace := range cluster.Namespaces {
		x.namespaces[namespace.Name] = namespace.Labels
	}
	for _, p := range cluster.Pods {
		if onPodNetwork(p) {
			x.all = append(x.all, newPod(p, cluster.Ranges[p.Spec.NodeName]))
		}
	}
	slices.SortFunc(x.all, func(a, b *pod) int { return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name)) })
	for _, p := range x.all {
		x.byNode[p.Spec.NodeName] = append(x.byNode[p.Spec.NodeName], p)
		for key, value := range p.Labels {
			x.byLabel[label{key, value}] = append(x.byLabel[label{key, value}], p)
		}
		x.byNamespace[label{value: p.Namespace}] = append(x.byNamespace[label{value: p.Namespace}], p)
		for key, value := range x.namespaces[p.Namespace] {
			x.byNamespace[label{key, value}] = append(x.byNamespace[label{key, value}], p)
		}
	}
	return x
}

func (x *index) find(s selection) (found []*pod) {
	candidates := x.all
	if s.namespace != "" {
		candidates = x.byNamespace[label{value: s.namespace}]
	}
	for _, p := range narrow(narrow(candidates, s.pods, x.byLabel), s.namespaces, x.byNamespace) {
		if x.matches(s, p.Namespace, p.Labels) {
			found = append(found, p)
		}
	}
	return found
}

// narrow returns the shortest list that is known to hold all that match.
func narrow(candidates []*pod, selector labels.Selector, by map[label][]*pod) []*pod {
	requirements, _ := selector.Requirements()
	for _, r := range requirements {
		if r.Operator() != operator.Equals && r.Operator() != operator.In {
			continue
		}
		var lists [][]*pod
		size := 0
		for value := range r.Values() {
			lists = append(lists, by[label{r.Key(), value}])
			size += len(lists[len(lists)-1])
		}
		if size < len(candidates) {
			candidates = slices.Concat(lists...)
		}
	}
	return candidates
}

func (x *index) matches(s selection, namespace string, podLabels labels.Set) bool {
	if !s.pods.Matches(podLabels) {
		return false
	}
	if s.namespace != "" {
		return s.namespace == namespace
	}
	// A namespace that has not arrived yet must not pass for one without labels.
	namespaceLabels, known := x.namespaces[namespace]
	return s.namespaces.Empty() || known && s.namespaces.Matches(namespaceLabels)
}

// namedPort is unset for a group of whole pods.
type namedPort struct {
	name     string
	protocol corev1.Protocol
}

func (n namedPort) numbers(p *corev1.Pod) (numbers []uint16) {
	if n.name == "" {
		return []uint16{0}
	}
	for _, port := range namedPorts(p) {
		if port.Name == n.name && cmp.Or(port.Protocol, corev1.ProtocolTCP) == n.protocol {
			numbers = append(numbers, uint16(port.ContainerPort))
		}
	}
	return numbers
}

// reach says whose pods a node must know of a group.
type reach int

const (
	ownNode reach = iota
	allNodes
)

// group returns the name of a selection's group, which it fills the first time.
func (p *pass) group(s selection, port namedPort, r reach) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q %q %d", s.namespace, s.namespaces, s.pods, port.name, port.protocol, r))
	name := fmt.Sprintf("%x", sum[:10])
	if _, done := p.groups[name]; done {
		return name
	}
	var members []netip.AddrPort
	for _, pod := range p.find(s) {
		for _, number := range port.numbers(pod.Pod) {
			pod.groups = append(pod.groups, netpolicy.Membership{Group: name, Port: number})
			if r == ownNode {
				continue
			}
			pod.announced = true
			for _, addr := range pod.addresses {
				members = append(members, netip.AddrPortFrom(addr, number))
			}
		}
	}
	slices.SortFunc(members, netip.AddrPort.Compare)
	if members = slices.Compact(members); slices.Equal(members, p.previous[name]) {
		members = p.previous[name]
	}
	p.groups[name] = members
	return name
}
