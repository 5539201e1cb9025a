package v1beta1

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	k0s "atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/api/yamldoc"
)

// checkLayout applies the rules that span hosts.
func (c *checker) checkLayout() {
	hosts := c.cluster.Spec.Hosts
	if len(hosts) == 0 {
		c.invalid("spec.hosts", "is required; list at least one controller, or start from `atoll cluster init`")
		return
	}
	owners := map[string]yamldoc.Path{}
	claim := func(h Host, key yamldoc.Path, what, value, advice string) {
		if owner, taken := owners[what+value]; taken {
			c.invalid(h.Path()+"."+key, "%s has the same %s; %s", owner, what, advice)
		} else if value != "" {
			owners[what+value] = h.Path()
		}
	}
	for _, h := range hosts {
		if h.Role == RoleSingle && len(hosts) > 1 {
			c.invalid(h.Path().Key("role"), `"single" admits no other host; remove the others, or write controller+worker with "noTaints: true"`)
		}
		key, route := h.route()
		claim(h, key, "address and port", route, "list each host once")
		claim(h, "hostname", "name", h.Hostname, "give each its own")
		if ip := h.NodeIP(); h.PrivateAddress == "" && ip.IsValid() {
			claim(h, "installFlags", "private address", ip.String(), "give each its own")
		} else {
			claim(h, "privateAddress", "private address", h.PrivateAddress, "give each its own")
		}
	}
	stays := func(h Host) bool { return !h.Reset }
	misspelt := func(h Host) bool { return !h.IsController() && h.Role != RoleWorker }
	if len(c.cluster.Controllers()) == 0 && slices.ContainsFunc(hosts, stays) && !slices.ContainsFunc(hosts, misspelt) {
		c.invalid("spec.hosts", `has no controller that stays; give a host the role controller, without "reset: true"`)
	}
}

// route is equal for two hosts only if the connections to them are sure to end at the same machine.
func (h Host) route() (key yamldoc.Path, route string) {
	hop := func(address string, port int) string {
		return fmt.Sprintf("%s:%d ", strings.ToLower(address), cmp.Or(port, sshPort))
	}
	switch {
	case h.SSH != nil && h.SSH.Address != "":
		for ssh := h.SSH; ssh != nil; ssh = ssh.Bastion {
			route += hop(ssh.Address, ssh.Port)
		}
		return "ssh.address", route
	case h.OpenSSH != nil && h.OpenSSH.Address != "":
		// Either of these can send the same address elsewhere.
		if route = hop(h.endpoint()) + h.OpenSSH.ConfigPath; len(h.OpenSSH.Options) > 0 {
			route += fmt.Sprint(h.OpenSSH.Options)
		}
		return "openSSH.address", route
	case h.Localhost.Enabled:
		return "localhost", "localhost"
	}
	return "", ""
}

// checkConfig applies the rules that span k0s.yaml and the hosts.
func (c *checker) checkConfig(config Config) {
	spec, controllers := config.Effective.Spec, c.cluster.Controllers()
	c.cluster.externalDatastore = spec.Storage.Joinable() && (spec.Storage.Type == k0s.StorageKine || spec.Storage.Etcd.ExternalCluster != nil)
	for _, h := range c.cluster.Spec.Hosts {
		addr, _ := netip.ParseAddr(h.PrivateAddress)
		for _, prefix := range append(spec.Network.PodPrefixes(), spec.Network.ServicePrefixes()...) {
			if prefix.Contains(addr) {
				c.invalid(h.Path().Key("privateAddress"), "%s is inside %s, a range of the cluster; choose another podCIDR or serviceCIDR in spec.k0s.config.spec.network", addr, prefix)
			}
		}
	}
	if config.Written == nil || len(controllers) == 0 {
		return
	}
	report, several := config.Written.Report, len(controllers) > 1
	if several && !spec.Storage.Joinable() {
		report(yamldoc.Invalid, "spec.storage", `SQLite serves one controller, and there are %d; write "type: etcd", or give kine a postgres:// or mysql:// data source`, len(controllers))
	}
	if several && spec.Storage.Type != k0s.StorageKine && spec.Storage.Etcd.ExtraArgs["name"] != "" {
		report(yamldoc.Invalid, "spec.storage.etcd.extraArgs.name", "would give all %d etcd members one name; remove it", len(controllers))
	}
	switch address, private := spec.API.Address, controllers[0].PrivateAddress; {
	case address != "" && several:
		report(yamldoc.Invalid, "spec.api.address", "is the address of one controller, and there are %d; remove it and set each host's privateAddress, or write externalAddress for a balancer", len(controllers))
	case address != "" && private != "" && address != private:
		report(yamldoc.Invalid, "spec.api.address", "is not the controller's privateAddress, %s; remove it, or write it as externalAddress or under sans", private)
	}
	if peer := spec.Storage.Etcd.PeerAddress; peer != "" && spec.Storage.Type != k0s.StorageKine && !c.cluster.externalDatastore &&
		(several || peer != cmp.Or(spec.API.Address, controllers[0].PrivateAddress)) {
		report(yamldoc.Notice, "spec.storage.etcd.peerAddress", "has no effect: each etcd member uses its host's private address")
	}
}
