package datastore

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"net/http"
	"slices"
	"sync"
	"time"

	"atoll.dev/atoll/internal/controlplane/membership"
)

// peers asks other members on their peer port, the only one that they open to other hosts.
type peers struct{ client *http.Client }

func newPeers(config *tls.Config) peers {
	return peers{&http.Client{Timeout: 2 * time.Second, Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}}
}

// memberIDs returns the members that one of them knows, and none if it does not answer.
func (p peers) memberIDs(ctx context.Context, peerURL string) []uint64 {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, peerURL+"/members", nil)
	if err != nil {
		return nil
	}
	response, err := p.client.Do(request)
	if err != nil {
		return nil
	}
	defer func() { _ = response.Body.Close() }()
	var members []struct {
		ID uint64 `json:"id"`
	}
	if json.NewDecoder(response.Body).Decode(&members) != nil {
		return nil
	}
	var ids []uint64
	for _, member := range members {
		ids = append(ids, member.ID)
	}
	return ids
}

// probe fills in which members are reachable.
func (p peers) probe(ctx context.Context, members []membership.Member) {
	var asking sync.WaitGroup
	for i := range members {
		asking.Go(func() {
			member := &members[i]
			id, _ := parseID(member.ID)
			member.Reachable = member.Local || slices.Contains(p.memberIDs(ctx, member.PeerURL), id)
		})
	}
	asking.Wait()
}

// forgot reports whether one of the members answers, and no longer knows id.
func (p peers) forgot(ctx context.Context, members []membership.Member, id uint64) bool {
	return slices.ContainsFunc(members, func(member membership.Member) bool {
		ids := p.memberIDs(ctx, member.PeerURL)
		return len(ids) > 0 && !slices.Contains(ids, id)
	})
}
