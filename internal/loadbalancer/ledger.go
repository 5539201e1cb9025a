package loadbalancer

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/controlplane/identity"
)

const poolSetting = "spec.network.loadBalancer.addresses"

// ledger says who has which address. The Services' own status is its only memory.
type ledger struct {
	pool v1beta1.Pool
	// reachable has the host addresses of the nodes' segments.
	reachable v1beta1.Pool
	// barred are addresses that no Service may keep, and avoided those that none may newly get, each with its owner.
	// What nodes say of themselves only counts for the latter, so that none can take an address from a Service.
	barred, avoided map[netip.Addr]string
	holders         map[netip.Addr]*corev1.Service
	wished          map[netip.Addr]bool
}

func newLedger(spec v1beta1.ClusterSpec, nodes []*corev1.Node, records identity.Records) ledger {
	l := ledger{pool: spec.Network.LoadBalancer.Pool(), barred: spec.HostAddresses(), avoided: map[netip.Addr]string{}}
	for _, pin := range records.Pins {
		note(l.barred, pin.Address.String(), "the address of the node "+pin.Name)
	}
	for _, c := range records.Controllers {
		note(l.barred, c.Address, "the address of the controller "+c.Name)
		for _, host := range c.Hosts {
			note(l.avoided, host, "an address of the API")
		}
	}
	for _, node := range nodes {
		for _, segment := range segmentsOf(node) {
			note(l.avoided, segment.Addr().String(), "an address of the node "+node.Name)
			if hosts, ok := hostsOf(segment); ok {
				l.reachable = append(l.reachable, hosts)
			}
		}
		for _, a := range node.Status.Addresses {
			note(l.avoided, a.Address, "an address of the node "+node.Name)
		}
	}
	slices.SortFunc(l.reachable, func(a, b v1beta1.Span) int { return cmp.Or(a.First.Compare(b.First), a.Last.Compare(b.Last)) })
	l.reachable = slices.Compact(l.reachable)
	return l
}

func note(owners map[netip.Addr]string, text, owner string) {
	if addr, err := netip.ParseAddr(text); err == nil {
		owners[addr] = owner
	}
}

func familyOf(addr netip.Addr) corev1.IPFamily {
	if addr.Is6() {
		return corev1.IPv6Protocol
	}
	return corev1.IPv4Protocol
}

// verdict is what one Service is to have, and why that is less than it asks for.
type verdict struct {
	service   *corev1.Service
	addresses []netip.Addr
	lack      error
	// foreign says that its address is another load balancer's, and is left alone.
	foreign bool
}

// decide serves the older Services first. An address that one gives up goes to no other in the same call, as that write may fail.
func (l ledger) decide(services []*corev1.Service) (verdicts []verdict) {
	l.holders, l.wished, l.avoided = map[netip.Addr]*corev1.Service{}, map[netip.Addr]bool{}, maps.Clone(l.avoided)
	services = slices.SortedFunc(slices.Values(services), func(a, b *corev1.Service) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(keyOf(a), keyOf(b)))
	})
	for _, service := range services {
		for _, addr := range addressesOf(service) {
			l.holders[addr] = cmp.Or(l.holders[addr], service)
		}
		for _, text := range service.Spec.ExternalIPs {
			note(l.avoided, text, "an external IP of the Service "+keyOf(service))
		}
		if wish, err := netip.ParseAddr(service.Spec.LoadBalancerIP); err == nil && isServed(service) {
			l.wished[wish] = true
		}
	}
	for _, service := range services {
		if isServed(service) {
			verdicts = append(verdicts, l.serve(service))
		}
	}
	return verdicts
}

