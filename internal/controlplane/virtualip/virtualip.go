// Package virtualip has one healthy controller hold a set of addresses. The controllers
// agree by VRRP, which needs no datastore, and the holder tells its neighbours by ARP.
// An Announcer does the same among the nodes, for the addresses of load balancers.
package virtualip

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"time"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/supervise"
)

const (
	checkInterval, checkLimit = time.Second, 2 * time.Second
	// An election in etcd may fail a check or two on every controller.
	unfitAfter = 3
	// A complaint about another host stands this long after its last cause.
	grudge = 25 * time.Second
)

// Holder is a controller's part in one instance.
type Holder struct {
	Instance v1beta1.VRRPInstance
	// Host is the controller's own address.
	Host netip.Addr
	// Serves fails while the controller's API does not work.
	Serves func(context.Context) error
}

// Start takes part until the group stops, and then hands the addresses over.
func (h Holder) Start(g *supervise.Group) {
	name := fmt.Sprintf("virtual-ip-%d", h.Instance.VirtualRouterID)
	g.Loop(supervise.Loop{Name: name, Every: 5 * time.Second, Run: func(ctx context.Context) error {
		l, err := openLink(h.Instance, h.Host)
		if err != nil {
			return err
		}
		defer l.close()
		return h.takePart(ctx, l, g.Log.With("component", name), func(err error) { g.Health.Report(name, err) })
	}})
}

// feed sends what read returns to a channel until read fails.
func feed[T heard | net.HardwareAddr | bool | bulletin | utterance](ctx context.Context, fail context.CancelCauseFunc, read func() (T, error)) <-chan T {
	values := make(chan T)
	go func() {
		for {
			value, err := read()
			if err != nil {
				fail(err)
				return
			}
			select {
			case values <- value:
			case <-ctx.Done():
				return
			}
		}
	}()
	return values
}

// takePart ends when the link fails, which may mean that it has to be found anew.
func (h Holder) takePart(ctx context.Context, l *link, log *slog.Logger, report func(error)) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	e := &election{wire: l, self: l.source, interval: time.Duration(h.Instance.AdvertIntervalSeconds) * time.Second}
	defer func() { e.setFit(false, time.Now()) }()
	// A daemon that was killed a moment ago may have left them.
	l.release()
	adverts, rivals, fitness := feed(ctx, fail, l.readAdvert), feed(ctx, fail, l.readRival), feed(ctx, fail, h.fitness(ctx))
	var others neighbours
	for held := false; l.failure == nil; held = e.holds {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case a := <-adverts:
			if differs := l.own.disagreement(a.advert); differs != "" {
				others.complain(fmt.Errorf("%s uses virtualRouterID %d with other %s; give all controllers the same settings, and each cluster on the segment its own ID",
					a.from, a.router, differs))
			} else {
				e.hear(a.from, a.advert, time.Now())
			}
		case mac := <-rivals:
			if e.holds {
				others.sawRival(mac, h.Instance.VirtualIPs)
			}
		case fit := <-fitness:
			e.setFit(fit, time.Now())
			report(others.complaint())
		case <-time.After(time.Until(e.due)):
			e.tick(time.Now())
		}
		if held != e.holds {
			log.Info("the holder of the virtual IPs has changed", "addresses", h.Instance.VirtualIPs, "held here", e.holds)
		}
	}
	return l.failure
}

// fitness returns a function that waits for the next verdict on the API.
func (h Holder) fitness(ctx context.Context) func() (bool, error) {
	failures, ticks := unfitAfter, time.Tick(checkInterval)
	return func() (bool, error) {
		check, cancel := context.WithTimeout(ctx, checkLimit)
		defer cancel()
		switch err := h.Serves(check); {
		case err == nil:
			failures = 0
		case errors.Is(err, syscall.ECONNREFUSED):
			failures = unfitAfter
			return false, pace(ctx, ticks)
		default:
			failures++
		}
		return failures < unfitAfter, pace(ctx, ticks)
	}
}

func pace(ctx context.Context, ticks <-chan time.Time) error {
	select {
	case <-ticks:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// neighbours remembers what other hosts do wrong.
type neighbours struct {
	problem               error
	problemAt, firstRival time.Time
}

func (n *neighbours) complain(err error) { n.problem, n.problemAt = err, time.Now() }

func (n *neighbours) complaint() error {
	if time.Since(n.problemAt) > grudge {
		return nil
	}
	return n.problem
}

// sawRival passes over the moment in which two holders find each other after a partition.
func (n *neighbours) sawRival(mac net.HardwareAddr, addresses []string) {
	switch since := time.Since(n.firstRival); {
	case since > grudge:
		n.firstRival = time.Now()
	case since > 5*time.Second:
		n.firstRival = time.Now().Add(-5 * time.Second)
		n.complain(fmt.Errorf("the machine %s answers for %s too; let VRRP (IP protocol 112) pass between the controllers, or set unicastPeers, or choose a free address",
			mac, strings.Join(addresses, ", ")))
	}
}
