package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/host/address"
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
		host.rules.Masquerade = s.PodCIDR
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
		blockers, err := firewall.Inspect(firewall.Query{PodPrefix: s.PodCIDR, Uplink: local.Interface})
		problems := []error{err}
		for _, b := range blockers {
			problems = append(problems, fmt.Errorf("%s. To fix it: %s", b.Rule, b.Fix))
		}
		return errors.Join(problems...)
	}})
}

func (w *Worker) localAddress() (address.Local, error) {
	network, err := address.Observe()
	if err != nil {
		return address.Local{}, err
	}
	local, ok := network.Find(w.Address)
	if !ok {
		return local, fmt.Errorf("the node's address %s is no longer on this host; bring it back, or restart the daemon to move to a new one", w.Address)
	}
	return local, nil
}

// hostNetwork keeps up what needs no word from the API.
type hostNetwork struct {
	*Worker
	settings profile.Settings
	rules    podnet.Rules
	// complete is false until the rules have been written, and again once they are found missing.
	complete bool
}

func (h *hostNetwork) sync(ctx context.Context) error {
	local, err := h.localAddress()
	if err != nil {
		return err
	}
	return errors.Join(
		podnet.EnableForwarding(h.settings.PodNetwork != nil),
		podnet.RouteServices(local, h.settings.ServiceCIDR),
		h.syncRules(ctx))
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
	local, err := n.localAddress()
	if err != nil {
		return err
	}
	announceErr := n.announce(ctx, self, local)
	nodes, cluster := n.nodes.List(), n.settings.PodCIDR
	pods, ok := kubewatch.PodRanges(nodes, cluster)[self.Name]
	if !ok {
		return fmt.Errorf("is waiting for the controller manager to give this node a share of %s, which may be used up", cluster)
	}
	cni := podnet.CNI{
		Pods: pods, MTU: cmp.Or(n.settings.PodNetwork.MTU, podnet.PodMTU(local.MTU)),
		Hairpin: n.settings.PodNetwork.Hairpin, Leases: n.Paths.PodAddresses(),
	}
	// One peer that cannot be routed to must not keep this node from running pods.
	connectErr := podnet.Connect(local, cluster, pods, cni.MTU, podnet.Peers(self.Name, local.Prefix, nodes, cluster))
	if cni != n.written || !podnet.CNIPresent() {
		if err := cni.Write(); err != nil {
			return err
		}
		n.written = cni
	}
	return errors.Join(announceErr, connectErr, n.stopStranded(ctx, n.log, cni), podnet.CheckPrecedence())
}

// announce tells the other nodes this one's address and segment.
func (n *podNetwork) announce(ctx context.Context, self *corev1.Node, local address.Local) error {
	if self.Annotations[podnet.SegmentAnnotation] == local.Prefix.String() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, podnet.SegmentAnnotation, local.Prefix)
	_, err := n.client.CoreV1().Nodes().Patch(ctx, self.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}
