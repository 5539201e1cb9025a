package controlplane

import (
	"context"
	"encoding/json"
	"net"
	"os"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"

	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/controlplane/datastore"
	"atoll.dev/atoll/internal/controlplane/departure"
	"atoll.dev/atoll/internal/controlplane/identity"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/kubewatch"
	"atoll.dev/atoll/internal/supervise"
)

const recordComponent = "controller-record"

// NameIn returns the lasting name of the controller with those paths.
func NameIn(paths layout.Paths) (string, error) {
	var r record
	data, err := os.ReadFile(paths.ClusterFile())
	if err == nil {
		err = json.Unmarshal(data, &r)
	}
	return r.Name, err
}

// register tells the cluster of this controller.
func (p *Plane) register(ctx context.Context) error {
	hostname, err := os.Hostname()
	if err != nil {
		return err
	}
	self := identity.Controller{
		Name: p.Name(), API: APIAddress(p.spec.API), Hosts: p.hosts, Address: p.spec.API.Address, Hostname: hostname, DynamicConfig: p.DynamicConfig,
		Metrics: p.metricsState(),
	}
	self.OwnAPI = net.JoinHostPort(p.spec.API.Address, strconv.Itoa(p.spec.API.Port))
	if !p.spec.Backup.Disabled {
		self.BackupKeepers = p.spec.Backup.Copies.Workers
	}
	if p.admitsControllers() {
		self.Join = net.JoinHostPort(p.spec.API.Address, strconv.Itoa(p.spec.API.K0sAPIPort))
	}
	if p.tunnels() {
		self.Tunnel = p.tunnelAddress()
	}
	if p.members != nil {
		list, err := p.members.Confirmed(ctx)
		if err != nil {
			return err
		}
		local, _ := list.At("")
		self.EtcdMember, self.EtcdPeer = local.ID, p.etcd().PeerURL()
	}
	return identity.Registry{Client: p.client}.SaveController(ctx, self)
}

// removed reports whether this controller's member was taken out of etcd.
func (p *Plane) removed() bool {
	_, removed := datastore.Removed(p.Paths.Etcd())
	return removed
}

// forgetDeparted clears up after controllers that left etcd. Each controller does so, as the one that left may have been the leader.
func (p *Plane) forgetDeparted(g *supervise.Group, cached *kubewatch.Cache[*corev1.ConfigMap]) {
	if p.members == nil || p.alone() {
		return
	}
	cluster := departure.Cluster{Client: p.client, Members: p.members}
	g.Loop(supervise.Loop{Name: "departed-controllers", Needs: []string{component.Etcd, component.APIServer}, Every: 3 * time.Second, Run: func(ctx context.Context) error {
		// The leader's loops report a damaged record.
		records, _ := identity.Decode(cached.List())
		if departed, err := cluster.Departed(ctx, records.Controllers); err != nil || len(departed) == 0 {
			return err
		}
		return cluster.Sweep(ctx)
	}})
}

// compareFlags reports controllers that disagree on where the settings come from.
func (p *Plane) compareFlags(g *supervise.Group, cached *kubewatch.Cache[*corev1.ConfigMap]) {
	if p.alone() {
		return
	}
	changed := supervise.NewTrigger()
	cached.Notify(g, changed)
	g.Loop(supervise.Loop{Name: "controller-flags", Every: time.Minute, Trigger: changed, Run: func(context.Context) error {
		records, _ := identity.Decode(cached.List())
		return checkAgreement(records.Controllers)
	}})
}
