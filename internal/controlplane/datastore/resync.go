package datastore

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"atoll.dev/atoll/internal/controlplane/membership"
	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/host/wipe"
)

// Seat is a member's place in one etcd cluster.
type Seat struct {
	MemberID string `json:"memberID"`
	Name     string `json:"name"`
	PeerURL  string `json:"peerURL"`
}

// ErrNoSeat says that a controller asks for a place in an etcd that it is no member of.
var ErrNoSeat = errors.New("it is no member of this etcd")

// A key below this, with the cluster's ID and the peer URL, says that a member was removed to come back, and not for good.
const reseatedPrefix = "/atoll/reseated/"

// Move gives a member that has a new address that peer URL. Until then no snapshot reaches it.
func (m *Members) Move(ctx context.Context, seat Seat) error {
	list, err := m.Confirmed(ctx)
	if err != nil {
		return err
	}
	id, err := parseID(seat.MemberID)
	if err != nil || !slices.ContainsFunc(list.Members, func(member membership.Member) bool {
		return member.ID == seat.MemberID && member.Name == seat.Name && !member.Local
	}) {
		return ErrNoSeat
	}
	_, err = m.client.MemberUpdate(ctx, id, []string{seat.PeerURL})
	return err
}

// Reseat replaces a member with a learner at the same place, and returns the members as name=url. Asking again does no harm.
// The member should run until then if it can: two that stopped first would take the quorum that their removal needs.
func (m *Members) Reseat(ctx context.Context, seat Seat) ([]string, error) {
	list, clusterID, err := m.surveyWithID(ctx)
	if err != nil {
		return nil, err
	}
	key := reseatedPrefix + seat.MemberID
	i := slices.IndexFunc(list.Members, func(member membership.Member) bool {
		// The second is what an earlier try has left.
		return !member.Local && (member.ID == seat.MemberID || !member.Reachable && member.PeerURL == seat.PeerURL && member.Name == seat.Name)
	})
	if i < 0 {
		if granted, err := m.client.Get(ctx, key); err != nil {
			return nil, err
		} else if granted.Count == 0 || !strings.HasPrefix(string(granted.Kvs[0].Value), clusterID+" ") {
			return nil, ErrNoSeat
		}
		return m.Add(ctx, seat.Name, seat.PeerURL)
	}
	old := list.Members[i]
	if !old.Learner && slices.ContainsFunc(list.Members, func(member membership.Member) bool { return member.Learner }) {
		return nil, errors.New("another controller is fetching the objects, and goes first")
	}
	if err := list.CheckLeave(old); err != nil {
		return nil, err
	}
	if _, err := m.client.Put(ctx, key, clusterID+" "+seat.PeerURL); err != nil {
		return nil, err
	}
	if err := m.remove(ctx, list, old); err != nil {
		return nil, err
	}
	return m.Add(ctx, seat.Name, seat.PeerURL)
}

// forbidReturn ends the right of a controller that is fetching the objects anew to be added again.
func (m *Members) forbidReturn(ctx context.Context, peerURL string) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	granted, err := m.client.Get(ctx, reseatedPrefix, clientv3.WithPrefix())
	if err != nil {
		return err
	}
	for _, grant := range granted.Kvs {
		if strings.HasSuffix(string(grant.Value), " "+peerURL) {
			if _, err := m.client.Delete(ctx, string(grant.Key)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *Members) surveyWithID(ctx context.Context) (list membership.List, clusterID string, err error) {
	if list, err = m.Confirmed(ctx); err != nil {
		return list, "", err
	}
	m.peers.probe(ctx, list.Members)
	status, err := m.client.Status(ctx, EtcdURL)
	if err != nil {
		return list, "", err
	}
	return list, formatID(status.Header.ClusterId), nil
}

// Resync is noted on disk from before the peers are asked to replace this member until its successor votes.
type Resync struct {
	Seat Seat `json:"seat"`
	// SetAside says that what is in the member's directory now came from the peers.
	SetAside bool `json:"setAside,omitempty"`
}

func (e Etcd) resyncMark() string { return filepath.Join(e.Dir, "atoll-resync") }

// Resyncing returns the note, if there is one.
func (e Etcd) Resyncing() (r Resync, ok bool) {
	data, err := os.ReadFile(e.resyncMark())
	ok = err == nil && json.Unmarshal(data, &r) == nil
	return r, ok
}

// NoteResync stores the note.
func (e Etcd) NoteResync(r Resync) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return durable.WriteFile(e.resyncMark(), data, 0o600)
}

// EndResync removes the note.
func (e Etcd) EndResync() error { return durable.Remove(e.resyncMark()) }

// DamagedDir is where the last damaged data stays.
func (e Etcd) DamagedDir() string { return e.memberDir() + ".damaged" }

// SetAside empties the member's directory, and keeps the damaged data in place of any from an earlier time.
func (e Etcd) SetAside(ctx context.Context, r Resync) error {
	for _, dir := range e.dataDirs() {
		if _, err := os.Lstat(dir); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if r.SetAside {
			if err := wipe.Tree(ctx, dir); err != nil {
				return err
			}
		} else if err := setAside(ctx, dir, ".damaged"); err != nil {
			return err
		}
	}
	r.SetAside = true
	return e.NoteResync(r)
}

func (e Etcd) dataDirs() []string {
	if wal := e.setting("wal-dir"); wal != "" {
		return []string{wal, e.memberDir()}
	}
	return []string{e.memberDir()}
}

func setAside(ctx context.Context, path, suffix string) error {
	if err := wipe.Tree(ctx, path+suffix); err != nil {
		return err
	}
	return rename(path, path+suffix)
}
