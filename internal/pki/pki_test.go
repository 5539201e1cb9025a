package pki

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"atoll.dev/atoll/internal/host/account"
	"atoll.dev/atoll/internal/host/hosttest"
)

const day = 24 * time.Hour

var must = hosttest.Must

func found(t *testing.T) (*Authority, Pair) {
	t.Helper()
	files := PairIn(t.TempDir(), "ca")
	must(t, FoundAuthority(files, "test-ca", 3650*day))
	ca, err := LoadAuthority(files)
	must(t, err)
	return ca, files
}

// content is empty for a missing file.
func content(path string) string {
	data, _ := os.ReadFile(path)
	return string(data)
}

func wantMode(t *testing.T, path string, want fs.FileMode) {
	t.Helper()
	info, err := os.Stat(path)
	must(t, err)
	if got := info.Mode().Perm(); got != want {
		t.Errorf("%s has the mode %o, want %o", path, got, want)
	}
}

func TestDamagedAuthorityIsNamedAndNeverReplaced(t *testing.T) {
	other, otherFiles := found(t)
	leaf := PairIn(t.TempDir(), "leaf")
	must(t, other.Ensure(leaf, Subject{Name: "leaf"}, day, account.Account{}))
	for _, tt := range []struct{ name, file, content, want string }{
		{"empty certificate", "ca.crt", "", "empty"},
		{"truncated certificate", "ca.crt", content(otherFiles.Cert)[:200], "never generated anew"},
		{"leaf certificate", "ca.crt", content(leaf.Cert), "no CA certificate"},
		{"empty key", "ca.key", "", "empty"},
		{"another authority's key", "ca.key", content(otherFiles.Key), "is not the key of"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			_, files := found(t)
			path := filepath.Join(filepath.Dir(files.Cert), tt.file)
			hosttest.Write(t, path, tt.content)
			before := content(files.Cert) + content(files.Key)

			must(t, FoundAuthority(files, "test-ca", day))
			_, err := LoadAuthority(files)
			hosttest.WantError(t, err, tt.want)
			if damaged, ok := errors.AsType[*DamagedError](err); !ok || damaged.Path != path {
				t.Errorf("%v does not blame %s", err, path)
			}
			if content(files.Cert)+content(files.Key) != before {
				t.Error("the authority was rewritten")
			}
		})
	}
}

func TestFoundingAfterAnInterruption(t *testing.T) {
	_, files := found(t)
	wantMode(t, files.Key, 0o600)
	wantMode(t, files.Cert, 0o644)
	key := content(files.Key)
	must(t, os.Remove(files.Cert))
	must(t, FoundAuthority(files, "test-ca", day))
	_, err := LoadAuthority(files)
	must(t, err)
	if content(files.Key) != key {
		t.Error("the key was not kept")
	}

	must(t, os.Remove(files.Cert))
	hosttest.Write(t, files.Key, "damaged")
	hosttest.WantError(t, FoundAuthority(files, "test-ca", day), files.Key)
}

// A link to a disk that is not mounted must not pass for a new cluster.
func TestDanglingLinkFoundsNoAuthority(t *testing.T) {
	files := PairIn(t.TempDir(), "ca")
	must(t, os.Symlink("unmounted/ca.crt", files.Cert))
	must(t, FoundAuthority(files, "test-ca", day))
	if content(files.Cert)+content(files.Key) != "" {
		t.Error("an authority was made")
	}
}

