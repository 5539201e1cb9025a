package identity

import (
	"crypto/x509"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"atoll.dev/atoll/internal/pki"
)

// A name stays reserved this long for a host that has a certificate but has not registered.
const registrationGrace = 5 * time.Minute

// A kubelet that has been silent this long has stopped. It reports every ten seconds.
const heartbeatGrace = 20 * time.Second

// Policy decides who may have which name and address. It does no I/O.
type Policy struct {
	Records
	// NodeExists reports whether there is a Node of that name.
	NodeExists func(name string) bool
	// UnderK0s holds the names of Nodes from a backup of k0s whose kubelets still report.
	UnderK0s sets.Set[string]
	Ranges
	Now time.Time
}

// Ranges are the names and addresses that belong to the cluster, never to a host.
type Ranges struct {
	Pods, Services []netip.Prefix
	Domain         string
}

// holds reports whether a pin still reserves its name and address.
func (p Policy) holds(pin Pin) bool {
	return p.NodeExists(pin.Name) || !pin.Registered && p.Now.Sub(pin.PinnedAt) < registrationGrace
}

// Join decides on a token holder who asks to be the node name, and returns the pin to keep.
func (p Policy) Join(name, key string) (Pin, error) {
	pin, pinned := p.Pin(name)
	if pinned && !pin.FromK0s && pin.Key == key {
		if !p.holds(pin) {
			pin.PinnedAt, pin.Registered = p.Now, false
		}
		return pin, nil
	}
	if err := p.checkName(name); err != nil {
		return Pin{}, err
	}
	switch {
	case p.UnderK0s.Has(name):
		return Pin{}, fmt.Errorf("k0s has just reported as the node %s; stop it on that host, and try again in %s", name, heartbeatGrace)
	case pin.FromK0s:
		// The first host to ask takes the Node over, with its labels, taints and pod range.
	case p.NodeExists(name):
		return Pin{}, fmt.Errorf("the name %s belongs to another host; rename this one, or run `kubectl delete node %[1]s` if that host is gone", name)
	case pinned && p.holds(pin):
		return Pin{}, fmt.Errorf("another host has just joined as %s; rename this one, or try again in %s if that host is gone", name, registrationGrace)
	}
	return Pin{Name: name, Key: key, PinnedAt: p.Now}, nil
}

// Renew decides on a node that asks for a new client certificate.
func (p Policy) Renew(name, key string) error {
	switch pin, ok := p.Pin(name); {
	case !ok || pin.FromK0s || pin.Key != key:
		return fmt.Errorf("this is not the key that %s joined with; reset the host and join it again", name)
	case pin.Registered && !p.NodeExists(name):
		return fmt.Errorf("the Node %s was deleted; reset the host and join it again", name)
	}
	return nil
}

// Serve decides on a node that asks for a serving certificate, and returns the pin to keep.
// The request must be signed with the pinned key, which may also move to a free address.
// A refusal may come with a pin to keep too.
func (p Policy) Serve(name string, request *x509.CertificateRequest) (Pin, error) {
	pin, ok := p.Pin(name)
	if !ok {
		return Pin{}, fmt.Errorf("%s never joined this cluster; reset the host and join it again", name)
	}
	if err := p.Renew(name, pki.Fingerprint(request.PublicKey)); err != nil {
		return Pin{}, err
	}
	if len(request.EmailAddresses) > 0 || len(request.URIs) > 0 || len(request.IPAddresses) > 1 {
		return Pin{}, fmt.Errorf("%s may ask for its name and one address, and nothing else", name)
	}
	for _, dns := range request.DNSNames {
		if dns != name {
			return Pin{}, fmt.Errorf("%s may not serve as %s", name, dns)
		}
	}
	// The API's names can have grown since the join.
	if err := p.checkName(name); err != nil && pin.Controller == "" {
		return Pin{}, err
	}
	for _, ip := range request.IPAddresses {
		addr, _ := netip.AddrFromSlice(ip)
		addr = addr.Unmap()
		if err := p.checkAddress(pin, addr); err != nil {
			return Pin{}, err
		}
		if holder, held := p.holder(addr); held && holder.Name != name && !p.circles(holder, pin.Address) {
			pin.Wants, pin.WantsAt = addr, p.Now
			return pin, fmt.Errorf("%s is the address of the node %s; choose another with --kubelet-extra-args=--node-ip=ADDRESS, "+
				"or run `kubectl delete node %[2]s` if that host is gone", addr, holder.Name)
		}
		pin.Address, pin.Wants, pin.WantsAt = addr, netip.Addr{}, time.Time{}
	}
	return pin, nil
}

