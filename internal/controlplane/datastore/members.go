package datastore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/supervise"
)

const requestTimeout = 10 * time.Second

// Members manages etcd's membership through the local member.
type Members struct {
	client  *clientv3.Client
	peerURL string
	changed supervise.Trigger
}

// A local server that is just starting is worth asking again soon; gRPC would wait a second and more.
var quickReconnect = grpc.WithConnectParams(grpc.ConnectParams{
	Backoff:           backoff.Config{BaseDelay: 25 * time.Millisecond, Multiplier: 1.2, MaxDelay: time.Second},
	MinConnectTimeout: requestTimeout,
})

func connect(e Etcd) (*Members, error) {
	roots, err := pki.ReadPool(e.PKI.EtcdCA().Cert)
	if err != nil {
		return nil, err
	}
	client, err := clientv3.New(clientv3.Config{
		Endpoints:   []string{EtcdURL},
		TLS:         e.PKI.Pair("apiserver-etcd-client").ClientTLS(roots),
		Logger:      zap.NewNop(),
		DialOptions: []grpc.DialOption{quickReconnect, grpc.WithNoProxy()},
	})
	return &Members{client: client, peerURL: e.PeerURL(), changed: supervise.NewTrigger()}, err
}

func (m *Members) close() { _ = m.client.Close() }

// probe reads through the quorum, as the API server will.
func (m *Members) probe(ctx context.Context) error {
	if _, err := m.client.Get(ctx, "health"); err != nil {
		return fmt.Errorf("it answers no read, which needs more than half of the controllers up and reachable on port %d: %w", peerPort, err)
	}
	return nil
}

// ErrNameTaken says that a joining controller has the name or address of a member.
var ErrNameTaken = errors.New("etcd has such a member already")

// Add admits a controller as a learner, which cannot cost the quorum if it never comes.
// It returns the members as name=url. Asking again does no harm.
func (m *Members) Add(ctx context.Context, name, peerURL string) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	list, err := m.client.MemberList(ctx)
	if err != nil {
		return nil, err
	}
	members, pending := list.Members, false
	for _, member := range members {
		sameURL := slices.Contains(member.PeerURLs, peerURL)
		if started(member) && (sameURL || member.Name == name) {
			return nil, fmt.Errorf("%w: %s at %s; give the new controller a name and an address of its own", ErrNameTaken, member.Name, member.PeerURLs[0])
		}
		pending = pending || sameURL
	}
	if !pending {
		added, err := m.client.MemberAddAsLearner(ctx, []string{peerURL})
		if err != nil {
			return nil, fmt.Errorf("add %s to etcd: %w", name, err)
		}
		members = added.Members
	}
	m.changed.Pull()
	var cluster []string
	for _, member := range members {
		for _, url := range member.PeerURLs {
			if url == peerURL {
				cluster = append(cluster, name+"="+url)
			} else {
				cluster = append(cluster, member.Name+"="+url)
			}
		}
	}
	return cluster, nil
}

// A member has no name until it has run.
func started(member *etcdserverpb.Member) bool { return member.Name != "" }

// Tend promotes learners that have caught up, and keeps this member's address current.
func (m *Members) Tend(g *supervise.Group) {
	g.Loop(supervise.Loop{Name: "etcd-members", Needs: []string{component.Etcd}, Every: time.Minute, Trigger: m.changed, Run: m.tend})
}

func (m *Members) tend(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	list, err := m.client.MemberList(ctx)
	if err != nil {
		return err
	}
	var problems []error
	for _, member := range list.Members {
		switch {
		case member.ID == list.Header.MemberId && !slices.Contains(member.PeerURLs, m.peerURL):
			_, err := m.client.MemberUpdate(ctx, member.ID, []string{m.peerURL})
			problems = append(problems, err)
		case member.IsLearner && !started(member):
			problems = append(problems, fmt.Errorf("the controller at %s is joining, but its etcd has not been heard from", member.PeerURLs[0]))
		case member.IsLearner:
			if _, err := m.client.MemberPromote(ctx, member.ID); err != nil {
				problems = append(problems, fmt.Errorf("the controller %s is joining, and has no vote yet: %w", member.Name, err))
			}
		}
	}
	return errors.Join(problems...)
}
