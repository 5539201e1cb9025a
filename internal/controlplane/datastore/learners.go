package datastore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/supervise"
)

const (
	// A learner is waited for this long before `status` tells of it.
	learnerPatience = 15 * time.Second
	// etcd takes one learner at a time, so one that stays silent or never catches up must make way.
	silentLearnerLimit, slowLearnerLimit = time.Minute, time.Hour
)

// learner is what this controller has seen of one.
type learner struct{ seen, heard time.Time }

// Tend promotes learners that have caught up, removes those that are stuck, and keeps this member's address current.
func (m *Members) Tend(g *supervise.Group) {
	g.Loop(supervise.Loop{Name: "etcd-members", Needs: []string{component.Etcd}, Every: 15 * time.Second, Trigger: m.changed, Run: m.tendClosely})
}

// tendClosely does not back off just after Add, since a joining controller can do nothing until it is promoted.
func (m *Members) tendClosely(ctx context.Context) error {
	for {
		err := m.tend(ctx, time.Now())
		if added := m.addedAt.Load(); err == nil || added == nil || time.Since(*added) > learnerPatience || !pause(ctx) {
			return err
		}
	}
}

func (m *Members) tend(ctx context.Context, now time.Time) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	list, err := m.client.MemberList(ctx)
	if err != nil {
		return err
	}
	var problems []error
	known := m.learners
	m.learners = map[uint64]*learner{}
	for _, member := range list.Members {
		switch {
		case member.ID == list.Header.MemberId && !slices.Contains(member.PeerURLs, m.peerURL):
			_, err := m.client.MemberUpdate(ctx, member.ID, []string{m.peerURL})
			problems = append(problems, err)
		case member.IsLearner:
			m.learners[member.ID] = cmp.Or(known[member.ID], &learner{seen: now, heard: now})
			problems = append(problems, m.tendLearner(ctx, member, now))
		}
	}
	return errors.Join(problems...)
}

func (m *Members) tendLearner(ctx context.Context, member *etcdserverpb.Member, now time.Time) error {
	history, who := m.learners[member.ID], describe(member, 0)
	// One whose port is blocked can catch up over its own connections, and would then hold a vote that only half works.
	reachable := m.peers.reaches(ctx, who)
	if reachable {
		history.heard = now
	}
	switch {
	case now.Sub(history.heard) > silentLearnerLimit || now.Sub(history.seen) > slowLearnerLimit:
		m.log.Warn("removing a controller that has not finished joining", "member", who.String(), "reachable", reachable)
		if _, err := m.client.MemberRemove(ctx, member.ID); !errors.Is(err, rpctypes.ErrMemberNotFound) {
			return err
		}
	case !reachable:
		return fmt.Errorf("the controller at %s is joining, but does not answer there; it is removed after %s of that", who.PeerURL, silentLearnerLimit)
	case !started(member):
		return fmt.Errorf("the controller at %s is joining, and is fetching the objects", who.PeerURL)
	default:
		if _, err := m.client.MemberPromote(ctx, member.ID); err != nil && !errors.Is(err, rpctypes.ErrMemberNotLearner) {
			return fmt.Errorf("the controller %s is joining, and has no vote yet: %w", member.Name, err)
		}
	}
	return nil
}
