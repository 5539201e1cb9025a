// Package enforce keeps a node's nftables rules in step with its policy feed and its pods.
package enforce

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/netpolicy"
)

// Config describes the node.
type Config struct {
	// NFT is the path of that program.
	NFT string
	// Leases is the directory of the address leases, and Records that of the runtime's CNI results.
	Leases, Records string
	// PodRanges are the cluster's.
	PodRanges []netip.Prefix
	// DNS is where the node's DNS server listens.
	DNS netip.AddrPort
	// OverlayPort and OverlayID mark the VXLAN packets between nodes.
	OverlayPort, OverlayID int
	// IPVS says that a Service's packets leave through the output hook.
	IPVS bool
	// Patience is how long a new pod waits for the leader to name it, and Courtesy how long if its namespace has no policy.
	Patience, Courtesy time.Duration
}

// Enforcer is safe for concurrent use.
type Enforcer struct {
	Config

	mu sync.Mutex
	// feed is nil until there is one. Until then, whatever rules an earlier daemon left stay.
	feed *netpolicy.Feed
	// announced is a feed that is pending, and expected says that the first one is on its way.
	announced netpolicy.Feed
	expected  bool
	// fed is closed when any of the three changes.
	fed chan struct{}

	attachments attachments
	kernel      kernel
	// outdated says that the feed or the attachments have changed since the rules were written.
	outdated bool
	// troubled holds, for each pod that is cut off, the reason and since when.
	troubled map[string]time.Time
}

// New returns an Enforcer that has no feed yet.
func New(c Config) *Enforcer {
	return &Enforcer{
		Config: c, fed: make(chan struct{}), kernel: kernel{nft: c.NFT},
		attachments: attachments{leases: c.Leases, records: c.Records, byAddress: map[netip.Addr]*attachment{}},
	}
}

// Use takes a feed, which the next Sync applies.
func (e *Enforcer) Use(feed netpolicy.Feed) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.announced, e.expected = (netpolicy.Feed{}), false; feed.Pending {
		e.announced = feed
	} else {
		e.feed, e.outdated = &feed, true
	}
	close(e.fed)
	e.fed = make(chan struct{})
}

// Expect holds new pods back until a first feed comes, or stops that.
func (e *Enforcer) Expect(expected bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.expected = expected && e.feed == nil
}

// Sync writes the rules if they are out of date or gone. It warns of pods that stay cut off.
func (e *Enforcer) Sync(ctx context.Context) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := e.sync(ctx); err != nil || !e.active() {
		return err
	}
	var problems []string
	for _, trouble := range slices.Sorted(maps.Keys(e.troubled)) {
		if time.Since(e.troubled[trouble]) >= e.Patience {
			problems = append(problems, trouble)
		}
	}
	for _, addr := range slices.SortedFunc(maps.Keys(e.attachments.nameless), netip.Addr.Compare) {
		if time.Since(e.attachments.nameless[addr]) >= e.Patience {
			problems = append(problems, fmt.Sprintf("the address %s is closed, as the runtime has no record of its pod; if a pod has it, delete that pod", addr))
		}
	}
	if most := 3; len(problems) > most {
		problems = append(problems[:most], fmt.Sprintf("and %d more", len(problems)-most))
	}
	if e.kernel.unguarded != nil {
		problems = append(problems, fmt.Sprintf("pods can get round policies by forging addresses; use a kernel with CONFIG_NF_TABLES_BRIDGE (%v)", e.kernel.unguarded))
	}
	if len(problems) == 0 {
		return nil
	}
	return health.Warning(errors.New(strings.Join(problems, "; ")))
}

func (e *Enforcer) active() bool { return e.feed != nil && e.feed.Active() }

func (e *Enforcer) sync(ctx context.Context) error {
	if !e.active() {
		if e.feed == nil || !e.outdated {
			return nil
		}
		err := RemoveTables()
		e.kernel.written, e.troubled, e.outdated = nil, nil, err != nil
		return err
	}
	changed, err := e.attachments.refresh()
	if e.outdated = e.outdated || changed; err != nil || !e.outdated && e.kernel.intact() {
		return err
	}
	pods := localPods(*e.feed, e.attachments.list())
	e.noteTroubles(pods)
	err = e.kernel.write(ctx, filterTable(e.Config, *e.feed, pods), guardTable(pods))
	e.outdated = err != nil
	return err
}

func (e *Enforcer) noteTroubles(pods []localPod) {
	before := e.troubled
	e.troubled = map[string]time.Time{}
	for _, pod := range pods {
		var trouble string
		switch {
		case pod.closed:
			trouble = fmt.Sprintf("the pod %s is cut off until the leading controller tells which policies select it", pod.ref)
		case len(pod.borrowed) > 0:
			trouble = fmt.Sprintf("the pod %s is cut off from other nodes' pods, whose policies still take %s for an earlier pod", pod.ref, pod.borrowed[0])
		default:
			continue
		}
		if e.troubled[trouble] = before[trouble]; before[trouble].IsZero() {
			e.troubled[trouble] = time.Now()
		}
	}
}

// localPod is an attachment with what the feed says of it.
type localPod struct {
	attachment
	netpolicy.Pod
	// closed says that a policy may select it, but the feed does not tell.
	closed bool
	// borrowed are those of its addresses that other nodes still take for another pod's.
	borrowed []netip.Addr
}

func localPods(feed netpolicy.Feed, attached []attachment) []localPod {
	knownAs := map[netip.Addr][]netpolicy.Ref{}
	for _, pod := range feed.Pods {
		for _, addr := range pod.Known {
			knownAs[addr] = append(knownAs[addr], pod.Ref)
		}
	}
	pods := make([]localPod, len(attached))
	for i, a := range attached {
		entry, listed := find(feed, a.ref)
		pods[i] = localPod{attachment: a, Pod: entry, closed: !listed && feed.Guards(a.ref.Namespace)}
		for _, addr := range a.addresses {
			if slices.ContainsFunc(knownAs[addr], func(r netpolicy.Ref) bool { return r != entry.Ref }) {
				pods[i].borrowed = append(pods[i].borrowed, addr)
			}
		}
	}
	return pods
}

// find goes by the name alone for a runtime that does not tell the UID.
func find(feed netpolicy.Feed, ref netpolicy.Ref) (netpolicy.Pod, bool) {
	for _, pod := range feed.Pods {
		if pod.Name == ref.Name && pod.Namespace == ref.Namespace && (pod.UID == ref.UID || ref.UID == "") {
			return pod, true
		}
	}
	return netpolicy.Pod{}, false
}
