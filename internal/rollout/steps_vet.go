package rollout

import (
	"context"
	"crypto/rand"
	"net/netip"
	"slices"
	"sync"

	"atoll.dev/atoll/internal/remote"
)

// vet runs the checks that need the executable on the hosts. If one fails, the hosts are left as they were.
func (r *run) vet(ctx context.Context) error {
	found := &planner{Plan: &Plan{Hosts: r.plan.Hosts}, file: r.File, options: r.Options}
	var mu sync.Mutex
	report := func(problems ...*Problem) {
		mu.Lock()
		defer mu.Unlock()
		found.add(problems...)
	}
	_ = each(r.plan.hosts(func(h *HostPlan) bool { return h.Upload || h.isNew() }), r.limit(), func(h *HostPlan) error {
		r.Report.Doing(h.Label(), "trying the executable")
		defer r.Report.Idle(h.Label(), "")
		report(r.vetHost(ctx, h)...)
		return nil
	})
	if !slices.ContainsFunc(found.Problems, func(p Problem) bool { return !p.forcible }) {
		r.vetNetwork(ctx, report)
	}
	for _, notice := range found.Notices {
		r.Report.Notice(notice.Host, notice.Message)
	}
	if len(found.Problems) == 0 {
		return ctx.Err()
	}
	_ = each(r.plan.hosts(func(h *HostPlan) bool { return h.Upload }), r.limit(), func(h *HostPlan) error {
		conn := r.link(h.HostFacts).conn
		if h.blank() {
			return removeTraces(ctx, conn, h.stagingPath())
		}
		return conn.Run(ctx, remote.Script(`rm -f "$1"`, h.stagingPath()).AsRoot())
	})
	found.sortProblems()
	return &Refusal{Problems: found.Problems, Begun: r.hooked}
}

func (r *run) vetHost(ctx context.Context, h *HostPlan) []*Problem {
	l := r.link(h.HostFacts)
	if l.Use(h.K0sInstallPath); h.Upload {
		l.Use(h.stagingPath())
	}
	switch version, err := l.Version(ctx); {
	case err != nil:
		return []*Problem{{Host: h.Label(), Field: executableField(h.Host), Message: "the executable does not run there: " + err.Error()}}
	case wrongVersion(r.cluster(), h, version) != nil:
		return []*Problem{wrongVersion(r.cluster(), h, version)}
	case !h.isNew() || h.Installed.Running:
		return nil
	}
	warnings, err := l.Vet(ctx, h.Setup)
	r.tell(h.HostFacts, warnings)
	if err != nil {
		return []*Problem{problem(h.HostFacts, "", "%v", err).unlessForced()}
	}
	return nil
}

// vetNetwork has each new controller answer on its ports with a word that nobody else knows. A refused
// connection proves nothing: it may come from a firewall, or from another machine with that address.
func (r *run) vetNetwork(ctx context.Context, report func(...*Problem)) {
	facts := r.plan.Facts
	controllers := r.plan.hosts(func(h *HostPlan) bool { return h.staying() && h.IsController() })
	var mu sync.Mutex
	words, stops := map[*HostPlan]string{}, []func(){}
	defer func() {
		_ = each(stops, 0, func(stop func()) error { stop(); return nil })
	}()
	_ = each(filter(controllers, func(h *HostPlan) bool { return h.isNew() && !h.Installed.Running }), 0, func(h *HostPlan) error {
		var addresses []netip.AddrPort
		for _, port := range slices.Concat(facts.Settings.NodePorts, facts.Settings.PeerPorts) {
			addresses = append(addresses, netip.AddrPortFrom(h.Address, port))
		}
		word := rand.Text()
		stop, err := r.link(h.HostFacts).Listen(ctx, addresses, word)
		if err != nil {
			report(problem(h.HostFacts, "", "%v", err).unlessForced())
			return nil
		}
		mu.Lock()
		defer mu.Unlock()
		words[h], stops = word, append(stops, stop)
		return nil
	})
	_ = each(r.plan.hosts(func(h *HostPlan) bool { return h.staying() }), r.limit(), func(from *HostPlan) error {
		return each(controllers, 0, func(to *HostPlan) error {
			targets := facts.ports(from.HostFacts, to.HostFacts, to.Address)
			if words[to] == "" && (!from.isNew() || !to.Serves || to.Action != Keep) || len(targets) == 0 {
				return nil
			}
			failed, err := r.link(from.HostFacts).Call(ctx, targets, words[to])
			if err != nil {
				report(problem(from.HostFacts, "", "%v", err))
			} else if len(failed) > 0 {
				report(unreached(from, to, failed))
			}
			return nil
		})
	})
}
