package controlplane

import (
	"context"
	"crypto/tls"
	"maps"
	"slices"
	"strconv"
	"strings"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/cmdline"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/host/account"
	"atoll.dev/atoll/internal/host/ports"
	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/supervise"
)

// controller is the controller manager or the scheduler.
type controller struct {
	name string
	user account.Account
	args []string
}

func (p *Plane) controllers() []controller {
	ca := p.pki.CA()
	manager := p.commonFlags(component.ControllerManager, "ccm", 10257)
	maps.Copy(manager, cmdline.Flags{
		"cluster-name":                     "k0s",
		"controllers":                      "*,tokencleaner",
		"use-service-account-credentials":  "true",
		"root-ca-file":                     ca.Cert,
		"service-account-private-key-file": p.pki.ServiceAccountKey(),
		"cluster-signing-cert-file":        p.pki.File(pki.SignerFile),
		"cluster-signing-key-file":         ca.Key,
		"cluster-signing-duration":         p.spec.API.CA.CertificatesExpireAfter.Duration.String(),
		"allocate-node-cidrs":              "true",
		"cluster-cidr":                     cmdline.List(p.spec.Network.PodPrefixes()),
		"service-cluster-ip-range":         cmdline.List(p.spec.Network.ServicePrefixes()),
	})
	p.addNodeMasks(manager)
	scheduler := p.commonFlags(component.Scheduler, "scheduler", 10259)

	managerArgs, schedulerArgs := p.spec.ControllerManager.Args, p.spec.Scheduler.Args
	return slices.DeleteFunc([]controller{
		{component.ControllerManager, p.users.apiServer, manager.Args(managerArgs.ExtraArgs, slices.Concat(managerArgs.RawArgs, p.ControllerManagerArgs)...)},
		{component.Scheduler, p.users.scheduler, scheduler.Args(schedulerArgs.ExtraArgs, schedulerArgs.RawArgs...)},
	}, func(c controller) bool { return p.Disabled.Has(c.name) })
}

// addNodeMasks gives way to the flag that names no family, as the controller manager refuses both kinds together.
func (p *Plane) addNodeMasks(flags cmdline.Flags) {
	_, inConfig := userValue(p.spec.ControllerManager.Args, "node-cidr-mask-size")
	if _, inFlags := cmdline.Value(p.ControllerManagerArgs, "node-cidr-mask-size"); inConfig || inFlags {
		return
	}
	for _, pods := range p.spec.Network.PodPrefixes() {
		flags["node-cidr-mask-size-"+strings.ToLower(string(v1beta1.FamilyOf(pods.Addr())))] = strconv.Itoa(p.spec.NodeMaskSize(pods))
	}
}

func (p *Plane) commonFlags(name, credential string, port int) cmdline.Flags {
	kubeconfig, pair := p.pki.File(credential+".conf"), p.pki.Pair(credential)
	flags := cmdline.Flags{
		"v":          p.LogLevels.For(name),
		"kubeconfig": kubeconfig, "authentication-kubeconfig": kubeconfig, "authorization-kubeconfig": kubeconfig,
		"client-ca-file": p.pki.CA().Cert, "authentication-skip-lookup": "true",
		"bind-address": "127.0.0.1", "secure-port": strconv.Itoa(port),
		"tls-cert-file": pair.Cert, "tls-private-key-file": pair.Key,
		"leader-elect": strconv.FormatBool(!p.alone()),
		"profiling":    "false",
		// At upstream's rate, the controller manager's own accounts and tokens take five seconds. The API server has fair queues.
		"kube-api-qps": "200", "kube-api-burst": "400",
	}
	flags.SetFeatureGates(p.spec.FeatureGates.For(name))
	return flags
}

// port is where the process serves its health. It is 0 when the user has switched that off.
func (c controller) port() ports.Need {
	host, _ := cmdline.Value(c.args, "bind-address")
	text, _ := cmdline.Value(c.args, "secure-port")
	port, _ := strconv.Atoi(text)
	return ports.Need{Host: host, Port: port, For: c.name, Setting: "secure-port in its extraArgs"}
}

func (p *Plane) controller(name string) (c controller, enabled bool) {
	for _, c := range p.controllers() {
		if c.name == name {
			return c, true
		}
	}
	return controller{}, false
}

func (p *Plane) startController(g *supervise.Group, c controller, before func(context.Context)) *supervise.Process {
	program := supervise.Program{
		Name: c.name, Args: c.args, RemoteArgs: p.DynamicConfig, Env: supervise.NoProxy(c.name), User: c.user, Needs: []string{component.APIServer},
		Before: before,
	}
	if need := c.port(); need.Port != 0 {
		// The probe sends no secret, and the user may have brought another certificate.
		insecure := &tls.Config{InsecureSkipVerify: true} //nolint:gosec // See above.
		program.Probe = supervise.KeptProbe("https://"+need.Address()+"/healthz", insecure)
	}
	return g.Start(program)
}
