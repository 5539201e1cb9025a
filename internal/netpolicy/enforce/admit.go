package enforce

import (
	"context"
	"errors"
	"time"

	"atoll.dev/atoll/internal/netpolicy"
	"atoll.dev/atoll/internal/netpolicy/attach"
)

var errNoFeed = errors.New("the leading controller has not told this node its network policies yet; see `atoll status` on the controllers")

// Admit returns once a new pod's rules are in the kernel. If the leader does not name the pod
// in time, it starts all the same, and is cut off if its namespace has any policy.
func (e *Enforcer) Admit(ctx context.Context, r attach.Request) error {
	a, err := readAttachment(r)
	if err != nil {
		return err
	}
	for began := time.Now(); ; {
		e.mu.Lock()
		limit, refuse := e.wait(a.ref)
		left, fed := limit-time.Since(began), e.fed
		if left <= 0 {
			defer e.mu.Unlock()
			if refuse {
				return errNoFeed
			}
			return e.attach(ctx, a)
		}
		e.mu.Unlock()
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-fed:
		case <-time.After(left):
		}
	}
}

// wait returns how long a pod may wait for a better feed, and whether it must not start without one.
func (e *Enforcer) wait(pod netpolicy.Ref) (limit time.Duration, refuse bool) {
	if e.expected || e.announced.Guards(pod.Namespace) && (e.feed == nil || !e.feed.Guards(pod.Namespace)) {
		return e.Patience, true
	}
	if !e.active() || pod.Namespace == "" {
		return 0, false
	}
	if _, listed := find(*e.feed, pod); listed {
		return 0, false
	}
	if e.feed.Guards(pod.Namespace) {
		return e.Patience, false
	}
	// The feed that names the pod may also bring its namespace's first policy.
	return e.Courtesy, false
}

func (e *Enforcer) attach(ctx context.Context, a *attachment) error {
	e.attachments.add(a)
	if !e.active() {
		// Noted for a policy that comes before the runtime has recorded the pod. This drops those that have ended.
		_, _ = e.attachments.refresh()
		return e.sync(ctx)
	}
	e.outdated = true
	if err := e.sync(ctx); err != nil {
		// A node that cannot write rules at all still runs the pods that need none.
		if !e.feed.Guards(a.ref.Namespace) && !hasRules("inet") {
			return nil
		}
		return err
	}
	return forgetConnections(a.addresses)
}
