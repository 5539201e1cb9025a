package clock

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/host/hosttest"
)

func TestOnlyALargeStepCounts(t *testing.T) {
	boot := Reading{Wall: time.Unix(20, 0)}
	for name, c := range map[string]struct {
		later Reading
		large bool
	}{
		"a day passes":        {Reading{boot.Wall.Add(24 * time.Hour), 24 * time.Hour}, false},
		"NTP nudges it":       {Reading{boot.Wall.Add(time.Minute), time.Second}, false},
		"set from 1970":       {Reading{released, time.Minute}, true},
		"set back by 3 hours": {Reading{boot.Wall.Add(-3 * time.Hour), time.Minute}, true},
	} {
		if step, large := c.later.StepSince(boot); large != c.large {
			t.Errorf("%s: a step of %s, large: %t", name, step, large)
		}
	}
}

// controller is an API server whose clock, by which its certificate was made, is off by skew.
func controller(t *testing.T, skew time.Duration) (server string, roots *x509.CertPool) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	hosttest.Must(t, err)
	now := time.Now().Add(skew)
	template := &x509.Certificate{DNSNames: []string{"kubernetes.default.svc"}, NotBefore: now.Add(-time.Hour), NotAfter: now.AddDate(1, 0, 0)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	hosttest.Must(t, err)
	cert, err := x509.ParseCertificate(der)
	hosttest.Must(t, err)
	api := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Date", time.Now().Add(skew).UTC().Format(http.TimeFormat))
		w.WriteHeader(http.StatusUnauthorized)
	}))
	api.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}}
	api.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug)
	api.StartTLS()
	t.Cleanup(api.Close)
	roots = x509.NewCertPool()
	roots.AddCert(cert)
	return api.Listener.Addr().String(), roots
}

func TestDriftIsMeasuredAndNamed(t *testing.T) {
	for name, c := range map[string]struct {
		skew    time.Duration
		says    string
		warning bool
	}{
		"in step":          {},
		"a minute behind":  {-time.Minute, "ahead of the controller", true},
		"five hours ahead": {5 * time.Hour, "behind the controller", false},
		"in 1970":          {time.Until(time.Unix(60, 0)), "so certificates fail", false},
	} {
		t.Run(name, func(t *testing.T) {
			server, roots := controller(t, c.skew)
			peers := Ask(t.Context(), roots, []string{server})
			if len(peers) != 1 {
				t.Fatalf("got %v", peers)
			}
			err := Judge(time.Now(), peers)
			if c.says == "" {
				hosttest.Must(t, err)
				return
			}
			if hosttest.WantError(t, err, c.says); health.IsWarning(err) != c.warning {
				t.Errorf("want a mere warning: %t; got %v", c.warning, err)
			}
		})
	}
}

func TestStrangerIsNotBelieved(t *testing.T) {
	server, _ := controller(t, time.Hour)
	_, otherRoots := controller(t, 0)
	if peers := Ask(t.Context(), otherRoots, []string{server}); len(peers) > 0 {
		t.Errorf("got %v", peers)
	}
}

func TestUnsetClockIsNamedWithoutAnyPeer(t *testing.T) {
	hosttest.WantError(t, Judge(time.Unix(60, 0).UTC(), nil), "1970-01-01", "set the time")
	if got := NoEarlierThanRelease(time.Unix(60, 0)); !got.Equal(released) {
		t.Errorf("got %s", got)
	}
}
