package nodeservices

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	_ "github.com/coredns/coredns/plugin/acl"         // answers the cluster alone
	_ "github.com/coredns/coredns/plugin/any"         // for the coredns ConfigMap
	_ "github.com/coredns/coredns/plugin/bind"        // listens on the node's address
	_ "github.com/coredns/coredns/plugin/bufsize"     // for the coredns ConfigMap
	_ "github.com/coredns/coredns/plugin/cache"       // for outside names
	_ "github.com/coredns/coredns/plugin/errors"      // logs failures
	_ "github.com/coredns/coredns/plugin/file"        // for the coredns ConfigMap
	_ "github.com/coredns/coredns/plugin/forward"     // asks the host's name servers
	_ "github.com/coredns/coredns/plugin/header"      // for the coredns ConfigMap
	_ "github.com/coredns/coredns/plugin/hosts"       // for the coredns ConfigMap
	_ "github.com/coredns/coredns/plugin/kubernetes"  // cluster names
	_ "github.com/coredns/coredns/plugin/loadbalance" // shuffles answers
	_ "github.com/coredns/coredns/plugin/log"         // for the coredns ConfigMap
	_ "github.com/coredns/coredns/plugin/minimal"     // for the coredns ConfigMap
	_ "github.com/coredns/coredns/plugin/rewrite"     // for the coredns ConfigMap
	_ "github.com/coredns/coredns/plugin/template"    // for the coredns ConfigMap
	"github.com/miekg/dns"
	"k8s.io/klog/v2"

	"atoll.dev/atoll/internal/clusterdns"
)

// How soon a changed Corefile is loaded.
const corefileInterval = 2 * time.Second

func readCorefile(path string) (caddy.CaddyfileInput, error) {
	contents, err := os.ReadFile(path)
	return caddy.CaddyfileInput{Contents: contents, Filepath: path, ServerTypeName: "dns"}, err
}

func registerNameError() {
	log.SetFlags(0)
	// It comes last in the chain of plugins, where forward would be.
	dnsserver.Directives = append(slices.Clone(dnsserver.Directives), nameError{}.Name())
	caddy.RegisterPlugin(nameError{}.Name(), caddy.Plugin{ServerType: "dns", Action: func(c *caddy.Controller) error {
		dnsserver.GetConfig(c).AddPlugin(func(plugin.Handler) plugin.Handler { return nameError{} })
		return nil
	}})
}

// checkCorefile starts the servers, as some faults show no sooner. The process is about to end.
func checkCorefile(path string) error {
	registerNameError()
	corefile, err := readCorefile(path)
	if err != nil {
		return err
	}
	if _, err := startServers(nil, corefile); err != nil {
		return errors.New(clusterdns.Refusal + err.Error())
	}
	return nil
}

// startServers lets the old ones, if any, answer until the new ones do. After an error they go on.
func startServers(old *caddy.Instance, corefile caddy.Input) (instance *caddy.Instance, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("a plugin has failed: %v", cause)
		}
	}()
	if old == nil {
		return caddy.Start(corefile)
	}
	if instance, err = old.Restart(corefile); instance == nil && err == nil {
		return nil, errors.New("a plugin has failed")
	}
	return instance, err
}

// tellDaemon leaves the reason for a refusal where `status` finds it.
func tellDaemon(path string, refusal error) {
	if refusal == nil {
		_ = os.Remove(path + clusterdns.RefusalSuffix)
		return
	}
	log.Print("[ERROR] the DNS settings are not used: ", refusal)
	_ = os.WriteFile(path+clusterdns.RefusalSuffix, []byte(refusal.Error()), 0o644)
}

// coreDNS serves for ever, and loads the Corefile anew when it changes. It closes configured once its plugins are set up.
func coreDNS(path string, configured chan<- struct{}) error {
	registerNameError()
	announce := sync.OnceFunc(func() { close(configured) })
	caddy.RegisterParsingCallback("dns", nameError{}.Name(), func(caddy.Context) error {
		// The kubernetes plugin has taken klog over, which kube-proxy needs as it was.
		klog.ClearLogger()
		announce()
		return nil
	})
	corefile, err := readCorefile(path)
	if err != nil {
		return err
	}
	instance, err := startServers(nil, corefile)
	tellDaemon(path, err)
	if fallback, unreadable := readCorefile(path + clusterdns.FallbackSuffix); err != nil && unreadable == nil {
		instance, err = startServers(nil, fallback)
	}
	for err == nil {
		time.Sleep(corefileInterval)
		if next, err := readCorefile(path); err == nil && !bytes.Equal(next.Contents, corefile.Contents) {
			corefile = next
			restarted, err := startServers(instance, corefile)
			if tellDaemon(path, err); err == nil {
				instance = restarted
			}
		}
	}
	return err
}

// nameError answers that there is no such name.
type nameError struct{}

func (nameError) Name() string { return "nxdomain" }

func (nameError) ServeDNS(_ context.Context, w dns.ResponseWriter, question *dns.Msg) (int, error) {
	answer := new(dns.Msg).SetRcode(question, dns.RcodeNameError)
	answer.Authoritative, answer.RecursionAvailable = true, true
	return dns.RcodeNameError, w.WriteMsg(answer)
}
