package pki

import (
	"crypto/x509"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/host/account"
	"atoll.dev/atoll/internal/host/hosttest"
)

func TestList(t *testing.T) {
	ca, files := found(t)
	dir := filepath.Dir(files.Cert)
	for name, text := range map[string]string{SignerFile: string(ca.CertPEM), "ca.bridges.crt": string(ca.CertPEM), "etcd/ca.crt": string(ca.CertPEM), "torn.crt": ""} {
		hosttest.Write(t, filepath.Join(dir, name), text)
	}
	must(t, ca.Ensure(PairIn(dir, "admin"), Subject{Name: "admin"}, day, account.Account{}))
	cert, err := ReadCert(PairIn(dir, "admin").Cert)
	must(t, err)

	authority := Info{File: "ca.crt", Subject: "test-ca", Issuer: "test-ca", Authority: true, NotBefore: ca.Cert.NotBefore, NotAfter: ca.Cert.NotAfter}
	nested := authority
	nested.File = "etcd/ca.crt"
	want := []Info{
		authority, nested, {File: "torn.crt", Error: "the file is empty"},
		{File: "admin.crt", Subject: "admin", Issuer: "test-ca", NotBefore: cert.NotBefore, NotAfter: cert.NotAfter, Renews: RenewalTime(cert)},
	}
	if got, err := List(dir); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %+v, %v\nwant %+v", got, err, want)
	}
}

func TestCheckExpiry(t *testing.T) {
	now := time.Date(2030, time.March, 1, 0, 0, 0, 0, time.UTC)
	authority := func(left time.Duration) Info { return Info{File: "ca.crt", Authority: true, NotAfter: now.Add(left)} }
	leaf := func(left time.Duration) Info {
		return Info{File: "server.crt", NotAfter: now.Add(left), Renews: now.Add(left - 100*day)}
	}
	must(t, CheckExpiry([]Info{authority(180 * day), leaf(50 * day), {File: "torn.crt", Error: "empty"}}, now))
	for _, tt := range []struct {
		infos   []Info
		warning bool
		want    []string
	}{
		{[]Info{authority(179 * day)}, true, []string{"ca.crt expires on 2030-08-27", "rotate-ca"}},
		{[]Info{leaf(49 * day)}, true, []string{"server.crt expires on 2030-04-19"}},
		{[]Info{leaf(-day)}, true, []string{"server.crt expired on 2030-02-28"}},
		{[]Info{authority(0), leaf(day)}, false, []string{"ca.crt expired", "rotate-ca", "server.crt expires"}},
	} {
		err := CheckExpiry(tt.infos, now)
		hosttest.WantError(t, err, tt.want...)
		if health.IsWarning(err) != tt.warning {
			t.Errorf("%v is a warning: %t", err, !tt.warning)
		}
	}
}

func TestRenewalTime(t *testing.T) {
	end := time.Date(2030, time.March, 1, 0, 0, 0, 0, time.UTC)
	const early = 5 * time.Minute
	for span, want := range map[time.Duration]time.Duration{
		early + 360*day: 120 * day,
		// A third of the whole span would be due the moment it is issued, again and again.
		early + 2*time.Minute: 40 * time.Second,
		3 * time.Minute:       40 * time.Second,
		time.Minute:           20 * time.Second,
	} {
		if left := end.Sub(RenewalTime(&x509.Certificate{NotBefore: end.Add(-span), NotAfter: end})); left != want {
			t.Errorf("a span of %s is renewed with %s left, want %s", span, left, want)
		}
	}
}
