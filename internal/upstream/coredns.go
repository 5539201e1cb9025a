package upstream

import (
	"context"
	"log"
	"os"
	"slices"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	_ "github.com/coredns/coredns/plugin/acl"         // answers the cluster alone
	_ "github.com/coredns/coredns/plugin/bind"        // listens on the node's address
	_ "github.com/coredns/coredns/plugin/cache"       // for outside names
	_ "github.com/coredns/coredns/plugin/errors"      // logs failures
	_ "github.com/coredns/coredns/plugin/forward"     // asks the host's name servers
	_ "github.com/coredns/coredns/plugin/kubernetes"  // cluster names
	_ "github.com/coredns/coredns/plugin/loadbalance" // shuffles answers
	"github.com/miekg/dns"
	"k8s.io/klog/v2"
)

// coreDNS serves until it fails. It closes configured once its plugins are set up.
func coreDNS(corefile string, configured chan<- struct{}) error {
	contents, err := os.ReadFile(corefile)
	if err != nil {
		return err
	}
	log.SetFlags(0)
	// nxdomain comes last in the chain of plugins, where forward would be.
	dnsserver.Directives = append(slices.Clone(dnsserver.Directives), nameError{}.Name())
	caddy.RegisterPlugin(nameError{}.Name(), caddy.Plugin{ServerType: "dns", Action: func(c *caddy.Controller) error {
		dnsserver.GetConfig(c).AddPlugin(func(plugin.Handler) plugin.Handler { return nameError{} })
		return nil
	}})
	caddy.RegisterParsingCallback("dns", nameError{}.Name(), func(caddy.Context) error {
		// The kubernetes plugin has taken klog over, which kube-proxy needs as it was.
		klog.ClearLogger()
		close(configured)
		return nil
	})
	instance, err := caddy.Start(caddy.CaddyfileInput{Contents: contents, Filepath: corefile, ServerTypeName: "dns"})
	if err != nil {
		return err
	}
	instance.Wait()
	return nil
}

// nameError answers that there is no such name.
type nameError struct{}

func (nameError) Name() string { return "nxdomain" }

func (nameError) ServeDNS(_ context.Context, w dns.ResponseWriter, question *dns.Msg) (int, error) {
	answer := new(dns.Msg).SetRcode(question, dns.RcodeNameError)
	answer.Authoritative, answer.RecursionAvailable = true, true
	return dns.RcodeNameError, w.WriteMsg(answer)
}
