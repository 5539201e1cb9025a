package balancer

import (
	"context"
	"maps"
	"slices"
	"time"
)

const (
	monitorInterval = 5 * time.Second
	// A server that has failed is asked again this soon, and is left after so many failures in a row.
	recheckInterval = time.Second
	unreadyAfter    = 2
)

// Monitor moves connections away from a server that takes them and does not work, as when it is cut off from its datastore.
// ready checks one server. It returns when ctx ends.
func (b *Balancer) Monitor(ctx context.Context, ready func(ctx context.Context, server string) error) {
	failures := map[string]int{}
	for {
		wait := monitorInterval
		if b.review(ctx, ready, failures) {
			wait = recheckInterval
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
	}
}

// review reports whether a server in use is in doubt.
func (b *Balancer) review(ctx context.Context, ready func(context.Context, string) error, failures map[string]int) (doubt bool) {
	inUse, others := b.byUse()
	maps.DeleteFunc(failures, func(server string, _ int) bool { return !slices.Contains(inUse, server) })
	for _, server := range inUse {
		if len(inUse)+len(others) < 2 || ready(ctx, server) == nil {
			delete(failures, server)
			continue
		}
		if failures[server]++; failures[server] < unreadyAfter {
			doubt = true
			continue
		}
		// When none works, as without a quorum, moving would only break the watches.
		for _, other := range slices.Concat(inUse, others) {
			if other != server && ready(ctx, other) == nil && ready(ctx, server) != nil {
				b.prefer(other)
				b.abandon(server)
				break
			}
		}
	}
	return doubt
}

func (b *Balancer) byUse() (inUse, others []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for c := range b.open {
		if !slices.Contains(inUse, c.server) {
			inUse = append(inUse, c.server)
		}
	}
	return inUse, slices.DeleteFunc(slices.Clone(b.servers), func(server string) bool { return slices.Contains(inUse, server) })
}

func (b *Balancer) prefer(server string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.failedAt, server)
}
