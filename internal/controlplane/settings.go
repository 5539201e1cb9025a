package controlplane

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"strconv"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/controlplane/datastore"
	"atoll.dev/atoll/internal/controlplane/identity"
	"atoll.dev/atoll/internal/host/address"
)

// Complete fills in the settings that depend on the host's address and on --single.
func Complete(config *v1beta1.ClusterConfig, addr netip.Addr, single bool) error {
	spec := &config.Spec
	for field, cidr := range map[string]netip.Prefix{"podCIDR": spec.Network.PodPrefixes()[0], "serviceCIDR": spec.Network.ServicePrefixes()[0]} {
		if cidr.Contains(addr) {
			return fmt.Errorf("this host's address %s lies in spec.network.%s %s; choose a range that the site does not use", addr, field, cidr)
		}
	}
	spec.API.Address = cmp.Or(spec.API.Address, addr.String())
	if spec.Storage.Type == "" {
		spec.Storage.Type = v1beta1.StorageEtcd
		if single {
			spec.Storage.Type = v1beta1.StorageKine
		}
	}
	if spec.Storage.Type != v1beta1.StorageEtcd || spec.Storage.Etcd.ExternalCluster != nil {
		return nil
	}
	etcd := &spec.Storage.Etcd
	etcd.PeerAddress = cmp.Or(etcd.PeerAddress, spec.API.Address)
	peer, err := netip.ParseAddr(etcd.PeerAddress)
	if _, moved := etcd.ExtraArgs["listen-peer-urls"]; err != nil || moved {
		return nil //nolint:nilerr // A name is etcd's to judge.
	}
	network, err := address.Observe()
	if _, local := network.Find(peer); err == nil && !local {
		return fmt.Errorf("etcd cannot listen on %s, which is no address of this host; correct spec.api.address, or set spec.storage.etcd.peerAddress", peer)
	}
	return err
}

// APIAddress is the host:port by which others reach the API.
func APIAddress(api v1beta1.API) string {
	host, port := api.External()
	return net.JoinHostPort(cmp.Or(host, api.Address), strconv.Itoa(cmp.Or(port, api.Port)))
}

// JoinAddress is the host:port by which new controllers reach the join API.
func JoinAddress(api v1beta1.API) string {
	host, _ := api.External()
	return net.JoinHostPort(cmp.Or(host, api.Address), strconv.Itoa(api.K0sAPIPort))
}

func (p *Plane) tunnelAddress() string {
	host, port := p.spec.Konnectivity.External()
	apiHost, _ := p.spec.API.External()
	// A virtual IP leads to one controller, and a node needs a tunnel to each.
	if len(p.spec.Network.ControlPlaneLoadBalancing.Instances()) > 0 {
		apiHost = ""
	}
	return net.JoinHostPort(cmp.Or(host, apiHost, p.spec.API.Address), strconv.Itoa(cmp.Or(port, p.spec.Konnectivity.AgentPort)))
}

func (p *Plane) managesEtcd() bool {
	return p.spec.Storage.Type == v1beta1.StorageEtcd && p.spec.Storage.Etcd.ExternalCluster == nil
}

// alone reports whether no other controller can ever join.
func (p *Plane) alone() bool { return p.Single || !p.spec.Storage.Joinable() }

func (p *Plane) admitsControllers() bool { return !p.alone() && !p.Disabled.Has(component.ControlAPI) }

func (p *Plane) tunnels() bool { return !p.Single && !p.Disabled.Has(component.Konnectivity) }

func (p *Plane) ranges() identity.Ranges {
	n := p.spec.Network
	return identity.Ranges{Pods: n.PodPrefixes(), Services: n.ServicePrefixes(), Domain: n.ClusterDomain}
}

func (p *Plane) etcd() datastore.Etcd {
	return datastore.Etcd{
		Config: p.spec.Storage.Etcd, Name: p.Name(), Dir: p.Paths.Etcd(), PKI: p.pki, User: p.users.etcd,
		LogLevel: p.LogLevels.For(component.Etcd), InitialCluster: p.record.EtcdInitialCluster,
	}
}

func (p *Plane) kine() datastore.Kine {
	return datastore.Kine{
		Config: p.spec.Storage.Kine, Dir: p.Paths.DB(), Socket: p.Paths.KineSocket(), User: p.users.kine, Client: p.users.apiServer,
	}
}
