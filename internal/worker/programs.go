package worker

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"atoll.dev/atoll/internal/host/ports"
	"atoll.dev/atoll/internal/profile"
	"atoll.dev/atoll/internal/supervise"
)

// Settings that failed only once the old programs had stopped are tried again this seldom, as each try is an outage.
const retrySettingsAfter = 10 * time.Minute

// programs is all of a node that its profile configures.
type programs struct {
	*Worker
	group *supervise.Group
	// running is nil while nothing runs, and working holds the last settings that did.
	running, working *profile.Settings
	// kubelet runs in a group of its own, as it alone restarts for a new second address.
	kubelet      kubelet
	kubeletGroup *supervise.Group

	failed   profile.Settings
	failure  error
	failedAt time.Time
}

// use runs the programs with want. If this host cannot, it runs them with the settings
// that last worked: one edit of the config must not take every node down.
func (p *programs) use(ctx context.Context, want profile.Settings) error {
	if p.running != nil && reflect.DeepEqual(*p.running, want) {
		return p.followSecondAddress(want)
	}
	if p.running != nil && time.Since(p.failedAt) < retrySettingsAfter && reflect.DeepEqual(p.failed, want) {
		return p.failure
	}
	err := p.restart(ctx, want)
	if err == nil || p.working == nil || reflect.DeepEqual(*p.working, want) {
		return err
	}
	keeping := fmt.Errorf("keeps its earlier settings, as it cannot use the new ones: %w", err)
	if p.running != nil {
		return keeping
	}
	if p.restart(ctx, *p.working) != nil {
		return err
	}
	p.failed, p.failure, p.failedAt = want, keeping, time.Now()
	return keeping
}

func (p *programs) followSecondAddress(s profile.Settings) error {
	if second, err := p.secondAddress(s); err == nil && second != p.kubelet.second {
		p.kubeletGroup.Stop()
		p.kubelet.second = second
		if err := p.kubelet.start(p.kubeletGroup); err != nil {
			p.running = nil
			return err
		}
	}
	return nil
}

// restart stops nothing until it has checked what can be checked beforehand.
func (p *programs) restart(ctx context.Context, s profile.Settings) error {
	kubelet, kubeletErr := p.newKubelet(s)
	services, servicesErr := p.newServices(s)
	if err := errors.Join(kubeletErr, servicesErr); err != nil {
		return err
	}
	p.group.Stop()
	p.running = nil
	if err := p.start(ctx, s, kubelet, services); err != nil {
		p.group.Stop()
		return err
	}
	p.running, p.working = &s, &s
	return nil
}

func (p *programs) start(ctx context.Context, s profile.Settings, kubelet kubelet, services services) error {
	if err := ports.Check(ctx, append(kubelet.ports(), services.ports()...)...); err != nil {
		return errors.Join(errors.New("the node cannot listen where it must"), err)
	}
	if p.balancer != nil {
		need := ports.Need{Host: "127.0.0.1", Port: s.BalancerPort, For: "the API balancer", Setting: "spec.network.nodeLocalLoadBalancing.envoyProxy.apiServerBindPort"}
		listener, err := need.Listen(ctx)
		if err != nil {
			return err
		}
		p.group.Go(func(ctx context.Context) { p.balancer.Serve(ctx, listener) })
	}
	if err := errors.Join(p.writeKubeconfig(s.BalancerPort), p.writeResolvConf(s)); err != nil {
		return err
	}
	p.startNetwork(p.group, s)
	p.keepVolumes(p.group, s)
	if err := errors.Join(p.useRepository(s), p.enforcePolicies(ctx, p.group, s), p.announceLoadBalancers(ctx, p.group, s)); err != nil {
		return err
	}
	p.kubelet, p.kubeletGroup = kubelet, p.group.Sub()
	p.group.OnStop(p.kubeletGroup.Stop)
	if err := kubelet.start(p.kubeletGroup); err != nil {
		return err
	}
	return services.start(p.group)
}
