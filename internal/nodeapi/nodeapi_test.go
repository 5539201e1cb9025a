package nodeapi

import (
	"context"
	"crypto"
	"crypto/sha256"
	"crypto/tls"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"atoll.dev/atoll/internal/host/account"
	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/pki"
)

const content = "encrypted archive"

var (
	must  = hosttest.Must
	offer = Offer{Name: "newest.age", Size: int64(len(content)), SHA256: fmt.Sprintf("%x", sha256.Sum256([]byte(content))), Keep: 3}
)

// controller has pinned the nodes w1, w2 and busy to one key, and offers a backup to all but w2.
type controller struct {
	ca            *pki.Authority
	pinned        crypto.Signer
	address, file string
	kept          chan string
	connections   atomic.Int32
}

func (c *controller) Offer(node string) (Offer, string, bool) { return offer, c.file, node != "w2" }
func (c *controller) Kept(node, name string)                  { c.kept <- node + " " + name }

func (c *controller) keeps(_, key string) bool { return key == pki.Fingerprint(c.pinned.Public()) }

func (c *controller) renew(_ context.Context, node string, key crypto.PublicKey) ([]byte, error) {
	switch {
	case node == "busy":
		return nil, errors.New("etcd at 192.0.2.1 is down")
	case !c.keeps(node, pki.Fingerprint(key)):
		return nil, fmt.Errorf("check: %w", Refusal{"it has another key"})
	}
	return c.ca.Sign(pki.NodeSubject(node), key, time.Hour)
}

func newKey(t *testing.T) crypto.Signer {
	key, err := pki.NewKey()
	must(t, err)
	return key
}

func start(t *testing.T) *controller {
	dir := t.TempDir()
	must(t, pki.FoundAuthority(pki.PairIn(dir, "ca"), "ca", time.Hour))
	ca, err := pki.LoadAuthority(pki.PairIn(dir, "ca"))
	must(t, err)
	files := pki.PairIn(dir, "server")
	must(t, ca.Ensure(files, pki.Subject{Name: "server", Hosts: []string{"127.0.0.1"}}, time.Hour, account.Account{}))
	config := files.ServerTLS()
	config.ClientCAs, config.ClientAuth = ca.Pool(), tls.VerifyClientCertIfGiven
	listener, err := tls.Listen("tcp", "127.0.0.1:0", config)
	must(t, err)

	c := &controller{ca: ca, pinned: newKey(t), address: listener.Addr().String(), file: filepath.Join(dir, offer.Name), kept: make(chan string, 8)}
	hosttest.Write(t, c.file, content)
	server := &http.Server{Handler: Server{Renew: c.renew, Keeps: c.keeps, Backups: c}.Handler()}
	server.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			c.connections.Add(1)
		}
	}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return c
}

func (c *controller) anonymous() Client {
	return Client{Address: c.address, TLS: &tls.Config{RootCAs: c.ca.Pool()}}
}

func (c *controller) client(t *testing.T, subject pki.Subject, key crypto.Signer) Client {
	cert, err := c.ca.Sign(subject, key.Public(), time.Hour)
	must(t, err)
	block, _ := pem.Decode(cert)
	client := c.anonymous()
	client.TLS.Certificates = []tls.Certificate{{Certificate: [][]byte{block.Bytes}, PrivateKey: key}}
	return client
}

func TestRenewNeedsThePinnedKeyAndNoCertificate(t *testing.T) {
	c := start(t)
	request := func(subject pki.Subject, key crypto.Signer) []byte {
		data, err := subject.Request(key)
		must(t, err)
		return data
	}
	good := request(pki.NodeSubject("w1"), c.pinned)
	answer, err := c.anonymous().Renew(t.Context(), good)
	must(t, err)
	if cert, err := pki.ParseCert(answer); err != nil || !pki.Current(cert, pki.NodeSubject("w1"), c.pinned) {
		t.Errorf("the answer is not the node's certificate: %v", err)
	}

	damaged, _ := pem.Decode(good)
	damaged.Bytes[len(damaged.Bytes)-1] ^= 1
	for _, tt := range []struct {
		request []byte
		want    string
		final   bool
	}{
		{request(pki.NodeSubject("w1"), newKey(t)), "refuses this node: it has another key", true},
		{request(pki.NodeSubject("busy"), c.pinned), "just now", false},
		{request(pki.Subject{Name: "admin"}, c.pinned), "no node", false},
		{pem.EncodeToMemory(damaged), "damaged", false},
		{nil, "not in PEM form", false},
	} {
		_, err := c.anonymous().Renew(t.Context(), tt.request)
		hosttest.WantError(t, err, tt.want)
		if errors.As(err, &Refusal{}) != tt.final || strings.Contains(err.Error(), "192.0.2.1") {
			t.Errorf("got %v; want it final: %t, and without the controller's own trouble", err, tt.final)
		}
	}
}

func TestKeeperFetchesTheBackupOnOffer(t *testing.T) {
	c := start(t)
	client, hangUp := c.client(t, pki.NodeSubject("w1"), c.pinned).OnOneConnection()
	defer hangUp()
	if got, err := client.Offer(t.Context()); err != nil || got != offer {
		t.Fatalf("got %v, %v", got, err)
	}
	if got, err := read(client.Fetch(t.Context(), offer)); err != nil || string(got) != content {
		t.Errorf("got %q, %v", got, err)
	}
	must(t, client.Kept(t.Context(), offer))
	if len(c.kept) != 1 || <-c.kept != "w1 "+offer.Name {
		t.Error("the controller was not told of the copy")
	}
	// Behind a balancer, a second one might reach another controller.
	if got := c.connections.Load(); got != 1 {
		t.Errorf("it took %d connections", got)
	}

	// The authority's key lies beside the backup.
	for _, name := range []string{"older.age", "ca.key"} {
		if _, err := read(client.Fetch(t.Context(), Offer{Name: name})); !errors.Is(err, ErrNoOffer) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestFetchFailsUnlessTheContentIsAsOffered(t *testing.T) {
	c := start(t)
	client := c.client(t, pki.NodeSubject("w1"), c.pinned)
	for _, changed := range []string{"", content[1:], strings.ToUpper(content), content + "!"} {
		hosttest.Write(t, c.file, changed)
		body, err := client.Fetch(t.Context(), offer)
		must(t, err)
		_, err = io.Copy(io.Discard, body)
		hosttest.WantError(t, err, "checksum")
		must(t, body.Close())
	}
}

func TestOthersGetNoBackup(t *testing.T) {
	c := start(t)
	for _, tt := range []struct {
		name   string
		client Client
		want   string
	}{
		{"no certificate", c.anonymous(), "certificate is required"},
		{"no node", c.client(t, pki.Subject{Name: "w1"}, c.pinned), ErrNoOffer.Error()},
		{"another key", c.client(t, pki.NodeSubject("w1"), newKey(t)), ErrNoOffer.Error()},
		{"not named", c.client(t, pki.NodeSubject("w2"), c.pinned), ErrNoOffer.Error()},
	} {
		t.Run(tt.name, func(t *testing.T) {
			_, offerErr := tt.client.Offer(t.Context())
			_, fetchErr := read(tt.client.Fetch(t.Context(), offer))
			for _, err := range []error{offerErr, fetchErr, tt.client.Kept(t.Context(), offer)} {
				hosttest.WantError(t, err, tt.want)
			}
		})
	}
	if len(c.kept) > 0 {
		t.Errorf("a copy is counted for %s", <-c.kept)
	}
}
