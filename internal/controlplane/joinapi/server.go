// Package joinapi is how a new controller gets the cluster's keys and a seat in etcd.
package joinapi

import (
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"strings"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/controlplane/datastore"
	"atoll.dev/atoll/internal/controlplane/keys"
	"atoll.dev/atoll/internal/pki/token"
)

const (
	keysPath    = "/v1beta1/ca"
	membersPath = "/v1beta1/etcd/members"
	maxBody     = 1 << 20
)

// Shape is what all controllers of a cluster must agree on, for all its life.
type Shape struct {
	// Storage is etcd, external etcd, or kine with the kind of its database.
	Storage     string            `json:"storage"`
	PodCIDR     string            `json:"podCIDR"`
	ServiceCIDR string            `json:"serviceCIDR"`
	DualStack   v1beta1.DualShape `json:"dualStack,omitzero"`
}

// KeysResponse answers a request for the cluster's keys.
type KeysResponse struct {
	keys.Bundle
	Shape Shape `json:"cluster"`
}

type memberRequest struct {
	Node        string `json:"node"`
	PeerAddress string `json:"peerAddress"`
}

// MemberResponse answers a request for a seat in etcd.
type MemberResponse struct {
	CA             keys.Authority `json:"ca"`
	InitialCluster []string       `json:"initialCluster"`
}

// Server answers controllers and the holders of their tokens, and nobody else.
type Server struct {
	Log    *slog.Logger
	Tokens token.Store
	PKI    keys.Dir
	Shape  Shape
	// Members is nil when the cluster manages no etcd.
	Members *datastore.Members
}

// Handler returns the API without its transport.
func (s Server) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+keysPath, s.keys)
	if s.Members != nil {
		mux.HandleFunc("POST "+membersPath, s.addMember)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.Members != nil && r.Method == http.MethodPost && (r.URL.Path == movePath || r.URL.Path == reseatPath) {
			s.changeSeat(w, r)
			return
		}
		bearer, _ := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
		switch err := s.Tokens.Authenticate(r.Context(), bearer, token.Controller); {
		case errors.Is(err, token.ErrInvalid):
			http.Error(w, err.Error(), http.StatusUnauthorized)
		case err != nil:
			s.Log.Warn("cannot check a join token", "error", err)
			http.Error(w, "the controller cannot check tokens just now", http.StatusServiceUnavailable)
		default:
			s.Log.Info("a controller is joining", "from", r.RemoteAddr, "token", token.Token{Bearer: bearer}.ID(), "path", r.URL.Path)
			mux.ServeHTTP(w, r)
		}
	})
}

func (s Server) keys(w http.ResponseWriter, _ *http.Request) {
	bundle, err := s.PKI.Export()
	respond(w, KeysResponse{Bundle: bundle, Shape: s.Shape}, err)
}

func (s Server) addMember(w http.ResponseWriter, r *http.Request) {
	var request memberRequest
	err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxBody)).Decode(&request)
	if _, urlErr := token.HostPort(request.PeerAddress); err != nil || urlErr != nil || request.Node == "" {
		http.Error(w, "the request needs a node name, and a peerAddress of the form https://host:port", http.StatusBadRequest)
		return
	}
	var response MemberResponse
	if response.CA, err = s.PKI.ExportEtcd(); err == nil {
		response.InitialCluster, err = s.Members.Add(r.Context(), request.Node, request.PeerAddress)
	}
	respond(w, response, err)
}

func respond[T KeysResponse | MemberResponse | SeatResponse](w http.ResponseWriter, response T, err error) {
	switch {
	case errors.Is(err, datastore.ErrNoSeat):
		http.Error(w, err.Error(), http.StatusGone)
	case errors.Is(err, datastore.ErrNameTaken):
		http.Error(w, err.Error(), http.StatusConflict)
	case err != nil:
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	default:
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(response)
	}
}
