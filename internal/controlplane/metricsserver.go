package controlplane

import (
	"context"
	"crypto/tls"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"atoll.dev/atoll/internal/addons/metricsserver"
	"atoll.dev/atoll/internal/cmdline"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/controlplane/identity"
	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/supervise"
)

const (
	metricsCheckInterval = 3 * time.Second
	// After so many failed checks in a row, the cluster is better off without the API.
	metricsFailedChecks = 7
)

func (p *Plane) metricsServerArgs() []string {
	kubeconfig, pair := p.pki.File(component.MetricsServer+".conf"), p.pki.Pair(component.MetricsServer)
	flags := cmdline.Flags{
		"kubeconfig": kubeconfig, "authentication-kubeconfig": kubeconfig, "authorization-kubeconfig": kubeconfig,
		"bind-address": metricsserver.Address.Addr().String(), "secure-port": strconv.Itoa(int(metricsserver.Address.Port())),
		"tls-cert-file": pair.Cert, "tls-private-key-file": pair.Key, "tls-min-version": "VersionTLS12",

		"authentication-skip-lookup":   "true",
		"requestheader-client-ca-file": p.pki.FrontProxyCA().Cert, "requestheader-allowed-names": frontProxyClient,

		"metric-resolution":               "15s",
		"kubelet-preferred-address-types": "InternalIP,ExternalIP,Hostname",
		"kubelet-use-node-status-port":    "true",
	}
	if p.tunnels() {
		flags["kubelet-tunnel"] = p.kubeletsSocket()
	}
	return flags.Args(nil)
}

// kubeletsSocket is where metrics-server enters the tunnel.
func (p *Plane) kubeletsSocket() string {
	return filepath.Join(p.Paths.Run, component.MetricsServer, "tunnel.sock")
}

// metricsFailing exists while this controller's server does not work. It outlasts a restart of the daemon, which may cure nothing.
func (p *Plane) metricsFailing() string {
	return filepath.Join(p.Paths.Run, component.MetricsServer+".failing")
}

func (p *Plane) metricsState() identity.MetricsState {
	if p.Disabled.Has(component.MetricsServer) {
		return identity.MetricsOff
	}
	if _, err := os.Stat(p.metricsFailing()); err == nil {
		return identity.MetricsFailing
	}
	return identity.MetricsOn
}

// probeMetrics does not ask for readiness, which takes a node that answers.
func (p *Plane) probeMetrics() func(context.Context) error {
	return supervise.KeptProbe("https://"+metricsserver.Address.String()+"/livez",
		&tls.Config{MinVersion: tls.VersionTLS12, RootCAs: p.authorities.Cluster.Pool(), ServerName: metricsserver.ServerName})
}

// startMetricsServer runs the server, and tells the other controllers whether it works.
func (p *Plane) startMetricsServer(g *supervise.Group, before func(context.Context)) *supervise.Process {
	process := g.Start(supervise.Program{
		Name: component.MetricsServer, Args: p.metricsServerArgs(), Env: supervise.NoProxy(component.MetricsServer), User: p.users.metrics,
		Needs: []string{component.APIServer}, Probe: p.probeMetrics(), StopTimeout: 3 * time.Second, Before: before, Yields: true,
	})
	failures, told := 0, p.metricsState()
	g.Loop(supervise.Loop{Name: "metrics-record", Needs: []string{component.APIServer}, Every: metricsCheckInterval, Run: func(ctx context.Context) (err error) {
		if failures++; process.Healthy() {
			failures, err = 0, durable.Remove(p.metricsFailing())
		} else if failures > metricsFailedChecks {
			err = durable.WriteFile(p.metricsFailing(), nil, 0o644)
		}
		if state := p.metricsState(); state != told {
			if err := p.register(ctx); err != nil {
				return err
			}
			told = state
		}
		return err
	}})
	return process
}
