// Package compile works out each node's feed from the cluster's NetworkPolicies, and publishes it.
package compile

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"atoll.dev/atoll/internal/netpolicy"
)

// Cluster is all that decides what pods may do.
type Cluster struct {
	Policies   []*networkingv1.NetworkPolicy
	Namespaces []*corev1.Namespace
	Pods       []*corev1.Pod
	// Ranges holds each node's pod ranges. A node writes its pods' addresses, so no others are believed.
	Ranges map[string][]netip.Prefix
	// DNS is the address of the kube-dns Service, if the nodes answer behind it.
	DNS netip.Addr
}

// Compiler makes feeds that share their groups with each other, and with those of its last
// run where nothing changed. So a feed costs little to make or compare, however large its groups.
type Compiler struct {
	groups map[string][]netip.AddrPort
}

// pass is one run of a Compiler.
type pass struct {
	*index
	dns      netip.Addr
	policies map[string]netpolicy.Policy
	groups   map[string][]netip.AddrPort
	previous map[string][]netip.AddrPort
}

// Feeds returns one for each node in Ranges. They are good despite an error, which
// names the policies that hold something unreadable; that part allows nothing.
func (c *Compiler) Feeds(cluster Cluster) (map[string]netpolicy.Feed, error) {
	p := pass{
		index: newIndex(cluster), dns: cluster.DNS, previous: c.groups,
		policies: map[string]netpolicy.Policy{}, groups: map[string][]netip.AddrPort{},
	}
	var problems []error
	for _, policy := range slices.SortedFunc(slices.Values(cluster.Policies), func(a, b *networkingv1.NetworkPolicy) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	}) {
		if err := p.add(policy); err != nil {
			problems = append(problems, fmt.Errorf("correct the NetworkPolicy %s/%s: %w", policy.Namespace, policy.Name, err))
		}
	}
	c.groups = p.groups

	feeds, namespaces := map[string]netpolicy.Feed{}, guardedNamespaces(cluster.Policies)
	for node, ranges := range cluster.Ranges {
		feeds[node] = netpolicy.Feed{}
		if len(namespaces) > 0 {
			feed := p.feed(p.byNode[node])
			feed.Namespaces, feed.Ranges = namespaces, ranges
			feeds[node] = feed
		}
	}
	return feeds, errors.Join(problems...)
}

func guardedNamespaces(policies []*networkingv1.NetworkPolicy) []string {
	names := map[string]bool{}
	for _, policy := range policies {
		names[policy.Namespace] = true
	}
	return slices.Sorted(maps.Keys(names))
}

// add compiles a policy, and notes it in the pods that it selects.
func (p *pass) add(policy *networkingv1.NetworkPolicy) error {
	subjects, err := newSelection(policy.Namespace, nil, &policy.Spec.PodSelector)
	if err != nil {
		return err
	}
	pods := p.find(subjects)
	if len(pods) == 0 {
		return nil
	}
	name, rules := policy.Namespace+"/"+policy.Name, ruleCompiler{pass: p, subjects: subjects}
	var compiled netpolicy.Policy
	if slices.Contains(policy.Spec.PolicyTypes, networkingv1.PolicyTypeIngress) {
		for _, rule := range policy.Spec.Ingress {
			compiled.Ingress = append(compiled.Ingress, rules.ingress(rule)...)
		}
		for _, pod := range pods {
			pod.ingress = append(pod.ingress, name)
		}
	}
	if slices.Contains(policy.Spec.PolicyTypes, networkingv1.PolicyTypeEgress) {
		compiled.Egress, compiled.DNS = rules.egress(policy.Spec.Egress)
		for _, pod := range pods {
			pod.egress = append(pod.egress, name)
		}
	}
	p.policies[name] = compiled
	return errors.Join(rules.problems...)
}

func (p *pass) feed(pods []*pod) netpolicy.Feed {
	feed := netpolicy.Feed{Policies: map[string]netpolicy.Policy{}, Groups: map[string][]netip.AddrPort{}}
	for _, pod := range pods {
		for _, name := range slices.Concat(pod.ingress, pod.egress) {
			feed.Policies[name] = p.policies[name]
		}
	}
	for _, policy := range feed.Policies {
		for _, rule := range slices.Concat(policy.Ingress, policy.Egress) {
			for _, group := range []string{rule.Peers, rule.Listeners} {
				if group != "" {
					feed.Groups[group] = p.groups[group]
				}
			}
		}
	}
	for _, pod := range pods {
		entry := netpolicy.Pod{Ref: pod.ref(), Ingress: pod.ingress, Egress: pod.egress}
		for _, membership := range pod.groups {
			if _, used := feed.Groups[membership.Group]; used {
				entry.Groups = append(entry.Groups, membership)
			}
		}
		if pod.announced {
			entry.Known = pod.addresses
		}
		feed.Pods = append(feed.Pods, entry)
	}
	return feed
}
