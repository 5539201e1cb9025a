package datastore

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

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

// peerAt is a member's peer port, at an address of its own.
func peerAt(t *testing.T, id uint64) []string {
	listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.%d:0", id))
	must(t, err)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, `[{"id":%d}]`, id) }))
	must(t, server.Listener.Close())
	server.Listener = listener
	server.Start()
	t.Cleanup(server.Close)
	return []string{server.URL}
}

func TestOnlyAMemberThatAnswersAndKnowsNoOtherIsSole(t *testing.T) {
	ofTwo := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `[{"id":1},{"id":2}]`) }))
	defer ofTwo.Close()
	for url, want := range map[string]bool{peerAt(t, 1)[0]: true, ofTwo.URL: false, "silent": false} {
		if got := (&Members{peers: newPeers(nil), peerURL: url}).Sole(t.Context()); got != want {
			t.Errorf("%s: %t", url, got)
		}
	}
}

func TestTendPromotesOnlyLearnersThatAnswerAndRemovesStuckOnes(t *testing.T) {
	etcd := &cluster{members: []*etcdserverpb.Member{
		{ID: 1, Name: "c1", PeerURLs: []string{"old"}},
		{ID: 2, Name: "c2", PeerURLs: []string{"two"}},
		{ID: 3, Name: "blocked", PeerURLs: []string{"silent"}, IsLearner: true},
		{ID: 4, Name: "c4", PeerURLs: peerAt(t, 4), IsLearner: true},
		{ID: 5, PeerURLs: peerAt(t, 5), IsLearner: true},
	}}
	members := &Members{client: &clientv3.Client{Cluster: etcd}, peers: newPeers(nil), peerURL: "new", log: slog.New(slog.DiscardHandler)}
	now := time.Now()
	hosttest.WantError(t, members.tend(t.Context(), now), "at silent is joining, but does not answer", "is fetching the objects")
	wantList(t, "changes", etcd.changes, "move 1 [new]", "promote 4")

	etcd.members, etcd.changes = slices.Delete(etcd.members, 3, 4)[1:], nil
	hosttest.WantError(t, members.tend(t.Context(), now.Add(silentLearnerLimit)), "at silent")
	wantList(t, "changes", etcd.changes)
	hosttest.WantError(t, members.tend(t.Context(), now.Add(silentLearnerLimit+time.Second)), "is fetching")
	wantList(t, "changes", etcd.changes, "remove 3")
	must(t, members.tend(t.Context(), now.Add(slowLearnerLimit+time.Second)))
	wantList(t, "changes", etcd.changes, "remove 3", "remove 3", "remove 5")
}

func (c *cluster) MemberRemove(_ context.Context, id uint64) (*clientv3.MemberRemoveResponse, error) {
	c.changes = append(c.changes, fmt.Sprint("remove ", id))
	return nil, nil
}
