// Package nodeapi is what a node asks of a controller beside Kubernetes: a certificate once its own is no good, and copies of backups.
// It is HTTP/1.1 on the tunnel's port, which nodes reach already.
package nodeapi

import (
	"context"
	"crypto"
	"encoding/json"
	"errors"
	"io"
	"net/http"

	"atoll.dev/atoll/internal/pki"
)

const (
	renewPath   = "/atoll/v1/renew"
	backupsPath = "/atoll/v1/backups/"
	maxBody     = 64 << 10
)

// Offer describes the newest backup that a node is to keep.
type Offer struct {
	Name   string `json:"name"`
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
	// Keep is how many of that controller's backups stay.
	Keep int `json:"keep"`
}

// Backups is a controller's side of the copies.
type Backups interface {
	// Offer returns an encrypted backup and its path, if node is to keep one.
	Offer(node string) (offer Offer, path string, ok bool)
	// Kept is told that node has stored the backup.
	Kept(node, name string)
}

// Refusal is an answer that asking again will not change.
type Refusal struct{ Reason string }

func (r Refusal) Error() string { return "the cluster refuses this node: " + r.Reason }

// Server answers nodes.
type Server struct {
	// Renew signs a client certificate, if key is the one that the node is pinned to.
	Renew func(ctx context.Context, node string, key crypto.PublicKey) ([]byte, error)
	// Keeps reports whether this is the pinned key of a node on another host.
	Keeps   func(node, keyFingerprint string) bool
	Backups Backups
}

// Handler returns the API without its transport, which must verify a client's certificate if one is given.
func (s Server) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST "+renewPath, s.renew)
	mux.HandleFunc("GET "+backupsPath+"{$}", s.forKeeper(func(w http.ResponseWriter, _ *http.Request, _ string, offer Offer, _ string) {
		_ = json.NewEncoder(w).Encode(offer)
	}))
	mux.HandleFunc("GET "+backupsPath+"{name}", s.forKeeper(func(w http.ResponseWriter, r *http.Request, _ string, offer Offer, path string) {
		if r.PathValue("name") != offer.Name {
			http.Error(w, "there is a newer backup", http.StatusGone)
			return
		}
		http.ServeFile(w, r, path)
	}))
	mux.HandleFunc("PUT "+backupsPath+"{name}", s.forKeeper(func(_ http.ResponseWriter, r *http.Request, node string, _ Offer, _ string) {
		s.Backups.Kept(node, r.PathValue("name"))
	}))
	return mux
}

// renew needs no credential: the request is signed with the key, and the answer is of use to that key's holder alone.
func (s Server) renew(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	request, node, err := pki.ParseNodeRequest(body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	var refusal Refusal
	switch cert, err := s.Renew(r.Context(), node, request.PublicKey); {
	case errors.As(err, &refusal):
		http.Error(w, refusal.Reason, http.StatusForbidden)
	case err != nil:
		http.Error(w, "the controller cannot check nodes just now", http.StatusServiceUnavailable)
	default:
		_, _ = w.Write(cert)
	}
}

func (s Server) forKeeper(answer func(w http.ResponseWriter, r *http.Request, node string, offer Offer, path string)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.TLS == nil || len(r.TLS.VerifiedChains) == 0 {
			http.Error(w, "a node's client certificate is required", http.StatusUnauthorized)
			return
		}
		cert := r.TLS.VerifiedChains[0][0]
		node, isNode := pki.NodeName(cert.Subject)
		if isNode && s.Backups != nil && s.Keeps(node, pki.Fingerprint(cert.PublicKey)) {
			if offer, path, ok := s.Backups.Offer(node); ok {
				answer(w, r, node, offer, path)
				return
			}
		}
		http.Error(w, "there is no backup for this node to keep", http.StatusNotFound)
	}
}
