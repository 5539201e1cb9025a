package metrics

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/pki"
)

var must = hosttest.Must

// serve returns a function that scrapes the source.
func serve(t *testing.T, s Source) func() map[string]float64 {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	ended := make(chan error, 1)
	go func() { ended <- s.Serve(t.Context(), listener) }()
	t.Cleanup(func() {
		if err := <-ended; !errors.Is(err, http.ErrServerClosed) {
			t.Errorf("serving ends with %v", err)
		}
	})
	return func() map[string]float64 {
		response, err := http.Get("http://" + listener.Addr().String() + "/metrics")
		must(t, err)
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		if err != nil || response.StatusCode != http.StatusOK {
			t.Fatalf("%s, %v: %s", response.Status, err, text)
		}
		samples := map[string]float64{}
		for line := range strings.Lines(string(text)) {
			if name, value, _ := strings.Cut(strings.TrimSpace(line), " "); name != "#" {
				samples[name], err = strconv.ParseFloat(value, 64)
				must(t, err)
			}
		}
		return samples
	}
}

func TestComponentsAreReadAtEachScrape(t *testing.T) {
	tracker := health.NewTracker(slog.New(slog.DiscardHandler))
	// A worker that has not joined has no certificates yet.
	scrape := serve(t, Source{tracker, t.TempDir() + "/missing", func() map[string]time.Time { return nil }})
	for _, tt := range []struct {
		verdict error
		ended   bool
		want    string
	}{
		{nil, false, "healthy 1, warning 0, restarts 0"},
		{errors.New("is down"), true, "healthy 0, warning 0, restarts 1"},
		{health.Warning(errors.New("is nearly full")), true, "healthy 1, warning 1, restarts 2"},
	} {
		if tracker.Report("etcd", tt.verdict); tt.ended {
			tracker.Restarted("etcd", "killed")
		}
		samples := scrape()
		of := func(name string) float64 { return samples["atoll_component_"+name+`{component="etcd"}`] }
		if got := fmt.Sprintf("healthy %v, warning %v, restarts %v", of("healthy"), of("warning"), of("restarts_total")); got != tt.want {
			t.Errorf("%v: got %s, want %s", tt.verdict, got, tt.want)
		}
	}
}

func TestCertificatesAndBackups(t *testing.T) {
	dir, taken := t.TempDir(), time.Now().Add(-time.Hour)
	must(t, pki.FoundAuthority(pki.PairIn(dir, "ca"), "ca", time.Hour))
	ca, err := pki.LoadAuthority(pki.PairIn(dir, "ca"))
	must(t, err)
	hosttest.Write(t, dir+"/torn.crt", "")
	hosttest.Write(t, dir+"/\xff.crt", string(ca.CertPEM))
	samples := serve(t, Source{health.NewTracker(slog.New(slog.DiscardHandler)), dir, func() map[string]time.Time {
		return map[string]time.Time{"local": taken, "s3": {}}
	}})()

	if got := samples[`atoll_certificate_expiry_timestamp_seconds{file="ca.crt"}`]; got != float64(ca.Cert.NotAfter.Unix()) {
		t.Errorf("the authority ends at %v, want %d", got, ca.Cert.NotAfter.Unix())
	}
	if got, ok := samples[`atoll_certificate_expiry_timestamp_seconds{file="torn.crt"}`]; ok {
		t.Errorf("an unreadable certificate ends at %v", got)
	}
	if got := samples[`atoll_backup_age_seconds{place="local"}`]; got < time.Hour.Seconds() || got > time.Since(taken).Seconds() {
		t.Errorf("a backup of an hour ago is %v seconds old", got)
	}
	// An alert on the age must fire for a place that never got one.
	if got := fmt.Sprint(samples[`atoll_backup_age_seconds{place="s3"}`]); got != "+Inf" {
		t.Errorf("no backup is %s seconds old", got)
	}
}