func TestEnsure(t *testing.T) {
	type setup struct {
		ca       *Authority
		files    Pair
		subject  Subject
		lifetime time.Duration
	}
	for _, tt := range []struct {
		name            string
		change          func(*testing.T, *setup)
		newCert, newKey bool
	}{
		{"nothing changed", func(*testing.T, *setup) {}, false, false},
		{"hosts reordered and repeated", func(_ *testing.T, s *setup) { s.subject.Hosts = []string{"::1", "api", "192.0.2.1", "api"} }, false, false},
		{"key readable by all", func(t *testing.T, s *setup) { must(t, os.Chmod(s.files.Key, 0o644)) }, false, false},
		{"less than two thirds of its life gone", func(*testing.T, *setup) { time.Sleep(19 * day) }, false, false},
		{"two thirds of its life gone", func(*testing.T, *setup) { time.Sleep(20 * day) }, true, false},
		{"expired", func(*testing.T, *setup) { time.Sleep(31 * day) }, true, false},
		{"another address", func(_ *testing.T, s *setup) { s.subject.Hosts[0] = "192.0.2.2" }, true, false},
		{"one name less", func(_ *testing.T, s *setup) { s.subject.Hosts = []string{"192.0.2.1", "::1"} }, true, false},
		{"another subject", func(_ *testing.T, s *setup) { s.subject.Name = "other" }, true, false},
		{"no group", func(_ *testing.T, s *setup) { s.subject.Groups = nil }, true, false},
		{"shorter lifetime", func(_ *testing.T, s *setup) { s.lifetime = day }, true, false},
		{"another authority of the same name", func(t *testing.T, s *setup) { s.ca, _ = found(t) }, true, false},
		{"damaged certificate", func(t *testing.T, s *setup) { hosttest.Write(t, s.files.Cert, "\x00") }, true, false},
		{"damaged key", func(t *testing.T, s *setup) { hosttest.Write(t, s.files.Key, "") }, true, true},
	} {
		t.Run(tt.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ca, _ := found(t)
				s := setup{ca, PairIn(t.TempDir(), "server"), Subject{Name: "server", Groups: []string{"servers"}, Hosts: []string{"192.0.2.1", "::1", "api"}}, 30 * day}
				must(t, s.ca.Ensure(s.files, s.subject, s.lifetime, account.Account{}))
				oldCert, oldKey := content(s.files.Cert), content(s.files.Key)

				tt.change(t, &s)
				must(t, s.ca.Ensure(s.files, s.subject, s.lifetime, account.Account{}))
				if newCert, newKey := content(s.files.Cert) != oldCert, content(s.files.Key) != oldKey; newCert != tt.newCert || newKey != tt.newKey {
					t.Errorf("new certificate %t and key %t, want %t and %t", newCert, newKey, tt.newCert, tt.newKey)
				}
				pair, err := s.files.load()
				must(t, err)
				_, err = pair.Leaf.Verify(x509.VerifyOptions{Roots: s.ca.Pool(), DNSName: s.subject.Hosts[0]})
				must(t, err)
				wantMode(t, s.files.Key, 0o600)
			})
		})
	}
}

func TestClockSetBackRenewsCertificatesUnderTheSameAuthority(t *testing.T) {
	ca, _ := found(t)
	files, subject := PairIn(t.TempDir(), "server"), Subject{Name: "server", Hosts: []string{"api"}}
	must(t, ca.Ensure(files, subject, day, account.Account{}))
	// The bubble's clock starts in the year 2000.
	synctest.Test(t, func(t *testing.T) {
		must(t, ca.Ensure(files, subject, day, account.Account{}))
		cert, err := ReadCert(files.Cert)
		must(t, err)
		_, err = cert.Verify(x509.VerifyOptions{Roots: ca.Pool()})
		must(t, err)
	})
}

func TestCertificatesHaveOnlyTheUsagesAskedFor(t *testing.T) {
	ca, _ := found(t)
	const server, client = x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth
	for _, tt := range []struct {
		subject Subject
		want    []x509.ExtKeyUsage
	}{
		{Subject{Name: "client"}, []x509.ExtKeyUsage{client}},
		{Subject{Name: "server", Hosts: []string{"api"}}, []x509.ExtKeyUsage{server}},
		{Subject{Name: "peer", Hosts: []string{"api"}, AlsoClient: true}, []x509.ExtKeyUsage{server, client}},
	} {
		files := PairIn(t.TempDir(), "leaf")
		must(t, ca.Ensure(files, tt.subject, day, account.Account{}))
		cert, err := ReadCert(files.Cert)
		must(t, err)
		if !slices.Equal(cert.ExtKeyUsage, tt.want) || cert.IsCA {
			t.Errorf("%s: usages %v, CA %t; want %v", tt.subject.Name, cert.ExtKeyUsage, cert.IsCA, tt.want)
		}
	}
}

func TestNodeName(t *testing.T) {
	for _, tt := range []struct {
		name   string
		groups []string
		want   bool
	}{
		{"system:node:w1", []string{NodeGroup}, true},
		{"system:node:", []string{NodeGroup}, false},
		{"w1", []string{NodeGroup}, false},
		{"system:node:w1", nil, false},
		{"system:node:w1", []string{NodeGroup, "system:masters"}, false},
	} {
		if name, ok := NodeName(pkix.Name{CommonName: tt.name, Organization: tt.groups}); ok != tt.want || ok && name != "w1" {
			t.Errorf("%s in %v: %q, %t", tt.name, tt.groups, name, ok)
		}
	}
}

func TestEmbeddedKubeconfigNeedsNoOtherFile(t *testing.T) {
	ca, caFiles := found(t)
	files := PairIn(t.TempDir(), "admin")
	must(t, ca.Ensure(files, Subject{Name: "admin"}, day, account.Account{}))
	kubeconfig, err := Client{Server: "https://api:6443", CAFile: caFiles.Cert, Pair: files}.EmbeddedKubeconfig()
	must(t, err)
	data, err := kubeconfig.Encode()
	must(t, err)
	config, err := clientcmd.RESTConfigFromKubeConfig(data)
	must(t, err)
	if config.CAFile+config.CertFile+config.KeyFile != "" ||
		string(config.CAData) != content(caFiles.Cert) || string(config.CertData) != content(files.Cert) || string(config.KeyData) != content(files.Key) {
		t.Errorf("not self-contained: %v", config)
	}
}
