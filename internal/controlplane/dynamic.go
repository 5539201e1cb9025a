package controlplane

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/cmdline"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/controlplane/dynamicconfig"
	"atoll.dev/atoll/internal/controlplane/identity"
	"atoll.dev/atoll/internal/supervise"
)

// with returns this control plane as it would be with settings from the ClusterConfig object.
func (p *Plane) with(spec v1beta1.ClusterSpec) *Plane {
	next := *p
	next.spec, next.fromObject = spec, true
	return &next
}

// memory lies among the keys, as arguments may hold secrets and a restored controller needs it.
func (p *Plane) memory() dynamicconfig.Memory {
	return dynamicconfig.Memory(p.pki.File("dynamic-config.json"))
}

func (p *Plane) recallSettings(ctx context.Context) v1beta1.ClusterSpec {
	return p.memory().Recall(p.Config.Spec, func(spec v1beta1.ClusterSpec) error { return p.vet(ctx, spec) })
}

func (p *Plane) followObject(ctx context.Context, g *supervise.Group, running *parts) error {
	follower := &dynamicconfig.Follower{
		Log: g.Log.With("component", dynamicconfig.Component), Controller: p.Name(), File: p.Config.Spec, Current: p.spec,
		Memory: p.memory(), Runner: running, Client: p.client, Objects: p.objects,
	}
	return follower.Start(ctx, g)
}

// vet has the programs parse the flags and gates that spec gives them, and print their version in place of starting.
func (p *Plane) vet(ctx context.Context, spec v1beta1.ClusterSpec) error {
	var problems []error
	check := func(field, program string, args []string) {
		if err := supervise.RunOnce(ctx, program, append([]string{"--version"}, args...)); err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", field, err))
		}
	}
	// All of Kubernetes shares one list of gates, but the kubelet and kube-proxy would check theirs only on each node.
	var checked []map[string]bool
	for _, name := range []string{component.APIServer, component.ControllerManager, component.Scheduler, component.Kubelet, component.KubeProxy} {
		gates := spec.FeatureGates.For(name)
		if len(gates) > 0 && !slices.ContainsFunc(checked, func(other map[string]bool) bool { return maps.Equal(gates, other) }) {
			flags := cmdline.Flags{}
			flags.SetFeatureGates(gates)
			check("spec.featureGates", component.APIServer, flags.Args(nil))
			checked = append(checked, gates)
		}
	}
	if len(problems) > 0 {
		return errors.Join(problems...)
	}
	for _, c := range p.with(spec).controllers() {
		field, own := "spec.controllerManager", spec.ControllerManager
		if c.name == component.Scheduler {
			field, own = "spec.scheduler", spec.Scheduler
		}
		if len(own.ExtraArgs)+len(own.RawArgs) > 0 {
			check(field, c.name, c.args)
		}
	}
	return errors.Join(problems...)
}

// checkAgreement fails if only some controllers follow the object: then the settings of nodes depend on which one leads.
func checkAgreement(controllers []identity.Controller) error {
	names := map[bool][]string{}
	for _, c := range controllers {
		names[c.DynamicConfig] = append(names[c.DynamicConfig], c.Name)
	}
	if len(names) < 2 {
		return nil
	}
	list := func(dynamic bool) string { return strings.Join(slices.Sorted(slices.Values(names[dynamic])), ", ") }
	return fmt.Errorf("--enable-dynamic-config is given to %s but not to %s, so the nodes' settings depend on which controller leads; give it to all or to none",
		list(true), list(false))
}
