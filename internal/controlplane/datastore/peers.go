package datastore

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"atoll.dev/atoll/internal/controlplane/membership"
)

// peers asks other members on their peer port, the only one that they open to other hosts.
type peers struct {
	client *http.Client
	tls    *tls.Config
}

const peerTimeout = 2 * time.Second

func newPeers(config *tls.Config) peers {
	return peers{&http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}, config}
}

type peerMember struct {
	ID uint64 `json:"id"`
}

// digest is a member's checksum of its history from one revision to another.
type digest struct {
	Hash uint32 `json:"hash"`
	From int64  `json:"compact_revision"`
	To   int64  `json:"hash_revision"`
}

func askPeer[T []peerMember | digest](ctx context.Context, p peers, url, body string) (answer T, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, strings.NewReader(body))
	if err != nil {
		return answer, err
	}
	response, err := p.client.Do(request)
	if err != nil {
		return answer, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return answer, fmt.Errorf("%s answers %s", url, response.Status)
	}
	err = json.NewDecoder(response.Body).Decode(&answer)
	return answer, err
}

// memberIDs returns the members that one of them knows, and none if it does not answer.
func (p peers) memberIDs(ctx context.Context, peerURL string) []string {
	ctx, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	members, _ := askPeer[[]peerMember](ctx, p, peerURL+"/members", "")
	var ids []string
	for _, member := range members {
		ids = append(ids, formatID(member.ID))
	}
	return ids
}

func (p peers) reaches(ctx context.Context, member membership.Member) bool {
	return member.Local || slices.Contains(p.memberIDs(ctx, member.PeerURL), member.ID)
}

// probe fills in which members are reachable.
func (p peers) probe(ctx context.Context, members []membership.Member) {
	var asking sync.WaitGroup
	for i := range members {
		asking.Go(func() { members[i].Reachable = p.reaches(ctx, members[i]) })
	}
	asking.Wait()
}

// Probe fills in which members are reachable, whether or not this controller's runs.
func (m *Members) Probe(ctx context.Context, members []membership.Member) {
	m.peers.probe(ctx, members)
}

// Sole reports whether this controller's member has opened its files, and knows of no other. It answers before its election.
func (m *Members) Sole(ctx context.Context) bool {
	return len(m.peers.memberIDs(ctx, m.peerURL)) == 1
}

// forgot reports whether one of the members answers, and no longer knows id.
func (p peers) forgot(ctx context.Context, members []membership.Member, id uint64) bool {
	return slices.ContainsFunc(members, func(member membership.Member) bool {
		ids := p.memberIDs(ctx, member.PeerURL)
		return len(ids) > 0 && !slices.Contains(ids, formatID(id))
	})
}

func (p peers) digest(ctx context.Context, peerURL string, revision int64) (digest, error) {
	return askPeer[digest](ctx, p, peerURL+"/members/hashkv", fmt.Sprintf(`{"revision":%d}`, revision))
}
