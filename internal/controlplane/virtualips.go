package controlplane

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"

	"atoll.dev/atoll/internal/controlplane/virtualip"
	"atoll.dev/atoll/internal/host/ports"
	"atoll.dev/atoll/internal/supervise"
	"atoll.dev/atoll/internal/worker/balancer"
)

func (p *Plane) holdVirtualIPs(ctx context.Context, g *supervise.Group) error {
	host, _ := netip.ParseAddr(p.spec.API.Address)
	for _, instance := range p.spec.Network.ControlPlaneLoadBalancing.Instances() {
		for _, prefix := range instance.Prefixes() {
			if err := p.forwardFrom(ctx, g, prefix.Addr()); err != nil {
				return err
			}
		}
		virtualip.Holder{Instance: instance, Host: host, Serves: p.Serves}.Start(g)
	}
	return nil
}

// forwardFrom passes on from a virtual IP to the servers that listen on the controller's own address alone.
func (p *Plane) forwardFrom(ctx context.Context, g *supervise.Group, virtual netip.Addr) error {
	needs := []ports.Need{{Host: p.apiBindHost(), Port: p.spec.API.Port}}
	if p.admitsControllers() {
		needs = append(needs, p.joinPort())
	}
	// The address is not on this host yet.
	config := net.ListenConfig{Control: func(_, _ string, c syscall.RawConn) (err error) {
		return errors.Join(c.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_FREEBIND, 1) }), err)
	}}
	for _, need := range needs {
		if need.Host == "" || need.Host == virtual.String() {
			continue
		}
		listener, err := config.Listen(ctx, "tcp", netip.AddrPortFrom(virtual, uint16(need.Port)).String())
		if err != nil {
			return fmt.Errorf("cannot listen on the virtual IP: %w", err)
		}
		g.Go(func(ctx context.Context) { balancer.New(need.Address()).Serve(ctx, listener) })
	}
	return nil
}
