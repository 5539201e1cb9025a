package controlplane

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"atoll.dev/atoll/internal/controlplane/identity"
	"atoll.dev/atoll/internal/kubewatch"
)

// directory answers the tunnel's questions from the controller's caches.
type directory struct {
	nodes   *kubewatch.Cache[*corev1.Node]
	records *kubewatch.Cache[*corev1.ConfigMap]
	pods    []netip.Prefix
}

// pins leaves it to the leader's loops to report a damaged record.
func (d directory) pins() identity.Records {
	records, _ := identity.Decode(d.records.List())
	return records
}

func (d directory) Admits(node, keyFingerprint string) bool {
	pin, ok := d.pins().Pin(node)
	return ok && pin.Key == keyFingerprint
}

func (d directory) Exists(node string) bool {
	_, ok := d.nodes.Get(node)
	return ok
}

func (d directory) Owner(addr netip.Addr) (string, bool) {
	if i := slices.IndexFunc(d.pods, func(r netip.Prefix) bool { return r.Contains(addr) }); i >= 0 {
		for node, pods := range kubewatch.PodRanges(d.nodes.List(), d.pods[i]) {
			if pods.Contains(addr) {
				return node, true
			}
		}
		return "", false
	}
	for _, pin := range d.pins().Pins {
		if pin.Address == addr && d.Exists(pin.Name) {
			return pin.Name, true
		}
	}
	return "", false
}
