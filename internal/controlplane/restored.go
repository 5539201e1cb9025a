package controlplane

import (
	"context"
	"encoding/json"
	"net/netip"
	"os"
	"time"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/autopilot"
	"atoll.dev/atoll/internal/backup"
	"atoll.dev/atoll/internal/backup/adopt"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/controlplane/joinapi"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/localvolume"
	"atoll.dev/atoll/internal/supervise"
)

const restoreComponent = "restore"

// Restoration is what a restore leaves for the controller to do, which takes the API.
type Restoration struct {
	// Archive is the backup's digest.
	Archive string `json:"archive"`
	// RetireK0s and ReplaceControllers are cleared as they are done.
	RetireK0s          bool `json:"retireK0s,omitempty"`
	ReplaceControllers bool `json:"replaceControllers,omitempty"`
	EncryptSecrets     bool `json:"encryptSecrets,omitempty"`
	SpareVolumes       bool `json:"spareVolumes,omitempty"`
	StopUpdate         bool `json:"stopUpdate,omitempty"`
}

// RecordRestore makes a data directory that of a controller of the backup's cluster. The controller takes its name at its first start.
func RecordRestore(paths layout.Paths, s backup.Summary) error {
	pods, _ := netip.ParsePrefix(s.Network.PodCIDR)
	services, _ := netip.ParsePrefix(s.Network.ServiceCIDR)
	shape := joinapi.Shape{Storage: s.StorageKind(), PodCIDR: pods.Masked().String(), ServiceCIDR: services.Masked().String(), DualStack: s.Network.DualStack}
	fromK0s := s.Format == 0
	return record{ClusterID: s.ClusterID, Shape: shape, Restored: &Restoration{
		Archive: s.Digest, RetireK0s: fromK0s, EncryptSecrets: fromK0s, SpareVolumes: s.HasDatastore, StopUpdate: s.HasDatastore && !fromK0s,
		// A database server may still be in use by the other controllers.
		ReplaceControllers: s.HasDatastore || fromK0s,
	}}.save(paths)
}

func readRecord(paths layout.Paths) (r record) {
	data, _ := os.ReadFile(paths.ClusterFile())
	if json.Unmarshal(data, &r) != nil {
		return record{}
	}
	return r
}

// JustRestored reports whether the data directory was restored from this backup, and no controller has started on it.
func JustRestored(paths layout.Paths, s backup.Summary) bool {
	r := readRecord(paths)
	return r.Name == "" && r.Restored != nil && r.Restored.Archive == s.Digest
}

// ReadyForBackup returns the ID of the cluster, once this controller has started far enough for a backup to be whole.
func ReadyForBackup(paths layout.Paths) (clusterID string, ok bool) {
	r := readRecord(paths)
	return r.ClusterID, r.ClusterID != "" && (r.Restored == nil || !r.Restored.RetireK0s)
}

func (p *Plane) placeRestoredData() error {
	switch {
	case p.record.Restored == nil:
		return nil
	case p.managesEtcd():
		return p.etcd().PlaceRestored()
	case p.spec.Storage.Type != v1beta1.StorageKine:
		return nil
	}
	return p.kine().PlaceRestored()
}

func (p *Plane) builtIn() adopt.BuiltIn {
	return adopt.BuiltIn{
		PodNetwork: p.spec.Network.Provider == v1beta1.ProviderKubeRouter && !p.Disabled.Has(component.NetworkProvider),
		Proxy:      !p.spec.Network.KubeProxy.Disabled && !p.Disabled.Has(component.KubeProxy),
		DNS:        !p.Disabled.Has(component.CoreDNS), Tunnel: !p.Disabled.Has(component.Konnectivity), Metrics: !p.Disabled.Has(component.MetricsServer),
	}
}

// finishRestore runs before the controller manager, the scheduler and this host's kubelet, so that none of them acts on what it removes.
func (p *Plane) finishRestore(ctx context.Context, g *supervise.Group) error {
	todo := p.record.Restored
	if todo == nil {
		return nil
	}
	cluster, err := adopt.Connect(p.credential("admin").REST(), g.Log.With("component", restoreComponent))
	if err != nil {
		return err
	}
	for _, step := range []struct {
		due *bool
		run func(context.Context) error
	}{
		{&todo.RetireK0s, func(ctx context.Context) error { return cluster.RetireK0s(ctx, p.builtIn()) }},
		{&todo.ReplaceControllers, func(ctx context.Context) error { return cluster.ReplaceControllers(ctx, p.Name()) }},
		{&todo.SpareVolumes, func(ctx context.Context) error { return localvolume.SpareAfterRestore(ctx, p.client) }},
		{&todo.StopUpdate, func(ctx context.Context) error { return autopilot.StopAfterRestore(ctx, p.api()) }},
	} {
		if !*step.due {
			continue
		}
		if err := g.Until(ctx, restoreComponent, step.run); err != nil {
			return err
		}
		*step.due = false
		if err := p.saveRecord(); err != nil {
			return err
		}
	}
	finished := p.record
	finished.Restored = nil
	if !todo.EncryptSecrets {
		p.record = finished
		return p.saveRecord()
	}
	// Not waited for: an admission webhook for Secrets answers only once pods run.
	g.Health.Expect(restoreComponent)
	g.Go(func(ctx context.Context) {
		_ = g.Until(ctx, restoreComponent, func(ctx context.Context) error {
			if err := cluster.RewriteSecrets(ctx); err != nil {
				// Each try reads every Secret.
				select {
				case <-ctx.Done():
				case <-time.After(5 * time.Second):
				}
				return err
			}
			return finished.save(p.Paths)
		})
	})
	return nil
}
