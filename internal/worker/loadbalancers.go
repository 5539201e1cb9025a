package worker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/controlplane/virtualip"
	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/host/address"
	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/loadbalancer"
	"atoll.dev/atoll/internal/profile"
	"atoll.dev/atoll/internal/supervise"
)

const loadBalancerComponent = "load-balancers"

// loadBalancers has the node stand for the addresses that it could serve.
type loadBalancers struct {
	*Worker
	pool      v1beta1.Pool
	candidacy loadbalancer.Candidacy
	announcer *virtualip.Announcer
	// memory serves a daemon that restarts while the API is down. Like kube-proxy's rules and the pods, it ends with a reboot.
	memory string
	// forwards reports whether the node can pass a Service's traffic on, as far as that can be told.
	forwards func() bool
}

func (w *Worker) announceLoadBalancers(_ context.Context, g *supervise.Group, s profile.Settings) error {
	memory := filepath.Join(w.Paths.Run, "load-balancers.json")
	if !s.LoadBalancer.Enabled {
		return durable.Remove(memory)
	}
	changed, moved := supervise.NewTrigger(), supervise.NewTrigger()
	w.nodes.Notify(g, changed)
	w.nodes.Notify(g, moved)
	l := loadBalancers{
		Worker: w, pool: s.LoadBalancer.Pool(), memory: memory, candidacy: loadbalancer.Watch(g, w.watcher, w.Identity.Name, changed),
		announcer: &virtualip.Announcer{ClusterID: w.published.Load().ClusterID, Log: g.Log.With("component", loadBalancerComponent)},
	}
	proxy, err := w.newServices(s)
	if err != nil {
		return err
	}
	l.forwards = func() bool { return !proxy.usesNFTables() || proxy.proxyRulesPresent() }
	g.OnStop(l.announcer.Stop)
	g.Loop(supervise.Loop{Name: loadBalancerComponent, Needs: []string{apiComponent, component.NodeServices}, Every: rulesInterval, Trigger: changed, Run: l.stand})
	// A loop of its own, so that announcing never waits for the API.
	g.Loop(supervise.Loop{Name: "load-balancer-segments", Needs: []string{apiComponent, component.Kubelet}, Every: 15 * time.Second, Trigger: moved, Run: l.tellSegments})
	return nil
}

func (l loadBalancers) stand(context.Context) error {
	network, err := address.Observe()
	if err != nil {
		return err
	}
	addresses, memoryErr := l.addresses()
	if len(addresses) > 0 && !l.forwards() {
		l.announcer.Stop()
		return errors.New("announces no address until kube-proxy has written its rules")
	}
	placed, placeErr := loadbalancer.Place(addresses, network, l.pool)
	if err := errors.Join(placeErr, l.announcer.Set(placed)); err != nil {
		// A warning, as the node itself works.
		return health.Warning(err)
	}
	return memoryErr
}

// addresses returns the remembered ones, with health.ErrStarting, until the API has answered.
func (l loadBalancers) addresses() (addresses []netip.Addr, err error) {
	if !l.candidacy.Synced() || !l.nodes.Synced() {
		if data, err := os.ReadFile(l.memory); err != nil || json.Unmarshal(data, &addresses) != nil {
			addresses = nil
		}
		return addresses, health.ErrStarting
	}
	self, _ := l.nodes.Get(l.Identity.Name)
	addresses = l.candidacy.Addresses(self)
	data, err := json.Marshal(addresses)
	return addresses, errors.Join(err, writeConfig(l.memory, data))
}

func (l loadBalancers) tellSegments(ctx context.Context) error {
	network, err := address.Observe()
	self, registered := l.nodes.Get(l.Identity.Name)
	if err != nil || !registered {
		return err
	}
	segments := loadbalancer.Segments(network, l.pool)
	if self.Annotations[loadbalancer.SegmentsAnnotation] == segments {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, loadbalancer.SegmentsAnnotation, segments)
	_, err = l.client.CoreV1().Nodes().Patch(ctx, self.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}
