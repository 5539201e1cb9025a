package datastore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"atoll.dev/atoll/internal/host/hosttest"
)

// seated is an etcd of three whose members come and go, with its keys.
type seated struct {
	cluster
	clientv3.KV
	clientv3.Maintenance
	id   uint64
	keys map[string]string
}

func (s *seated) MemberRemove(ctx context.Context, id uint64) (*clientv3.MemberRemoveResponse, error) {
	s.members = slices.DeleteFunc(s.members, func(m *etcdserverpb.Member) bool { return m.ID == id })
	return s.cluster.MemberRemove(ctx, id)
}

func (s *seated) Status(context.Context, string) (*clientv3.StatusResponse, error) {
	return &clientv3.StatusResponse{Header: &etcdserverpb.ResponseHeader{ClusterId: s.id}}, nil
}

func (s *seated) Put(_ context.Context, key, value string, _ ...clientv3.OpOption) (*clientv3.PutResponse, error) {
	s.keys[key] = value
	return nil, nil
}

func (s *seated) Delete(_ context.Context, key string, _ ...clientv3.OpOption) (*clientv3.DeleteResponse, error) {
	delete(s.keys, key)
	return nil, nil
}

func (s *seated) Get(_ context.Context, prefix string, _ ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	found := &clientv3.GetResponse{}
	for key, value := range s.keys {
		if strings.HasPrefix(key, prefix) {
			found.Kvs, found.Count = append(found.Kvs, &mvccpb.KeyValue{Key: []byte(key), Value: []byte(value)}), found.Count+1
		}
	}
	return found, nil
}

func threeSeats(t *testing.T) (etcd *seated, members *Members, c2, c3 Seat) {
	etcd = &seated{id: 7, keys: map[string]string{}}
	for id := uint64(1); id <= 3; id++ {
		etcd.members = append(etcd.members, &etcdserverpb.Member{ID: id, Name: fmt.Sprint("c", id), PeerURLs: peerAt(t, id)})
	}
	seat := func(m *etcdserverpb.Member) Seat {
		return Seat{MemberID: formatID(m.ID), Name: m.Name, PeerURL: m.PeerURLs[0]}
	}
	return etcd, &Members{client: &clientv3.Client{Cluster: etcd, KV: etcd, Maintenance: etcd}, peers: newPeers(nil)}, seat(etcd.members[1]), seat(etcd.members[2])
}

func TestDamagedMembersAreReplacedOnceAndInTurn(t *testing.T) {
	etcd, members, c2, c3 := threeSeats(t)
	for range 2 {
		initial, err := members.Reseat(t.Context(), c3)
		must(t, err)
		wantList(t, "the others and the learner", initial[1:], "c2="+c2.PeerURL, "c3="+c3.PeerURL)
	}
	_, err := members.Reseat(t.Context(), c2)
	hosttest.WantError(t, err, "goes first")
	wantList(t, "changes", etcd.changes, "remove 3", "add ["+c3.PeerURL+"]")
}

func TestADamagedMemberStaysWhileItsVoteIsNeeded(t *testing.T) {
	etcd, members, _, c3 := threeSeats(t)
	etcd.members[1].PeerURLs = []string{"silent"}
	_, err := members.Reseat(t.Context(), c3)
	hosttest.WantError(t, err, "would lose its quorum")
	wantList(t, "changes", etcd.changes)
}

func TestARemovedMemberDoesNotReseatItself(t *testing.T) {
	removeLast := func(t *testing.T, etcd *seated, members *Members) {
		list, err := members.Survey(t.Context())
		must(t, err)
		last := etcd.members[len(etcd.members)-1]
		must(t, members.Remove(t.Context(), list, describe(last, 1)))
	}
	for name, c := range map[string]struct {
		askedBefore bool
		change      func(*testing.T, *seated, *Members)
	}{
		"before it asked":  {false, removeLast},
		"while it fetched": {true, removeLast},
		"by a restore":     {true, func(_ *testing.T, etcd *seated, _ *Members) { etcd.id, etcd.members = 8, etcd.members[:1] }},
	} {
		t.Run(name, func(t *testing.T) {
			etcd, members, _, c3 := threeSeats(t)
			if c.askedBefore {
				_, err := members.Reseat(t.Context(), c3)
				must(t, err)
			}
			c.change(t, etcd, members)
			if _, err := members.Reseat(t.Context(), c3); !errors.Is(err, ErrNoSeat) {
				t.Fatalf("asking gives %v", err)
			}
		})
	}
}
