package controlplane

import (
	"context"
	"fmt"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/controlplane/datastore"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/supervise"
)

func (p *Plane) startDatastore(ctx context.Context, g *supervise.Group) error {
	switch {
	case p.managesEtcd():
		return p.startEtcd(ctx, g)
	case p.spec.Storage.Type == v1beta1.StorageKine:
		process, err := p.kine().Start(g)
		if err != nil {
			return err
		}
		return process.Ready(ctx)
	}
	return nil
}

func (p *Plane) startEtcd(ctx context.Context, g *supervise.Group) error {
	for _, step := range []func(context.Context, *supervise.Group) error{p.migrate, p.resync, p.recoverAlone} {
		if err := step(ctx, g); err != nil {
			return err
		}
	}
	etcd, damage := p.etcd(), &datastore.Damage{}
	process, members, err := etcd.Start(g)
	if err != nil {
		return err
	}
	p.members = members
	etcd.WatchFate(g, process, damage)
	p.watchForDamage(g, process, damage)
	starting, started := context.WithCancel(ctx)
	defer started()
	g.Go(func(context.Context) { p.announceMove(starting, g) })
	if err := p.awaitEtcd(ctx, process); err != nil {
		return err
	}
	members.Tend(g)
	members.Audit(g, damage)
	etcd.Upkeep(g, members)
	return nil
}

// awaitEtcd lets the API server ready itself during an election that needs no other member.
// For anything less certain it is held back, as it gives up on a datastore after 20 seconds.
func (p *Plane) awaitEtcd(ctx context.Context, member *supervise.Process) error {
	sole := false
	if p.startsEmpty() {
		sole = awaitQuickly(ctx, func(ctx context.Context) bool { return datastore.Listens(ctx) == nil })
	} else if !p.HasPeers() {
		awaitQuickly(ctx, func(ctx context.Context) bool {
			sole = p.members.Sole(ctx)
			return sole || member.Healthy()
		})
	}
	if sole {
		return nil
	}
	return member.Ready(ctx)
}

// migrating reports whether this start is to move the objects from SQLite to etcd, or to finish that.
func (p *Plane) migrating() bool {
	_, ordered := datastore.Migration(p.Paths.DB())
	return ordered && p.managesEtcd() && p.record.Shape.Storage == v1beta1.KindSQLite
}

func (p *Plane) migrate(ctx context.Context, g *supervise.Group) error {
	file, ordered := datastore.Migration(p.Paths.DB())
	if !ordered {
		return nil
	}
	if p.migrating() {
		if err := p.etcd().Import(ctx, g, file); err != nil {
			return err
		}
		p.record.Shape.Storage = v1beta1.KindEtcd
		if err := p.saveRecord(); err != nil {
			return err
		}
	}
	return datastore.EndMigration(p.Paths.DB())
}

// OrderMigration lets the next start move a controller's objects from SQLite to etcd. kine is the storage that it has run with.
func OrderMigration(paths layout.Paths, kine v1beta1.Kine) (ordered bool, err error) {
	switch r := readRecord(paths); {
	case r.Shape.Storage == v1beta1.KindEtcd:
		return false, nil
	case r.Shape.Storage == "" || r.ClusterID == "" || r.Restored != nil:
		return false, fmt.Errorf("%s holds no cluster that has started; run the command on its controller, or give --data-dir", paths.Data)
	case r.Shape.Storage != v1beta1.KindSQLite:
		return false, fmt.Errorf("the cluster's datastore is %s, which more controllers can share as it is; only SQLite moves to etcd", r.Shape.Storage)
	}
	if _, ordered := datastore.Migration(paths.DB()); ordered && kine.DataSource == "" {
		return true, nil
	}
	source := datastore.Kine{Config: kine, Dir: paths.DB()}
	if !source.HasData() {
		return false, fmt.Errorf("there is no database at %s; run the command while the controller runs with SQLite", source.SQLiteFile())
	}
	return true, source.OrderMigration()
}