func (p Policy) holder(addr netip.Addr) (Pin, bool) {
	for _, pin := range p.Pins {
		if pin.Address == addr && p.holds(pin) {
			return pin, true
		}
	}
	return Pin{}, false
}

// circles reports whether pin waits for an address whose holder waits for another, and so on, back to
// start. Each of them has then left its own, and all would wait for ever.
func (p Policy) circles(pin Pin, start netip.Addr) bool {
	for range p.Pins {
		if !pin.Wants.IsValid() || p.Now.Sub(pin.WantsAt) > registrationGrace {
			return false
		}
		if pin.Wants == start {
			return true
		}
		pin, _ = p.holder(pin.Wants)
	}
	return false
}

// Local decides on the node that runs on a controller, and returns the pin to keep.
func (p Policy) Local(want Pin) (Pin, error) {
	old, pinned := p.Pin(want.Name)
	if pinned && !old.FromK0s && old.Controller != want.Controller && p.holds(old) {
		return Pin{}, fmt.Errorf("the name %s belongs to another host; rename this one, or run `kubectl delete node %[1]s` if that host is gone", want.Name)
	}
	want.PinnedAt, want.Registered = p.Now, false
	if pinned && old.Controller == want.Controller {
		want.PinnedAt, want.Registered = old.PinnedAt, old.Registered
	}
	return want, nil
}

func (p Policy) checkName(name string) error {
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return fmt.Errorf("%q is no valid node name", name)
	}
	_, notAddress := netip.ParseAddr(name)
	if notAddress == nil || strings.HasSuffix(name, ".svc") || strings.HasSuffix(name, ".svc."+p.Domain) {
		return fmt.Errorf("the name %s could be taken for an address or a Service; rename this host", name)
	}
	if c, ok := p.controllerWith(name); ok {
		return fmt.Errorf("the name %s is in the API certificate of the controller %s; rename this host, or take the name out of spec.api.sans", name, c.Name)
	}
	return nil
}

func (p Policy) checkAddress(pin Pin, addr netip.Addr) error {
	if !addr.IsGlobalUnicast() {
		return fmt.Errorf("%s is no address that other hosts can reach", addr)
	}
	for kind, ranges := range map[string][]netip.Prefix{"service": p.Services, "pod": p.Pods} {
		if i := slices.IndexFunc(ranges, func(r netip.Prefix) bool { return r.Contains(addr) }); i >= 0 {
			return fmt.Errorf("%s lies in the %s range %s; give this host another address", addr, kind, ranges[i])
		}
	}
	if c, ok := p.controllerWith(addr.String()); ok && c.Name != pin.Controller {
		return fmt.Errorf("%s is in the API certificate of the controller %s; choose another with --kubelet-extra-args=--node-ip=ADDRESS, or take it out of spec.api.sans", addr, c.Name)
	}
	return nil
}

func (p Policy) controllerWith(host string) (Controller, bool) {
	for _, c := range p.Controllers {
		if slices.ContainsFunc(c.Hosts, func(h string) bool { return covers(h, host) }) {
			return c, true
		}
	}
	return Controller{}, false
}

// covers reports whether a client would accept a certificate's entry for host.
func covers(entry, host string) bool {
	entry = strings.TrimSuffix(entry, ".")
	if domain, wildcard := strings.CutPrefix(entry, "*."); wildcard {
		_, parent, _ := strings.Cut(host, ".")
		return strings.EqualFold(domain, parent)
	}
	return strings.EqualFold(entry, host)
}
