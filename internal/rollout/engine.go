// Package rollout is the lifecycle engine. It observes hosts, plans the steps from what is to what
// is declared, and runs them. Planning is pure, and a run that is killed is finished by the next.
package rollout

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/internal/airgap/kit"
	"atoll.dev/atoll/internal/clusterfile"
	"atoll.dev/atoll/internal/remote"
)

// Engine keeps one cluster as a file declares it.
type Engine struct {
	File   *clusterfile.File
	Driver Driver
	Dialer *remote.Dialer
	Report Reporter
	Options
}

// Options are what a run takes beside the file.
type Options struct {
	// Operator names who runs this, for locks and for the file's history.
	Operator string
	// WaitLimit bounds each wait for a host or a node.
	WaitLimit time.Duration
	// Force goes on despite the checks of disk, clock and network, and drops
	// hosts marked reset that cannot be reached. It overrides no check of ownership.
	Force bool
	// AllowDowngrade skips the comparison of versions.
	AllowDowngrade bool
	// RenamedFrom is the metadata.name that the cluster had before.
	RenamedFrom string
	// AnyName is for a caller that has an address and no file, and so cannot know the name. Only Access heeds it.
	AnyName bool
	// Gone names hosts marked reset that are proven to be no more. They are not dialled, and the cluster forgets them.
	Gone []string
	// Exists says that the cluster has been founded, so that blank controllers must not found it again.
	Exists bool
	// Restore opens the archive to found the cluster from. It is nil for none.
	Restore func() (io.ReadCloser, error)
	// Kit, if set, is the only source of executables, and also gives the hosts images and charts. The caller has verified it.
	Kit *kit.Kit
}

// Reporter shows a run. Its methods are called from many goroutines. The host "" is the cluster as a whole.
type Reporter interface {
	// Doing begins an activity, which ends the host's last one.
	Doing(host, activity string)
	// Looking is Doing for an activity that changes nothing.
	Looking(host, activity string)
	// Sent tells how far an upload is.
	Sent(host string, sent, total int64)
	// Idle ends the host's activity with a result, which may be empty.
	Idle(host, result string)
	Notice(host, text string)
}

func (e *Engine) cluster() *v1beta1.Cluster { return e.File.Cluster }

// Plan observes the hosts and says what Apply would do. It changes nothing, and takes no lock.
func (e *Engine) Plan(ctx context.Context) (*Plan, error) {
	s := e.open(ctx, e.cluster().Spec.Hosts, unlocked)
	defer s.close()
	return s.look(s.ctx)
}

// Apply converges the cluster, and returns the plan that it began with.
func (e *Engine) Apply(ctx context.Context) (*Plan, error) {
	s := e.open(ctx, e.cluster().Spec.Hosts, locked)
	defer s.close()
	first, err := s.apply(s.ctx)
	return first, s.explain(err)
}

func (s *session) apply(ctx context.Context) (*Plan, error) {
	if err := s.runConnectHooks(ctx); err != nil {
		return nil, err
	}
	first, err := s.look(ctx)
	if err != nil {
		return nil, err
	}
	r := &run{session: s, serving: map[*HostPlan]bool{}}
	for plan := first; ; {
		if len(plan.Problems) > 0 {
			return first, &Refusal{Problems: plan.Problems, Begun: plan != first}
		}
		if err := r.execute(ctx, plan); err != nil || !plan.Blind {
			return first, err
		}
		// The API is up now, and the rest of the plan can be made from what it says.
		if plan, err = s.look(ctx); err != nil {
			return first, err
		}
		if plan.Blind {
			return first, errors.New("the controllers were started, but none serves the API; `atoll status` on one says why")
		}
	}
}

func (s *session) look(ctx context.Context) (*Plan, error) {
	facts, err := s.observe(ctx)
	if err != nil {
		return nil, err
	}
	return NewPlan(s.File, facts, s.Driver, s.Options), nil
}

// onHost puts the host's name before an error.
func onHost(h *HostFacts, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", h.Label(), err)
}
