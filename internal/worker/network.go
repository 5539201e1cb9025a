package worker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/host/firewall"
	"atoll.dev/atoll/internal/kubewatch"
	"atoll.dev/atoll/internal/profile"
	"atoll.dev/atoll/internal/supervise"
	"atoll.dev/atoll/internal/worker/podnet"
)

const (
	networkComponent = "pod-network"
	// How soon rules and routes come back after someone has removed them.
	rulesInterval = 5 * time.Second
)

func (w *Worker) startNetwork(g *supervise.Group, s profile.Settings) {
	host := hostNetwork{Worker: w, settings: s, rules: podnet.Rules{DNS: w.dnsAddress()}}
	if s.PodNetwork != nil {
		host.rules.Masquerade = s.PodCIDRs()
	} else if s.ServeDNS {
		host.rules.GuardDNSFor = s.PodCIDR
	}
	g.Loop(supervise.Loop{Name: "host-network", Every: rulesInterval, Run: host.sync})
	if s.PodNetwork == nil {
		return
	}
	changed := supervise.NewTrigger()
	w.nodes.Notify(g, changed)
	pods := podNetwork{Worker: w, settings: s, log: g.Log}
	g.Loop(supervise.Loop{
		Name: networkComponent, Needs: []string{apiComponent, component.Kubelet, "host-network"},
		Every: 2 * rulesInterval, Trigger: changed, Run: pods.sync,
	})
	g.Loop(supervise.Loop{Name: "firewall", Every: 15 * time.Second, Run: func(context.Context) error {
		local, _ := w.localAddress() // without it, the default route decides
		var problems []error
		for _, pods := range s.PodCIDRs() {
			blockers, err := firewall.Inspect(firewall.Query{PodPrefix: pods, Uplink: local.Interface})
			problems = append(problems, err)
			for _, b := range blockers {
				problems = append(problems, fmt.Errorf("%s. To fix it: %s", b.Rule, b.Fix))
			}
		}
		return errors.Join(problems...)
	}})
}

// hostNetwork keeps up what needs no word from the API.
type hostNetwork struct {
	*Worker
	settings profile.Settings
	rules    podnet.Rules
	// complete is false until the rules have been written, and again once they are found missing.
	complete bool
	// uplink is the interface that last had the node's address.
	uplink string
}

func (h *hostNetwork) sync(ctx context.Context) error {
	locals, err := h.localAddresses(h.settings)
	if err == nil {
		h.uplink = locals[0].Interface
	}
	// Also without the address, which a link that was made anew gets only from a router.
	if h.uplink != "" && (h.Address.Is6() || h.settings.SecondPodCIDR.IsValid()) {
		err = errors.Join(err, podnet.KeepRouters(h.uplink))
	}
	if err != nil {
		return err
	}
	var problems []error
	for _, services := range h.settings.ServiceCIDRs() {
		problems = append(problems, podnet.EnableForwarding(services, h.settings.PodNetwork != nil), podnet.RouteServices(locals, services))
	}
	return errors.Join(append(problems, h.syncRules(ctx))...)
}

func (h *hostNetwork) syncRules(ctx context.Context) error {
	if h.complete && h.rules.Present() {
		return nil
	}
	err := h.rules.Apply()
	if h.settings.PodNetwork == nil {
		err = errors.Join(err, podnet.RemoveCNI())
	} else if err == nil {
		err = podnet.RestoreHostPorts(ctx, h.programs.CNIPlugins(), h.searchPath)
	}
	h.complete = err == nil
	return err
}

// podNetwork follows the cluster's Nodes.
type podNetwork struct {
	*Worker
	settings profile.Settings
	log      *slog.Logger
	// written is not written again, as other network tools may add themselves to the file.
	written podnet.CNI
}

func (n *podNetwork) sync(ctx context.Context) error {
	// An empty list must never be taken for a cluster without other nodes.
	if !n.nodes.Synced() {
		return health.ErrStarting
	}
	self, registered := n.nodes.Get(n.Identity.Name)
	if !registered {
		return fmt.Errorf("is waiting for the Node %s to register; if that was deleted, restart this daemon", n.Identity.Name)
	}
	locals, err := n.localAddresses(n.settings)
	if err != nil {
		return err
	}
	var segments, pods []netip.Prefix
	for _, local := range locals {
		segments = append(segments, local.Prefix)
	}
	announceErr := n.announce(ctx, self, segments)
	nodes, cluster := n.nodes.List(), n.settings.PodCIDRs()
	for _, within := range cluster {
		share, ok := kubewatch.PodRanges(nodes, within)[self.Name]
		if !ok {
			return fmt.Errorf("is waiting for the controller manager to give this node a share of %s, which may be used up", within)
		}
		pods = append(pods, share)
	}
	cni := podnet.CNI{
		Pods: pods[0], MTU: cmp.Or(n.settings.PodNetwork.MTU, podnet.PodMTU(locals[0].MTU, n.Address)),
		Hairpin: n.settings.PodNetwork.Hairpin, Leases: n.Paths.PodAddresses(),
		NoPolicyPlugin: n.lacksPolicyPlugin(ctx, n.written.NoPolicyPlugin),
	}
	if len(pods) > 1 {
		cni.SecondPods = pods[1]
	}
	// One peer that cannot be routed to must not keep this node from running pods.
	connectErr := podnet.Connect(locals, cluster, pods, cni.MTU, podnet.Peers(self.Name, segments, nodes, cluster))
	if cni != n.written || !podnet.CNIPresent() {
		if err := cni.Write(); err != nil {
			return err
		}
		n.written = cni
	}
	return errors.Join(announceErr, connectErr, n.stopStranded(ctx, n.log, cni), podnet.CheckPrecedence())
}

// announce tells the other nodes this one's addresses and segments.
func (n *podNetwork) announce(ctx context.Context, self *corev1.Node, segments []netip.Prefix) error {
	changes := map[string]*string{}
	for i, annotation := range []string{podnet.SegmentAnnotation, podnet.SecondSegmentAnnotation} {
		if have, annotated := self.Annotations[annotation]; i >= len(segments) && annotated {
			changes[annotation] = nil
		} else if i < len(segments) && have != segments[i].String() {
			changes[annotation] = new(segments[i].String())
		}
	}
	if len(changes) == 0 {
		return nil
	}
	annotations, err := json.Marshal(changes)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":%s}}`, annotations)
	_, err = n.client.CoreV1().Nodes().Patch(ctx, self.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}
