package tunnelserver

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	konnectivity "sigs.k8s.io/apiserver-network-proxy/konnectivity-client/pkg/client"
	"sigs.k8s.io/apiserver-network-proxy/konnectivity-client/proto/client"
	"sigs.k8s.io/apiserver-network-proxy/proto/agent"
	"sigs.k8s.io/apiserver-network-proxy/proto/header"

	"atoll.dev/atoll/internal/host/account"
	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/worker/tunnelagent"
)

var must = hosttest.Must

// fixture is a controller's tunnel server and its directory. The node "owner" has the address 127.0.0.1.
type fixture struct {
	*testing.T
	ctx               context.Context
	ca                *pki.Authority
	server            *Server
	agents, apiServer string
	// target echoes. It is the only address that a real agent is asked to dial.
	target string
	pins   sync.Map
}

func (f *fixture) Admits(node, key string) bool {
	pinned, _ := f.pins.Load(node)
	return pinned == key
}

func (*fixture) Owner(addr netip.Addr) (string, bool) {
	if addr.IsLoopback() {
		return "owner", true
	}
	return "", false
}

func (*fixture) Exists(node string) bool { return node != "deleted" }

func newAuthority(t *testing.T) *pki.Authority {
	files := pki.PairIn(t.TempDir(), "ca")
	must(t, pki.FoundAuthority(files, "ca", time.Hour))
	ca, err := pki.LoadAuthority(files)
	must(t, err)
	return ca
}

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func start(t *testing.T) *fixture {
	agents, apiServer, target := listen(t), listen(t), listen(t)
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	f := &fixture{T: t, ctx: ctx, ca: newAuthority(t), agents: agents.Addr().String(), apiServer: apiServer.Addr().String(), target: target.Addr().String()}
	f.server = New("c1", f)
	config := f.issue(f.ca, pki.Subject{Name: "c1", Hosts: []string{"127.0.0.1"}}).ServerTLS()
	config.ClientCAs = f.ca.Pool()
	served := make(chan error, 1)
	go func() { served <- f.server.Serve(ctx, agents, apiServer, config) }()
	t.Cleanup(func() {
		cancel()
		must(t, <-served)
	})
	go func() {
		for conn, err := target.Accept(); err == nil; conn, err = target.Accept() {
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn)
			}()
		}
	}()
	return f
}

func (f *fixture) issue(ca *pki.Authority, subject pki.Subject) pki.Pair {
	pair := pki.PairIn(f.TempDir(), "leaf")
	must(f.T, ca.Ensure(pair, subject, time.Hour, account.Account{}))
	return pair
}

// pinned returns a credential whose key is pinned for node.
func (f *fixture) pinned(node string, ca *pki.Authority, subject pki.Subject) *tls.Config {
	pair := f.issue(ca, subject)
	key, err := pki.ReadKey(pair.Key)
	must(f.T, err)
	f.pins.Store(node, pki.Fingerprint(key.Public()))
	return pair.ClientTLS(f.ca.Pool())
}

func (f *fixture) join(node string) *tls.Config { return f.pinned(node, f.ca, pki.NodeSubject(node)) }

func (f *fixture) await(what string, condition func() bool) {
	f.Helper()
	for !condition() {
		select {
		case <-f.ctx.Done():
			f.Fatal("gave up waiting until " + what)
		case <-time.After(5 * time.Millisecond):
		}
	}
}

func (f *fixture) runAgent(node string, credential *tls.Config) *tunnelagent.Agents {
	agents := tunnelagent.New(node, credential)
	agents.Set([]string{f.agents})
	f.Cleanup(func() { agents.Set(nil) })
	return agents
}

// connect opens an agent's stream by hand, and returns once the server has answered.
func (f *fixture) connect(credential *tls.Config, declared ...string) (agent.AgentService_ConnectClient, error) {
	conn, err := grpc.NewClient(f.agents, grpc.WithTransportCredentials(credentials.NewTLS(credential)), grpc.WithNoProxy())
	must(f.T, err)
	f.Cleanup(func() { _ = conn.Close() })
	stream, err := agent.NewAgentServiceClient(conn).Connect(metadata.AppendToOutgoingContext(f.ctx, declared...))
	if err != nil {
		return nil, err
	}
	if headers, _ := stream.Header(); headers == nil {
		_, err = stream.Recv()
	}
	return stream, err
}

// mockAgent dials nothing. It fails each dial with its label, which shows where the dial went.
func (f *fixture) mockAgent(label string, credential *tls.Config, declared ...string) (ended <-chan error) {
	stream, err := f.connect(credential, declared...)
	must(f.T, err)
	end := make(chan error, 1)
	go func() {
		for {
			packet, err := stream.Recv()
			if err != nil {
				end <- err
				return
			}
			response := &client.DialResponse{Random: packet.GetDialRequest().GetRandom(), Error: "reached " + label}
			_ = stream.Send(&client.Packet{Type: client.PacketType_DIAL_RSP, Payload: &client.Packet_DialResponse{DialResponse: response}})
		}
	}()
	return end
}

