package joinapi

import (
	"crypto/tls"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"atoll.dev/atoll/internal/controlplane/datastore"
	"atoll.dev/atoll/internal/controlplane/keys"
	"atoll.dev/atoll/internal/host/account"
	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/pki/token"
	"atoll.dev/atoll/internal/supervise"
)

const (
	secret     = "0123456789abcdef"
	controller = "ctrler." + secret
	worker     = "worker." + secret
	expired    = "lapsed." + secret
	// Looking this one up fails.
	unlucky = "outage." + secret
)

var must = hosttest.Must

func newServer(t *testing.T) (Server, *pki.Authority) {
	client := fake.NewSimpleClientset(
		token.Token{Role: token.Controller, Bearer: controller}.Secret(0),
		token.Token{Role: token.Controller, Bearer: expired}.Secret(-time.Hour),
		token.Token{Role: token.Worker, Bearer: worker}.Secret(0),
	)
	client.PrependReactor("get", "secrets", func(action clienttesting.Action) (bool, runtime.Object, error) {
		return action.(clienttesting.GetAction).GetName() == "bootstrap-token-outage", nil, io.EOF
	})
	dir := keys.Dir(t.TempDir())
	must(t, dir.Prepare())
	must(t, dir.Found(time.Hour, time.Hour))
	authorities, err := dir.Load(true, account.Account{})
	must(t, err)
	return Server{Log: slog.New(slog.DiscardHandler), Tokens: token.NewStore(client.CoreV1()), PKI: dir, Shape: Shape{Storage: "etcd"}}, authorities.Cluster
}

func TestHandler(t *testing.T) {
	server, _ := newServer(t)
	var log strings.Builder
	// No request here may get as far as etcd.
	server.Members, server.Log = &datastore.Members{}, slog.New(slog.NewTextHandler(&log, nil))
	const member = `{"node":"c2","peerAddress":"https://192.0.2.2:2380"}`
	for _, tt := range []struct {
		name, bearer, body string
		status             int
	}{
		{"keys", controller, "", http.StatusOK},
		{"keys without a token", "", "", http.StatusUnauthorized},
		{"keys for a worker", worker, "", http.StatusUnauthorized},
		{"keys for an expired token", expired, "", http.StatusUnauthorized},
		{"keys for a wrong secret", "ctrler.fedcba9876543210", "", http.StatusUnauthorized},
		{"keys during an outage", unlucky, "", http.StatusServiceUnavailable},
		{"seat for a worker", worker, member, http.StatusUnauthorized},
		{"seat without a name", controller, strings.Replace(member, "c2", "", 1), http.StatusBadRequest},
		{"seat without TLS", controller, strings.Replace(member, "https", "http", 1), http.StatusBadRequest},
		{"seat with an oversized body", controller, strings.Repeat(" ", maxBody) + member, http.StatusBadRequest},
	} {
		request := httptest.NewRequest(http.MethodGet, "/v1beta1/ca", nil)
		if tt.body != "" {
			request = httptest.NewRequest(http.MethodPost, "/v1beta1/etcd/members", strings.NewReader(tt.body))
		}
		request.Header.Set("Authorization", "Bearer "+tt.bearer)
		response := httptest.NewRecorder()
		server.Handler().ServeHTTP(response, request)
		if hasKey := strings.Contains(response.Body.String(), `"key":`); response.Code != tt.status || hasKey != (tt.status == http.StatusOK) {
			t.Errorf("%s: status %d, want %d; key sent: %t", tt.name, response.Code, tt.status, hasKey)
		}
	}
	if text := log.String(); !strings.Contains(text, "token=ctrler") || strings.Contains(text, secret) {
		t.Errorf("the log should have the token's ID and not its secret:\n%s", text)
	}
}

func TestClient(t *testing.T) {
	server, ca := newServer(t)
	_, otherCA := newServer(t)
	pair := server.PKI.Pair("k0s-api")
	must(t, ca.Ensure(pair, pki.Subject{Name: "k0s-api", Hosts: []string{"127.0.0.1"}}, time.Hour, account.Account{}))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	ctx, g := t.Context(), supervise.NewGroup(server.Log, nil, nil, nil)
	defer g.Stop()
	g.Serve(tls.NewListener(listener, pair.ServerTLS()), server.Handler())
	tokenOf := func(bearer string, ca *pki.Authority) token.Token {
		return token.Token{Role: token.Controller, Server: "https://" + listener.Addr().String() + "/", CA: ca.CertPEM, Bearer: bearer}
	}
	keysError := func(bearer string, ca *pki.Authority) error {
		_, err := Keys(ctx, tokenOf(bearer, ca))
		return err
	}

	bundle, err := server.PKI.Export()
	must(t, err)
	if got, err := Keys(ctx, tokenOf(controller, ca)); err != nil || !reflect.DeepEqual(got, KeysResponse{Bundle: bundle, Shape: server.Shape}) {
		t.Errorf("the keys did not arrive as they are: %v", err)
	}

	_, noEtcd := AddMember(ctx, tokenOf(controller, ca), "c2", "https://192.0.2.2:2380")
	must(t, os.Remove(server.PKI.EncryptionConfig()))
	for _, tt := range []struct {
		name      string
		err       error
		want      string
		permanent bool
	}{
		{"expired token", keysError(expired, ca), "refuses the controller token lapsed", true},
		{"another cluster", keysError(controller, otherCA), "is not of the cluster", true},
		{"no managed etcd", noEtcd, "refuses this controller", true},
		{"outage", keysError(unlucky, ca), "cannot check tokens", false},
		{"lost key", keysError(controller, ca), "encryption-config.yaml", false},
	} {
		hosttest.WantError(t, tt.err, tt.want)
		if supervise.IsPermanent(tt.err) != tt.permanent || strings.Contains(tt.err.Error(), secret) {
			t.Errorf("%s: %v; want permanent %t and no secret", tt.name, tt.err, tt.permanent)
		}
	}
}
