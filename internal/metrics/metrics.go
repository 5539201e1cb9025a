// Package metrics shows the daemon's state to Prometheus.
package metrics

import (
	"context"
	"math"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/version"
)

// Source is read anew at each scrape.
type Source struct {
	Tracker *health.Tracker
	// PKI is the directory of the certificates.
	PKI string
	// Backups returns the time of the newest backup in each place. The time is zero where there is none.
	Backups func() map[string]time.Time
}

func describe(name, help, label string) *prometheus.Desc {
	return prometheus.NewDesc("atoll_"+name, help, []string{label}, nil)
}

var (
	build    = describe("build_info", "Always 1, with the daemon's version.", "version")
	healthy  = describe("component_healthy", "1 if the component works, else 0.", "component")
	warns    = describe("component_warning", "1 if the component has a warning, else 0.", "component")
	restarts = describe("component_restarts_total", "How often the component's process has ended.", "component")
	expiry   = describe("certificate_expiry_timestamp_seconds", "When the certificate ends.", "file")
	age      = describe("backup_age_seconds", "Age of the newest scheduled backup in that place, or +Inf if there is none.", "place")
)

// Describe is part of prometheus.Collector.
func (Source) Describe(to chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{build, healthy, warns, restarts, expiry, age} {
		to <- desc
	}
}

// Collect is part of prometheus.Collector.
func (s Source) Collect(to chan<- prometheus.Metric) {
	send := func(desc *prometheus.Desc, kind prometheus.ValueType, value float64, label string) {
		// A file's name may be any bytes.
		to <- prometheus.MustNewConstMetric(desc, kind, value, strings.ToValidUTF8(label, "?"))
	}
	number := map[bool]float64{true: 1}
	send(build, prometheus.GaugeValue, 1, version.Atoll())
	for _, state := range s.Tracker.States() {
		send(healthy, prometheus.GaugeValue, number[state.Healthy], state.Component)
		send(warns, prometheus.GaugeValue, number[state.Warns], state.Component)
		send(restarts, prometheus.CounterValue, float64(state.Restarts), state.Component)
	}
	certificates, _ := pki.List(s.PKI)
	for _, info := range certificates {
		if info.Error == "" {
			send(expiry, prometheus.GaugeValue, float64(info.NotAfter.Unix()), info.File)
		}
	}
	for place, newest := range s.Backups() {
		seconds := math.Inf(1)
		if !newest.IsZero() {
			seconds = time.Since(newest).Seconds()
		}
		send(age, prometheus.GaugeValue, seconds, place)
	}
}

// Serve answers at /metrics until ctx ends, and always returns an error.
func (s Source) Serve(ctx context.Context, listener net.Listener) error {
	registry := prometheus.NewRegistry()
	registry.MustRegister(s)
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 5 * time.Minute}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	return server.Serve(listener)
}