func (l ledger) serve(service *corev1.Service) verdict {
	v, have := verdict{service: service}, addressesOf(service)
	if !isMarked(service) && len(service.Status.LoadBalancer.Ingress) > 0 && !slices.ContainsFunc(have, l.pool.Contains) {
		v.foreign, v.lack = true, errors.New("it has an address from another load balancer; make the Service again to get one from the pool")
		return v
	}
	wish, err := netip.ParseAddr(service.Spec.LoadBalancerIP)
	if service.Spec.LoadBalancerIP != "" && (err != nil || !slices.Contains(service.Spec.IPFamilies, familyOf(wish))) {
		v.lack = fmt.Errorf("loadBalancerIP %.60q is no address of the Service's ipFamilies; correct it or remove it", service.Spec.LoadBalancerIP)
	}
	wishIsWrong := v.lack != nil
	for _, family := range service.Spec.IPFamilies {
		var addr netip.Addr
		if i := slices.IndexFunc(have, func(a netip.Addr) bool { return familyOf(a) == family && l.mayKeep(service, a) }); i >= 0 {
			addr = have[i]
		}
		switch {
		case wishIsWrong:
		case wish.IsValid() && familyOf(wish) == family && wish != addr:
			// A slip in an edit must not cost a Service the address that it has.
			if why := l.refusal(wish); why != "" {
				v.lack = errors.Join(v.lack, fmt.Errorf("loadBalancerIP %s %s", wish, why))
			} else {
				addr = wish
			}
		case !addr.IsValid() && !l.canDoWithout(service, family):
			addr, err = l.firstFree(family)
			v.lack = errors.Join(v.lack, err)
		}
		if addr.IsValid() {
			l.holders[addr], v.addresses = service, append(v.addresses, addr)
		}
	}
	return v
}

func (l ledger) mayKeep(service *corev1.Service, addr netip.Addr) bool {
	return l.holders[addr] == service && l.pool.Contains(addr) && l.barred[addr] == ""
}

func (l ledger) hasFamily(family corev1.IPFamily) bool {
	return slices.ContainsFunc(l.pool, func(s v1beta1.Span) bool { return familyOf(s.First) == family })
}

func (l ledger) canDoWithout(service *corev1.Service, family corev1.IPFamily) bool {
	policy := service.Spec.IPFamilyPolicy
	return policy != nil && *policy == corev1.IPFamilyPolicyPreferDualStack && len(service.Spec.IPFamilies) > 1 && !l.hasFamily(family)
}

// refusal completes a sentence about an address that cannot be given out, and is empty for one that can.
func (l ledger) refusal(addr netip.Addr) string {
	switch owner := cmp.Or(l.barred[addr], l.avoided[addr]); {
	case !l.pool.Contains(addr):
		return "is not in " + poolSetting
	case !l.reachable.Contains(addr):
		return "is no host address on any node's segment"
	case l.holders[addr] != nil:
		return "belongs to the Service " + keyOf(l.holders[addr])
	case owner != "":
		return "is " + owner
	}
	return ""
}

// firstFree walks only what is both in the pool and reachable, so each step passes an address that is in use.
func (l ledger) firstFree(family corev1.IPFamily) (netip.Addr, error) {
	onSegment := false
	for _, span := range l.pool {
		for _, hosts := range l.reachable {
			if familyOf(span.First) != family || !span.Overlaps(hosts) {
				continue
			}
			onSegment = true
			for addr := slices.MaxFunc([]netip.Addr{span.First, hosts.First}, netip.Addr.Compare); span.Contains(addr) && hosts.Contains(addr); addr = addr.Next() {
				if !l.wished[addr] && l.refusal(addr) == "" {
					return addr, nil
				}
			}
		}
	}
	switch {
	case !l.hasFamily(family):
		return netip.Addr{}, fmt.Errorf("the pool has no %s addresses; add some to %s", family, poolSetting)
	case !onSegment:
		return netip.Addr{}, fmt.Errorf("no node is on the segment of the pool's %s addresses; list some of the nodes' network in %s", family, poolSetting)
	}
	return netip.Addr{}, fmt.Errorf("the pool's %s addresses are used up; add more to %s", family, poolSetting)
}
