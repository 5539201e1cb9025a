package controlplane

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"sigs.k8s.io/yaml"

	"atoll.dev/atoll/internal/controlplane/joinapi"
	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/supervise"
)

// enterCluster gives a host that has no cluster the keys of one.
func (p *Plane) enterCluster(ctx context.Context, g *supervise.Group) error {
	if err := errors.Join(p.pki.Prepare(), p.keepRunningConfig()); err != nil {
		return err
	}
	switch {
	case p.record.established:
		if p.Token != nil {
			g.Log.Info("this controller is in a cluster already, so it needs no token")
		}
		if p.managesEtcd() && (p.stillFounding() || p.migrating()) {
			return p.pki.FoundEtcd(p.spec.Storage.Etcd.CA.ExpiresAfter.Duration)
		}
		return nil
	case p.Token != nil:
		return p.join(ctx, g)
	case p.record.Joining:
		return errors.New("this controller began to join a cluster and did not finish; start it with a controller token again, or run `atoll reset`")
	}
	var etcdLifetime time.Duration
	if p.managesEtcd() {
		etcdLifetime = p.spec.Storage.Etcd.CA.ExpiresAfter.Duration
	}
	p.founded = true
	g.Log.Info("founding a new cluster", "storage", p.record.Shape.Storage)
	return p.pki.Found(p.spec.API.CA.ExpiresAfter.Duration, etcdLifetime)
}

// keepRunningConfig is for backups: the config may have come from standard input, and `status` shows it without its secrets.
func (p *Plane) keepRunningConfig() error {
	data, err := yaml.Marshal(p.Config)
	if err := errors.Join(err, os.MkdirAll(p.Paths.Run, 0o755)); err != nil {
		return err
	}
	return durable.WriteFile(p.Paths.RunningConfig(), data, 0o600)
}

func (p *Plane) join(ctx context.Context, g *supervise.Group) error {
	if p.alone() {
		return errors.New("a controller with --single or SQLite cannot join another; leave out the token, or use the cluster's spec.storage")
	}
	t, err := p.Token()
	if err != nil {
		return err
	}
	var cluster joinapi.KeysResponse
	if err := g.Until(ctx, "join", func(ctx context.Context) (err error) {
		cluster, err = joinapi.Keys(ctx, t)
		return err
	}); err != nil {
		return err
	}
	if err := compareShapes(cluster.Shape, p.shape()); err != nil {
		return fmt.Errorf("%w\ngive all controllers the same settings", err)
	}
	// With the keys but without this mark, a start without the token would found a second cluster.
	p.record.Joining = true
	if err := p.saveRecord(); err != nil {
		return err
	}
	if err := p.pki.Import(cluster.Bundle); err != nil {
		return err
	}
	if p.managesEtcd() {
		var seat joinapi.MemberResponse
		if err := g.Until(ctx, "join", func(ctx context.Context) (err error) {
			seat, err = joinapi.AddMember(ctx, t, p.etcd().MemberName(), p.etcd().PeerURL())
			return err
		}); err != nil {
			return err
		}
		if err := p.pki.ImportEtcd(seat.CA); err != nil {
			return err
		}
		p.record.EtcdInitialCluster = seat.InitialCluster
	}
	p.record.Joining, p.record.Joined = false, true
	return p.saveRecord()
}
