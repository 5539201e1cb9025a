package v1beta1

import (
	"cmp"
	"strconv"
	"strings"
)

const maxPort = 65535

// listener is a port that the config makes a controller with a worker open.
type listener struct {
	at   path
	port int
}

func (c *checker) checkPorts() {
	fixed := map[int]string{
		10248: "the kubelet's health check",
		10250: "the kubelet",
		10257: "the controller manager",
		10259: "the scheduler",
	}
	if c.spec.Storage.managesEtcd() {
		fixed[2379], fixed[2380] = "etcd's clients", "etcd's peers"
	}
	taken := map[int]path{}
	for _, l := range c.spec.listeners() {
		if !c.between(l.at, l.port, 1, maxPort) {
			continue
		}
		if owner, clash := fixed[l.port]; clash {
			c.invalid(l.at, "port %d is reserved for %s; choose another", l.port, owner)
		} else if first, clash := taken[l.port]; clash {
			at, other := c.blame(l.at, first)
			c.invalid(at, "port %d is also that of %s; change one of them", l.port, other)
		}
		taken[l.port] = l.at
	}
	c.checkAPIPortFlag()
}

func (c *checker) checkAPIPortFlag() {
	api := c.spec.API
	at := path("spec.api.extraArgs").Key("secure-port")
	port, given := api.ExtraArgs["secure-port"]
	for i, arg := range api.RawArgs {
		if value, ok := strings.CutPrefix(arg, "--secure-port="); ok {
			at, port, given = "spec.api.rawArgs", value, true
		} else if arg == "--secure-port" && i+1 < len(api.RawArgs) {
			at, port, given = "spec.api.rawArgs", api.RawArgs[i+1], true
		}
	}
	if given && port != strconv.Itoa(api.Port) {
		c.invalid(at, "tokens and kubeconfigs would not follow the API server's flag secure-port; remove it, and set spec.api.port to %s", cmp.Or(port, "the port"))
	}
}

func (s *ClusterSpec) listeners() []listener {
	balancer, _ := s.Network.NodeLocalLoadBalancing.sections()
	listeners := []listener{
		{"spec.api.port", s.API.Port},
		{"spec.api.k0sApiPort", s.API.K0sAPIPort},
		{"spec.konnectivity.agentPort", s.Konnectivity.AgentPort},
		{balancer.at.Key("apiServerBindPort"), balancer.APIServerBindPort},
	}
	addProxy := func(at path, address string, fallback int) {
		// A malformed port has been reported with its address.
		if _, port := splitHostPort(address, fallback); port != 0 && !s.Network.KubeProxy.Disabled {
			listeners = append(listeners, listener{at, port})
		}
	}
	addProxy("spec.network.kubeProxy.metricsBindAddress", s.Network.KubeProxy.MetricsBindAddress, defaultProxyMetricsPort)
	addProxy("spec.network.kubeProxy.healthzBindAddress", s.Network.KubeProxy.HealthzBindAddress, defaultProxyHealthPort)
	return listeners
}
