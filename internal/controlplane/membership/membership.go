// Package membership describes the members of a managed etcd, as `atoll etcd member-list --details` prints them.
package membership

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// Member is one controller's seat in etcd.
type Member struct {
	// ID is hexadecimal. A controller that joins again gets a new one.
	ID string `json:"id"`
	// Name is empty until the member has run.
	Name    string `json:"name"`
	PeerURL string `json:"peerURL"`
	// Learner is set while the member is joining and has no vote.
	Learner bool `json:"learner"`
	// Reachable says that its peer port answered the controller that was asked.
	Reachable bool `json:"reachable"`
	// Local marks the member of the controller that was asked.
	Local bool `json:"local"`
}

// Address is the host in the peer URL, which `atoll etcd leave --peer-address` takes.
func (m Member) Address() string {
	peer, err := url.Parse(m.PeerURL)
	if err != nil {
		return ""
	}
	return peer.Hostname()
}

func (m Member) String() string {
	if m.Name == "" {
		return "the unstarted member at " + m.Address()
	}
	return m.Name + " at " + m.Address()
}

// List is the members as one of them knows them.
type List struct {
	Members []Member `json:"members"`
	// Quorum says that a majority confirmed the list. Without it the list may be stale, and cannot be changed.
	Quorum bool `json:"quorum"`
}

// Has reports whether a member has that ID.
func (l List) Has(id string) bool {
	return slices.ContainsFunc(l.Members, func(m Member) bool { return m.ID == id })
}

// At returns the member with a peer address, or the local one for an empty address.
func (l List) At(address string) (Member, bool) {
	for _, m := range l.Members {
		if address == "" && m.Local || address != "" && strings.EqualFold(m.Address(), address) {
			return m, true
		}
	}
	return Member{}, false
}

// ErrNoQuorum says that the members cannot agree on anything.
var ErrNoQuorum = errors.New("etcd has no quorum")

// CheckLeave refuses a removal after which etcd would not work.
func (l List) CheckLeave(leaving Member) error {
	var staying int
	var down []string
	for _, m := range l.Members {
		if m.ID != leaving.ID && !leaving.Local && m.Address() == leaving.Address() {
			return fmt.Errorf("%s and %s share their address; run `atoll etcd leave` without one on the controller that is to leave", leaving, m)
		}
		if m.Learner || m.ID == leaving.ID {
			continue
		}
		if staying++; !m.Reachable {
			down = append(down, m.String())
		}
	}
	switch {
	case !l.Quorum:
		return fmt.Errorf("%w, which even a removal needs; bring back more than half of the controllers, or run `atoll etcd recover` if they are gone for good", ErrNoQuorum)
	case leaving.Learner:
		return nil
	case staying == 0:
		return fmt.Errorf("%s is the last member, and holds the only copy of the cluster; join another controller first, or end the cluster with `atoll reset`", leaving)
	case staying-len(down) <= staying/2:
		return fmt.Errorf("without %s etcd would lose its quorum, as there is no answer from %s; first bring back or remove what does not answer",
			leaving, strings.Join(down, " and "))
	}
	return nil
}

// ErrNoNeedToRecover says that enough members are there to go on without force.
var ErrNoNeedToRecover = errors.New("more than half of etcd's members answer, so it needs no recovery")

// CheckRecovery returns the members that go if the local one is to go on alone, unless there is a gentler way.
func (l List) CheckRecovery() (others []Member, err error) {
	var voters, up int
	for _, m := range l.Members {
		if !m.Local {
			others = append(others, m)
		}
		if !m.Learner {
			voters++
		}
		if !m.Learner && m.Reachable {
			up++
		}
	}
	switch {
	case len(l.Members) == 1:
		return nil, errors.New("this controller is the only member of etcd, so there is none to go on without; if its data is damaged, restore a backup")
	case l.Quorum || up > voters/2:
		return nil, fmt.Errorf("%w; remove a dead controller with `atoll etcd leave --peer-address ADDRESS`", ErrNoNeedToRecover)
	}
	return others, nil
}
