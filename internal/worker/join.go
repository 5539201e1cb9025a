package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"time"

	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/pki/token"
	"atoll.dev/atoll/internal/supervise"
	"atoll.dev/atoll/internal/worker/nodecert"
)

// Entry is how a worker comes by its identity: from its disk, or else with a token.
type Entry struct {
	files    nodecert.Files
	identity nodecert.Identity
	token    *token.Token
	// expired says that the host has joined, and that the token is only one way to a new certificate.
	expired bool
}

// PlanEntry finds out what it can without the network. readToken may be nil, and is not called on a host whose
// certificate is good. nameOverride is the user's choice of a name; without one a node keeps the name it joined with.
func PlanEntry(paths layout.Paths, hostname, nameOverride string, readToken func() (token.Token, error)) (Entry, error) {
	if _, err := os.Stat(paths.ClusterFile()); err == nil {
		return Entry{}, fmt.Errorf("%s belongs to a controller; run `atoll controller --enable-worker`, or `atoll reset` first to make this host a worker", paths.Data)
	}
	e := Entry{files: nodecert.FilesIn(paths.PKI())}
	var unusable error
	if e.identity, unusable = e.files.Load(); unusable == nil {
		if cmp.Or(nameOverride, e.identity.Name) != e.identity.Name {
			return e, fmt.Errorf("this host joined as %s and cannot become %s; drop --hostname-override, or run `atoll reset` and join again", e.identity.Name, nameOverride)
		}
		if readToken != nil && e.files.Expired() {
			if t, err := readToken(); err == nil {
				e.token, e.expired = &t, true
			}
		}
		return e, nil
	}
	if errors.Is(unusable, nodecert.ErrKeyLost) {
		return e, unusable
	}
	needToken := fmt.Errorf("%w; give the worker a token from `atoll token create`, with --token-file or in K0S_TOKEN", unusable)
	if readToken == nil {
		return e, needToken
	}
	t, err := readToken()
	if err != nil && !errors.Is(unusable, nodecert.ErrNotJoined) {
		err = errors.Join(needToken, err)
	}
	e.token, e.identity.Name = &t, cmp.Or(nameOverride, hostname)
	return e, err
}

// Controller returns the address of the controller that the node joins at, unless that has a name.
func (e Entry) Controller() netip.Addr {
	server := e.files.JoinedAt()
	if e.token != nil {
		server = e.token.Server
	}
	return token.ServerAddr(server)
}

// Enter returns the node's identity, joining first if it must.
func (e Entry) Enter(ctx context.Context, g *supervise.Group) (nodecert.Identity, error) {
	if e.token == nil {
		g.Log.Info("this host has joined already, so it needs no token", "node", e.identity.Name)
		return e.identity, nil
	}
	g.Log.Info("joining", "node", e.identity.Name, "server", e.token.Server, "token", e.token.ID())
	if !e.expired {
		return e.files.Join(ctx, g, e.identity.Name, *e.token)
	}
	// The token is most likely the spent one of the first join.
	attempt, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	if _, err := e.files.Join(attempt, g, e.identity.Name, *e.token); err != nil {
		g.Log.Warn("the node's certificate has expired and the token gets no new one, so the node's key must", "cause", err)
	}
	return e.identity, context.Cause(ctx)
}

func (w *Worker) joinAddress() string {
	hostPort, _ := token.HostPort(w.Identity.JoinedAt())
	return hostPort
}
