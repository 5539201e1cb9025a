package tunnelserver

import (
	"context"
	"net/netip"
	"testing"

	"atoll.dev/atoll/internal/host/hosttest"
)

// front serves one more entrance to a server, and has the fixture's calls take it.
func (f *fixture) front(server *Server, allowed func(netip.Addr) bool) {
	listener := listen(f.T)
	ctx, cancel := context.WithCancel(f.ctx)
	served := make(chan error, 1)
	go func() { served <- server.ServeRestricted(ctx, listener, allowed) }()
	f.Cleanup(func() {
		cancel()
		must(f.T, <-served)
	})
	f.apiServer = listener.Addr().String()
}

func TestTheLocalAddressNeedsNoNode(t *testing.T) {
	f := start(t)
	server := New("c1", f)
	server.Local = netip.MustParseAddrPort(f.target)
	f.front(server, nil)
	hosttest.WantText(t, f.call(f.target), "echo")
	hosttest.WantText(t, f.call(f.agents), "has no tunnel")
}

func TestARestrictedClientReachesOnlyWhatItMay(t *testing.T) {
	f := start(t)
	f.mockAgent("owner", f.join("owner"))
	f.front(f.server, func(addr netip.Addr) bool { return addr.String() == "127.0.0.1" })
	f.awaitAnswer(f.target, "reached owner")
	for _, other := range []string{"127.0.0.2:1", "localhost:1"} {
		hosttest.WantText(t, f.call(other), "is not the address that a node joined with")
	}
}

func TestAStartingControllerRefusesAtOnce(t *testing.T) {
	f := start(t)
	listener := listen(t)
	go RefuseAll(f.ctx, listener)
	f.apiServer = listener.Addr().String()
	hosttest.WantText(t, f.call(f.target), "is still starting")
}
