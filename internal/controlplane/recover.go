package controlplane

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/controlplane/datastore"
	"atoll.dev/atoll/internal/controlplane/keys"
	"atoll.dev/atoll/internal/controlplane/membership"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/supervise"
)

// PlanRecovery returns the members that a recovery from this controller would remove, or else why there must be none.
func PlanRecovery(ctx context.Context, paths layout.Paths) ([]membership.Member, error) {
	_, removed := datastore.Removed(paths.Etcd())
	resync, _ := datastore.Etcd{Dir: paths.Etcd()}.Resyncing()
	switch r := readRecord(paths); {
	case r.Shape.Storage != v1beta1.KindEtcd:
		return nil, fmt.Errorf("%s holds no controller with an etcd of its own; run the command on the controller that has survived", paths.Data)
	case removed:
		return nil, datastore.ErrRemoved
	case resync.SetAside || r.ClusterID == "":
		return nil, errors.New("this controller has no whole copy of the objects; recover from another, or restore a backup")
	}
	var list membership.List
	var remembered bool
	err := datastore.WithMembers(keys.Dir(paths.PKI()), func(members *datastore.Members) (err error) {
		// After a restart without a quorum, etcd answers no client.
		if list, err = members.Survey(ctx); err != nil {
			list, remembered = readKnown(paths).members(), true
			members.Probe(ctx, list.Members)
		}
		return nil
	})
	// A second controller that died just as it got its vote is in no record.
	if err != nil || remembered && len(list.Members) == 1 {
		return nil, err
	}
	return list.CheckRecovery()
}

func (k knownControllers) members() (list membership.List) {
	for _, c := range k.withSeats() {
		// An earlier version records no peer URL.
		peer := cmp.Or(c.EtcdPeer, datastore.Etcd{Config: v1beta1.Etcd{PeerAddress: c.Address}}.PeerURL())
		list.Members = append(list.Members, membership.Member{ID: c.EtcdMember, Name: c.Name, PeerURL: peer, Local: c.Name == k.Self})
	}
	return list
}

// recoverAlone carries out `atoll etcd recover`. That may have been given long ago, so the others are looked for once more.
func (p *Plane) recoverAlone(ctx context.Context, g *supervise.Group) error {
	ordered, begun := datastore.Recovery(p.Paths.Etcd())
	if !ordered {
		return nil
	}
	if !begun {
		list := p.known().members()
		if err := datastore.WithMembers(p.pki, func(members *datastore.Members) error {
			members.Probe(ctx, list.Members)
			return nil
		}); err != nil {
			return err
		}
		if _, err := list.CheckRecovery(); errors.Is(err, membership.ErrNoNeedToRecover) {
			g.Log.Warn("the recovery of etcd is called off", "cause", err)
			return datastore.EndRecovery(p.Paths.Etcd())
		}
	}
	g.Log.Warn("making this controller the only member of etcd")
	if err := p.etcd().Recover(ctx, g); err != nil {
		return fmt.Errorf("recover etcd: %w\nif this controller's data is damaged, run `atoll reset` here, and recover from another or restore a backup", err)
	}
	return nil
}
