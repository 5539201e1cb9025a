package controlplane

import (
	"context"
	"errors"
	"net"

	"atoll.dev/atoll/internal/host/ports"
)

// bindHost is empty for all addresses.
func (p *Plane) bindHost() string {
	if p.spec.API.OnlyBindToAddress {
		return p.spec.API.Address
	}
	return ""
}

// apiBindHost is bindHost, unless the user has given the API server's flag.
func (p *Plane) apiBindHost() string {
	host, ok := userValue(p.spec.API.Args, "bind-address")
	if !ok {
		return p.bindHost()
	}
	if net.ParseIP(host).IsUnspecified() {
		return ""
	}
	return host
}

func (p *Plane) joinPort() ports.Need {
	return ports.Need{Host: p.bindHost(), Port: p.spec.API.K0sAPIPort, For: "the join API", Setting: "spec.api.k0sApiPort"}
}

func (p *Plane) tunnelPort() ports.Need {
	return ports.Need{Host: p.bindHost(), Port: p.spec.Konnectivity.AgentPort, For: "the nodes' tunnels", Setting: "spec.konnectivity.agentPort"}
}

func (p *Plane) clusterWidePorts() (needs []ports.Need) {
	if p.tunnels() {
		needs = append(needs, p.tunnelPort())
	}
	for _, c := range p.controllers() {
		if need := c.port(); need.Port != 0 {
			needs = append(needs, need)
		}
	}
	return needs
}

func (p *Plane) checkPorts(ctx context.Context) error {
	needs := []ports.Need{{Host: p.apiBindHost(), Port: p.spec.API.Port, For: "the API", Setting: "spec.api.port"}}
	if p.admitsControllers() {
		needs = append(needs, p.joinPort())
	}
	if p.managesEtcd() {
		needs = append(needs, p.etcd().Ports()...)
	}
	// Only a running controller can have the ClusterConfig object corrected.
	if !p.DynamicConfig {
		needs = append(needs, p.clusterWidePorts()...)
	}
	if err := ports.Check(ctx, needs...); err != nil {
		return errors.Join(errors.New("the controller cannot listen where it must"), err)
	}
	return nil
}
