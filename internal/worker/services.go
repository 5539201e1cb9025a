package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"time"

	proxyv1alpha1 "k8s.io/kube-proxy/config/v1alpha1"
	"sigs.k8s.io/yaml"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/clusterdns"
	"atoll.dev/atoll/internal/cmdline"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/host/netnames"
	"atoll.dev/atoll/internal/host/ports"
	"atoll.dev/atoll/internal/host/resolv"
	"atoll.dev/atoll/internal/profile"
	"atoll.dev/atoll/internal/supervise"
	"atoll.dev/atoll/internal/worker/podnet"
)

// services is the one child that runs kube-proxy and CoreDNS.
type services struct {
	*Worker
	settings profile.Settings
	// proxy is nil when kube-proxy is disabled.
	proxy *proxyv1alpha1.KubeProxyConfiguration
}

func (w *Worker) newServices(settings profile.Settings) (s services, err error) {
	s = services{Worker: w, settings: settings}
	if !settings.KubeProxy.Disabled {
		s.proxy, err = w.kubeProxyConfig(settings)
	}
	return s, err
}

func (w *Worker) dnsAddress() netip.AddrPort { return netip.AddrPortFrom(w.Address, profile.DNSPort) }

func (s services) ports() []ports.Need {
	var needs []ports.Need
	if s.settings.ServeDNS {
		needs = append(needs, ports.Need{Host: s.Address.String(), Port: profile.DNSPort, For: "cluster DNS"})
	}
	if s.proxy != nil {
		needs = append(needs, s.proxyPort(s.proxy.HealthzBindAddress, "healthzBindAddress"), s.proxyPort(s.proxy.MetricsBindAddress, "metricsBindAddress"))
	}
	return needs
}

// proxyPort has port 0 when the setting names none.
func (services) proxyPort(bindAddress, field string) ports.Need {
	need := ports.Need{For: component.KubeProxy, Setting: "spec.network.kubeProxy." + field}
	if addr, err := netip.ParseAddrPort(bindAddress); err == nil {
		need.Host, need.Port = addr.Addr().String(), int(addr.Port())
	}
	return need
}

func (s services) start(g *supervise.Group) error {
	var args []string
	if s.settings.ServeDNS {
		if _, err := s.writeCorefile(); err != nil && !health.IsWarning(err) {
			return err
		}
		args = append(args, component.CoreDNS, s.Paths.Corefile())
	}
	if s.proxy != nil {
		data, err := yaml.Marshal(s.proxy)
		if err = errors.Join(err, writeConfig(s.Paths.KubeProxyConfig(), data)); err != nil {
			return err
		}
		own := s.settings.KubeProxy.Args
		args = append(append(args, component.KubeProxy), cmdline.Flags{"config": s.Paths.KubeProxyConfig()}.Args(own.ExtraArgs, own.RawArgs...)...)
	}
	if len(args) == 0 {
		s.followHost(g, nil)
		return nil
	}
	s.followHost(g, g.Start(supervise.Program{
		Name: component.NodeServices, Args: args, RemoteArgs: true, Env: append(supervise.NoProxy(component.NodeServices), "PATH="+s.searchPath),
		Needs: []string{apiComponent, component.Kubelet}, Before: s.awaitNode, Probe: s.probe(),
	}))
	return nil
}

