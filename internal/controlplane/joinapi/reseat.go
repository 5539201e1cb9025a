package joinapi

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net/http"

	"atoll.dev/atoll/internal/controlplane/datastore"
	"atoll.dev/atoll/internal/pki/token"
)

// These are for a controller whose member has moved or is damaged. It proves to be one with its certificate from etcd's authority.
const (
	movePath   = "/atoll/v1/etcd/move"
	reseatPath = "/atoll/v1/etcd/reseat"
)

// SeatResponse answers both.
type SeatResponse struct {
	InitialCluster []string `json:"initialCluster,omitempty"`
}

func (s Server) changeSeat(w http.ResponseWriter, r *http.Request) {
	if r.TLS == nil || len(r.TLS.VerifiedChains) == 0 {
		http.Error(w, "a certificate of etcd's authority is required", http.StatusForbidden)
		return
	}
	var seat datastore.Seat
	err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxBody)).Decode(&seat)
	if _, urlErr := token.HostPort(seat.PeerURL); err != nil || urlErr != nil || seat.Name == "" {
		http.Error(w, "the request needs a name, and a peerURL of the form https://host:port", http.StatusBadRequest)
		return
	}
	var response SeatResponse
	if r.URL.Path == movePath {
		err = s.Members.Move(r.Context(), seat)
	} else {
		s.Log.Warn("a controller is fetching etcd anew", "name", seat.Name, "from", r.RemoteAddr)
		response.InitialCluster, err = s.Members.Reseat(r.Context(), seat)
	}
	respond(w, response, err)
}

// Peer is another controller's join API.
type Peer struct {
	// Address is a host:port.
	Address string
	TLS     *tls.Config
}

// Move has the member's peer URL corrected.
func (p Peer) Move(ctx context.Context, seat datastore.Seat) error {
	_, err := p.post(ctx, movePath, seat)
	return err
}

// Reseat has the member replaced with a learner, and returns the members as name=url.
func (p Peer) Reseat(ctx context.Context, seat datastore.Seat) ([]string, error) {
	response, err := p.post(ctx, reseatPath, seat)
	return response.InitialCluster, err
}

func (p Peer) post(ctx context.Context, path string, seat datastore.Seat) (result SeatResponse, err error) {
	body, err := json.Marshal(seat)
	if err != nil {
		return result, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+p.Address+path, bytes.NewReader(body))
	if err != nil {
		return result, err
	}
	status, answer, err := exchange(request, p.TLS)
	if err != nil {
		return result, err
	}
	if status == http.StatusGone {
		return result, datastore.ErrNoSeat
	} else if status != http.StatusOK {
		return result, fmt.Errorf("%s says: %s", p.Address, answer)
	}
	err = json.Unmarshal(answer, &result)
	return result, err
}
