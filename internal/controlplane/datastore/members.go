package datastore

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"atoll.dev/atoll/internal/controlplane/keys"
	"atoll.dev/atoll/internal/controlplane/membership"
	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/supervise"
)

const (
	requestTimeout = 10 * time.Second
	// Members that have a quorum answer within this time, even if they must first elect a leader.
	quorumTimeout = 5 * time.Second
	// While a controller joins or leaves, etcd is asked this often whether the next step can be taken.
	pollInterval = 100 * time.Millisecond
)

// Members manages etcd's membership through the local member.
type Members struct {
	client  *clientv3.Client
	peers   peers
	peerURL string
	changed supervise.Trigger
	addedAt atomic.Pointer[time.Time]
	log     *slog.Logger
	// Only Tend uses learners.
	learners map[uint64]*learner
}

// A local server that is just starting is worth asking again soon; gRPC would wait a second and more.
var quickReconnect = grpc.WithConnectParams(grpc.ConnectParams{
	Backoff:           backoff.Config{BaseDelay: 25 * time.Millisecond, Multiplier: 1.2, MaxDelay: time.Second},
	MinConnectTimeout: requestTimeout,
})

func connect(e Etcd, log *slog.Logger) (*Members, error) {
	m, err := dial(e.PKI)
	if err == nil {
		m.peerURL, m.log = e.PeerURL(), log
	}
	return m, err
}

// WithMembers lends a client of the local member to a command beside the daemon.
func WithMembers(dir keys.Dir, use func(*Members) error) error {
	m, err := dial(dir)
	if err != nil {
		return err
	}
	defer m.close()
	return use(m)
}

func dial(dir keys.Dir) (*Members, error) {
	roots, err := pki.ReadPool(dir.EtcdCA().Cert)
	if err != nil {
		return nil, err
	}
	client, err := clientv3.New(clientv3.Config{
		Endpoints:   []string{EtcdURL},
		TLS:         dir.Pair("apiserver-etcd-client").ClientTLS(roots),
		Logger:      zap.NewNop(),
		DialOptions: []grpc.DialOption{quickReconnect, grpc.WithNoProxy()},
	})
	return &Members{client: client, peers: newPeers(dir.Pair("etcd/peer").ClientTLS(roots)), changed: supervise.NewTrigger()}, err
}

func (m *Members) close() { _ = m.client.Close() }

// probe reads through the quorum, as the API server will.
func (m *Members) probe(ctx context.Context) error {
	if _, err := m.client.Get(ctx, "health"); err != nil {
		return fmt.Errorf("it answers no read, which needs more than half of the controllers up and reachable on port %d: %w", peerPort, err)
	}
	return nil
}

// alive needs neither a quorum nor the database, which a defragmentation holds.
func (m *Members) alive(ctx context.Context) error {
	conn, err := (&tls.Dialer{Config: m.peers.tls}).DialContext(ctx, "tcp", strings.TrimPrefix(EtcdURL, "https://"))
	if err == nil {
		_ = conn.Close()
	} else if ctx.Err() != nil {
		return err
	}
	return nil
}

// Confirmed returns the members that a majority agrees on. It does not try to reach them.
func (m *Members) Confirmed(ctx context.Context) (membership.List, error) {
	list, err := m.list(ctx)
	if err != nil {
		return list, fmt.Errorf("no majority of etcd's members answers: %w", err)
	}
	list.Quorum = true
	return list, nil
}

// Survey returns the members and which of them answer, even if there is no quorum.
func (m *Members) Survey(ctx context.Context) (membership.List, error) {
	list, err := m.Confirmed(ctx)
	if err != nil {
		if list, err = m.list(ctx, clientv3.WithSerializable()); err != nil {
			return list, fmt.Errorf("this controller's etcd does not answer; `atoll status` says why: %w", err)
		}
	}
	m.peers.probe(ctx, list.Members)
	return list, nil
}

func (m *Members) list(ctx context.Context, options ...clientv3.OpOption) (list membership.List, err error) {
	ctx, cancel := context.WithTimeout(ctx, quorumTimeout)
	defer cancel()
	response, err := m.client.MemberList(ctx, options...)
	if err != nil {
		return list, err
	}
	for _, member := range response.Members {
		list.Members = append(list.Members, describe(member, response.Header.MemberId))
	}
	slices.SortFunc(list.Members, func(a, b membership.Member) int { return cmp.Compare(a.Name, b.Name) })
	return list, nil
}

func describe(member *etcdserverpb.Member, localID uint64) membership.Member {
	return membership.Member{
		ID: formatID(member.ID), Name: member.Name, PeerURL: member.PeerURLs[0], Learner: member.IsLearner, Local: member.ID == localID,
	}
}

// whenSettled repeats a change of members while etcd finds it too early: it takes
// one learner at a time, and counts only on members that it has heard from for five seconds.
func whenSettled(ctx context.Context, change func() error) error {
	for {
		err := change()
		if !errors.Is(err, rpctypes.ErrUnhealthy) && !errors.Is(err, rpctypes.ErrTooManyLearners) || !pause(ctx) {
			return err
		}
	}
}

func pause(ctx context.Context) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(pollInterval):
		return true
	}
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
			old := describe(member, 0)
			return nil, fmt.Errorf("%w: %s; if that controller was wiped or is gone, run `atoll etcd leave --peer-address %s` on another one "+
				"and start this one again; if not, give this one a name and an address of its own", ErrNameTaken, old, old.Address())
		}
		pending = pending || sameURL
	}
	if !pending {
		if err := whenSettled(ctx, func() error {
			added, err := m.client.MemberAddAsLearner(ctx, []string{peerURL})
			if err == nil {
				members = added.Members
			}
			return err
		}); err != nil {
			return nil, fmt.Errorf("add %s to etcd: %w; `atoll etcd member-list --details` shows members that are down or still joining, "+
				"and `atoll etcd leave` removes one that is gone", name, err)
		}
	}
	m.addedAt.Store(new(time.Now()))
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