// awaitNode holds kube-proxy back until its Node exists, as it would otherwise back off for long.
// With the API out of reach it does not wait, since outside names should still resolve.
func (s services) awaitNode(ctx context.Context) {
	started := time.Now()
	for ctx.Err() == nil && (s.nodes.Synced() || time.Since(started) < apiTimeout) {
		if _, ok := s.nodes.Get(s.Identity.Name); ok {
			return
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func (s services) probe() func(context.Context) error {
	var probes []func(context.Context) error
	if s.proxy != nil {
		if healthz := s.proxyPort(s.proxy.HealthzBindAddress, ""); healthz.Port != 0 {
			probes = append(probes, supervise.HTTPProbe("http://"+healthz.Address()+"/livez", nil))
		}
	}
	if s.usesNFTables() {
		probes = append(probes, func(context.Context) error {
			if !s.proxyRulesPresent() {
				return errors.New("kube-proxy has written no rules, so Services do not work on this node")
			}
			return nil
		})
	}
	if s.settings.ServeDNS {
		probes = append(probes, func(ctx context.Context) error {
			if err := supervise.DialProbe("tcp", s.dnsAddress().String())(ctx); err != nil {
				return fmt.Errorf("cluster DNS does not answer: %w", err)
			}
			return nil
		})
	}
	return func(ctx context.Context) error {
		var problems []error
		for _, probe := range probes {
			problems = append(problems, probe(ctx))
		}
		return errors.Join(problems...)
	}
}

func (s services) usesNFTables() bool {
	return s.proxy != nil && s.proxy.Mode == proxyv1alpha1.ProxyMode(v1beta1.ProxyNFTables)
}

func (s services) proxyRulesPresent() bool {
	return !slices.ContainsFunc(s.settings.ServiceCIDRs(), func(services netip.Prefix) bool {
		return !podnet.HasRules(services.Addr(), netnames.KubeProxyTable, "nat-prerouting")
	})
}

// writeCorefile renders the cluster's DNS settings for this host. The child takes a change up by itself.
func (s services) writeCorefile() (changed bool, err error) {
	server := clusterdns.Server{
		Listen: s.dnsAddress(), Domain: s.settings.Domain, ServiceIP: s.settings.DNSServiceIP,
		Kubeconfig: s.Paths.KubeletKubeconfig(), Host: resolv.Host(),
	}
	if s.settings.PodNetwork != nil {
		server.Pods = s.settings.PodCIDR
	}
	config, err := clusterdns.Read(clusterdns.Default(server.Domain), server.Domain, server.ServiceIP)
	if err != nil {
		return false, err
	}
	if _, err := server.Write(config, s.Paths.Corefile()+clusterdns.FallbackSuffix); err != nil {
		return false, err
	}
	if files := s.published.Load().DNSFiles; files != nil {
		// A later version's leader may accept what this one does not.
		if own, err := clusterdns.Read(files, server.Domain, server.ServiceIP); err == nil {
			config = own
		} else {
			changed, writeErr := server.Write(config, s.Paths.Corefile())
			return changed, cmp.Or(writeErr, health.Warning(fmt.Errorf("DNS runs with the default settings, as this node cannot use the cluster's: %w", err)))
		}
	}
	return server.Write(config, s.Paths.Corefile())
}

// followHost follows the host's name servers, and restarts the child, if there is one, when someone
// has flushed kube-proxy's rules. In nftables mode kube-proxy would notice that only after an hour.
func (s services) followHost(g *supervise.Group, process *supervise.Process) {
	hadRules := false
	g.Loop(supervise.Loop{Name: "host-settings", Every: rulesInterval, Run: func(context.Context) error {
		err := s.writeResolvConf(s.settings)
		if s.settings.ServeDNS {
			changed, writeErr := s.writeCorefile()
			if err = cmp.Or(err, writeErr); changed {
				g.Log.Info("the host's name servers or the cluster's DNS settings have changed", "component", component.NodeServices)
			} else if refusal, _ := os.ReadFile(s.Paths.Corefile() + clusterdns.RefusalSuffix); len(refusal) > 0 && err == nil {
				err = health.Warning(fmt.Errorf("DNS runs with earlier or default settings, as it cannot start with the cluster's: %s", refusal))
			}
		}
		if s.usesNFTables() {
			hasRules := s.proxyRulesPresent()
			if !hasRules && (hadRules || process.Healthy()) {
				g.Log.Warn("kube-proxy's nftables rules were removed, and are being put back", "component", component.NodeServices)
				process.Restart()
			}
			hadRules = hasRules
		}
		return err
	}})
}