// call does as the API server does, and returns the echo or the error.
func (f *fixture) call(destination string) string {
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	tunnel, err := konnectivity.CreateSingleUseGrpcTunnelWithContext(ctx, ctx, f.apiServer, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	must(f.T, err)
	conn, err := tunnel.DialContext(ctx, "tcp", destination)
	if err != nil {
		return err.Error()
	}
	defer conn.Close()
	answer := []byte("echo")
	if _, err = conn.Write(answer); err == nil {
		_, err = io.ReadFull(conn, answer)
	}
	if err != nil {
		return err.Error()
	}
	return string(answer)
}

func (f *fixture) awaitAnswer(destination, want string) {
	f.Helper()
	f.await("a call is answered with "+want, func() bool { return strings.Contains(f.call(destination), want) })
}

func TestAgentCarriesTrafficUntilItsControllerIsDropped(t *testing.T) {
	f := start(t)
	agents := f.runAgent("owner", f.join("owner"))
	f.awaitAnswer(f.target, "echo")
	f.await("the agent is healthy", func() bool { return agents.Check() == nil })
	agents.Set(nil)
	f.await("the tunnel is closed", func() bool { return !f.server.Connected("owner") })
	hosttest.WantText(t, f.call(f.target), "the node owner has no tunnel to the controller c1")
}

func TestAgentSaysWhyItIsRefusedAndKeepsTrying(t *testing.T) {
	f := start(t)
	credential := f.join("owner")
	key, _ := f.pins.Swap("owner", "another key")
	agents := f.runAgent("owner", credential)
	f.await("the reason is shown", func() bool { return strings.Contains(fmt.Sprint(agents.Check()), "not the key that owner joined with") })
	f.pins.Store("owner", key)
	f.awaitAnswer(f.target, "echo")
}

func TestOnlyAPinnedNodeIsAdmitted(t *testing.T) {
	owner := pki.NodeSubject("owner")
	for _, tt := range []struct {
		name       string
		credential func(*fixture) *tls.Config
		want       codes.Code
	}{
		{"no certificate", func(f *fixture) *tls.Config { return &tls.Config{RootCAs: f.ca.Pool()} }, codes.Unavailable},
		{"another cluster's certificate", func(f *fixture) *tls.Config { return f.pinned("owner", newAuthority(f.T), owner) }, codes.Unavailable},
		{"a serving certificate", func(f *fixture) *tls.Config { return f.pinned("owner", f.ca, pki.NodeSubject("owner", "owner")) }, codes.Unavailable},
		{"no node's certificate", func(f *fixture) *tls.Config { return f.pinned("owner", f.ca, pki.Subject{Name: owner.Name}) }, codes.PermissionDenied},
		{"a key pinned for another", func(f *fixture) *tls.Config { return f.pinned("other", f.ca, owner) }, codes.PermissionDenied},
	} {
		t.Run(tt.name, func(t *testing.T) {
			f := start(t)
			if _, err := f.connect(tt.credential(f), header.AgentID, "owner"); status.Code(err) != tt.want || f.server.Connected("owner") {
				t.Errorf("got %v, want %s", err, tt.want)
			}
		})
	}
}

func TestDeclaredIdentityAttractsNoTraffic(t *testing.T) {
	f := start(t)
	f.mockAgent("other", f.join("other"), header.AgentID, "owner", header.AgentIdentifiers, "ipv4=127.0.0.1&host=owner&default-route=true")
	f.awaitAnswer("unowned.invalid:443", "reached other")
	hosttest.WantText(t, f.call(f.target), "the node owner has no tunnel")

	f.mockAgent("owner", f.join("owner"))
	f.awaitAnswer(f.target, "reached owner")
	// Often enough to show a choice at random.
	for range 20 {
		hosttest.WantText(t, f.call(f.target), "reached owner")
	}
}

func TestDeletedNodeCarriesNoTraffic(t *testing.T) {
	f := start(t)
	f.mockAgent("deleted", f.join("deleted"))
	hosttest.WantText(t, f.call("unowned.invalid:443"), "no node has a tunnel")
}

func TestNewConnectionReplacesTheOld(t *testing.T) {
	f := start(t)
	credential := f.join("owner")
	oldEnded := f.mockAgent("old", credential)
	f.awaitAnswer(f.target, "reached old")
	f.mockAgent("new", credential)
	if err := <-oldEnded; status.Code(err) != codes.Aborted {
		t.Errorf("the old stream ended with %v", err)
	}
	f.awaitAnswer(f.target, "reached new")
}

func TestMalformedPacketEndsOnlyItsStream(t *testing.T) {
	f := start(t)
	f.runAgent("owner", f.join("owner"))
	credential := f.join("other")
	for _, packet := range []*client.Packet{
		{Type: client.PacketType_DIAL_RSP},
		{Type: client.PacketType_DIAL_CLS},
		{Type: client.PacketType_DATA},
		{Type: client.PacketType_CLOSE_RSP, Payload: &client.Packet_Data{Data: &client.Data{}}},
		{Type: client.PacketType_DIAL_REQ, Payload: &client.Packet_DialRequest{DialRequest: &client.DialRequest{}}},
		{Type: 99},
	} {
		stream, err := f.connect(credential)
		must(t, err)
		must(t, stream.Send(packet))
		if _, err := stream.Recv(); status.Code(err) != codes.InvalidArgument {
			t.Errorf("%v: the stream ended with %v", packet, err)
		}
	}
	f.awaitAnswer(f.target, "echo")
}
