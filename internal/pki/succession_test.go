package pki

import (
	"crypto/x509"
	"os"
	"testing"

	"atoll.dev/atoll/internal/host/account"
	"atoll.dev/atoll/internal/host/hosttest"
)

func TestClusterID(t *testing.T) {
	first, files := found(t)
	second, _ := found(t)
	id := ClusterID(first.CertPEM)
	if id == "" || id == ClusterID(second.CertPEM) {
		t.Fatalf("%q does not tell two clusters apart", id)
	}
	must(t, os.Remove(files.Cert))
	must(t, FoundAuthority(files, "renamed", day))
	for _, tt := range []struct{ name, file, want string }{
		{"new certificate for the same key", content(files.Cert), id},
		{"with a second authority", string(EncodeCerts(first.Cert, second.Cert)), id},
		{"carried on", string(WithClusterID(id, second.CertPEM)), id},
		{"no certificate", string(WithClusterID(id, nil)), ""},
	} {
		if got := ClusterID([]byte(tt.file)); got != tt.want {
			t.Errorf("%s: got %q, want %q", tt.name, got, tt.want)
		}
	}
}

func TestBridgeLeadsOneWay(t *testing.T) {
	old, _ := found(t)
	next, files := found(t)
	bridge, err := old.Bridge(next.Cert)
	must(t, err)
	hosttest.Write(t, files.Bridges(), string(bridge))
	next, err = LoadAuthority(files)
	must(t, err)
	old.Bridges = bridge

	server := Subject{Name: "server", Hosts: []string{"api"}}
	for _, tt := range []struct {
		name            string
		signer, trusted *Authority
		subject         Subject
		want            bool
	}{
		{"new server, old trust", next, old, server, true},
		{"new client, old trust", next, old, Subject{Name: "client"}, false},
		{"old server, new trust", old, next, server, false},
	} {
		leaf := PairIn(t.TempDir(), "leaf")
		must(t, tt.signer.Ensure(leaf, tt.subject, day, account.Account{}))
		cert, err := ReadCert(leaf.Cert)
		must(t, err)
		chain, err := ReadPool(leaf.Cert)
		must(t, err)
		_, err = cert.Verify(x509.VerifyOptions{Roots: tt.trusted.Pool(), Intermediates: chain, KeyUsages: cert.ExtKeyUsage})
		if (err == nil) != tt.want {
			t.Errorf("%s: got %v", tt.name, err)
		}
	}

	hosttest.Write(t, files.Bridges(), "torn")
	if next, err = LoadAuthority(files); err != nil || next.Bridges != nil {
		t.Errorf("damaged bridges are not passed over: %v", err)
	}
}
