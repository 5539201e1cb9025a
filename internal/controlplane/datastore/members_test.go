package datastore

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"atoll.dev/atoll/internal/host/hosttest"
)

// cluster is etcd as the member with the ID 1 sees it.
type cluster struct {
	clientv3.Cluster
	members []*etcdserverpb.Member
	changes []string
}

func (c *cluster) MemberList(context.Context, ...clientv3.OpOption) (*clientv3.MemberListResponse, error) {
	return &clientv3.MemberListResponse{Header: &etcdserverpb.ResponseHeader{MemberId: 1}, Members: c.members}, nil
}

func (c *cluster) MemberAddAsLearner(_ context.Context, urls []string) (*clientv3.MemberAddResponse, error) {
	c.members, c.changes = append(c.members, &etcdserverpb.Member{PeerURLs: urls, IsLearner: true}), append(c.changes, fmt.Sprint("add ", urls))
	return &clientv3.MemberAddResponse{Members: c.members}, nil
}

func (c *cluster) MemberUpdate(_ context.Context, id uint64, urls []string) (*clientv3.MemberUpdateResponse, error) {
	c.changes = append(c.changes, fmt.Sprint("move ", id, " ", urls))
	return nil, nil
}

func (c *cluster) MemberPromote(_ context.Context, id uint64) (*clientv3.MemberPromoteResponse, error) {
	c.changes = append(c.changes, fmt.Sprint("promote ", id))
	return nil, nil
}

func TestAddingAMemberTwiceAddsOneLearner(t *testing.T) {
	etcd := &cluster{members: []*etcdserverpb.Member{{ID: 1, Name: "c1", PeerURLs: []string{"one"}}}}
	members := &Members{client: &clientv3.Client{Cluster: etcd}}
	for _, taken := range [][2]string{{"c1", "two"}, {"c2", "one"}} {
		if _, err := members.Add(t.Context(), taken[0], taken[1]); !errors.Is(err, ErrNameTaken) {
			t.Errorf("%s: %v", taken, err)
		}
	}
	for range 2 {
		initial, err := members.Add(t.Context(), "c2", "two")
		must(t, err)
		wantList(t, "initial cluster", initial, "c1=one", "c2=two")
	}
	wantList(t, "changes", etcd.changes, "add [two]")
}

func TestTendMovesItselfAndPromotesOnlyLearnersThatRun(t *testing.T) {
	etcd := &cluster{members: []*etcdserverpb.Member{
		{ID: 1, Name: "c1", PeerURLs: []string{"old"}},
		{ID: 2, Name: "c2", PeerURLs: []string{"two"}},
		{ID: 3, PeerURLs: []string{"silent"}, IsLearner: true},
		{ID: 4, Name: "c4", PeerURLs: []string{"four"}, IsLearner: true},
	}}
	members := &Members{client: &clientv3.Client{Cluster: etcd}, peerURL: "new"}
	hosttest.WantError(t, members.tend(t.Context()), "at silent is joining")
	wantList(t, "changes", etcd.changes, "move 1 [new]", "promote 4")
}
