package controlplane

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/controlplane/datastore"
	"atoll.dev/atoll/internal/controlplane/joinapi"
	"atoll.dev/atoll/internal/supervise"
)

const resyncComponent = "etcd-resync"

// mendOrRefuse is for a member whose files are cut short or missing.
func (p *Plane) mendOrRefuse(fault error) error {
	// With nothing there at all, a disk may merely not be mounted.
	if _, resyncing := p.etcd().Resyncing(); resyncing || p.etcd().HasData() && len(p.known().withSeats()) > 2 {
		p.lostFiles = fault
		return nil
	}
	if fault != nil && p.etcd().HasData() {
		return fmt.Errorf("%w\nto keep the objects, %s", fault, p.wayOutOfDamage())
	}
	return fault
}

// wayOutOfDamage is for a cluster that is too small to replace a member by itself.
func (p *Plane) wayOutOfDamage() string {
	if len(p.known().withSeats()) == 2 {
		return "run `atoll etcd recover` on the other controller, then reset this one and join it again"
	}
	return "reset this controller and restore a backup, such as the newest in " + cmp.Or(p.spec.Backup.Directory, p.Paths.Backups())
}

func (p *Plane) seat() datastore.Seat {
	return datastore.Seat{MemberID: p.known().self().EtcdMember, Name: p.etcd().MemberName(), PeerURL: p.etcd().PeerURL()}
}

// askToBeReplaced has a peer trade this member for a learner. The note comes first, so that the removal is not taken for an operator's.
func (p *Plane) askToBeReplaced(ctx context.Context) (initialCluster []string, err error) {
	note, noted := p.etcd().Resyncing()
	if !noted {
		note.Seat = p.seat()
		if err := p.etcd().NoteResync(note); err != nil {
			return nil, err
		}
	}
	note.Seat.PeerURL = p.etcd().PeerURL()
	err = p.askPeers(func(peer joinapi.Peer) (err error) {
		initialCluster, err = peer.Reseat(ctx, note.Seat)
		return err
	})
	if errors.Is(err, datastore.ErrNoSeat) {
		return nil, supervise.Permanent(errors.Join(datastore.ErrRemoved, datastore.MarkRemoved(p.Paths.Etcd(), p.spec.Storage.Etcd.PeerAddress)))
	} else if err != nil {
		return nil, fmt.Errorf("it is fetched anew once the other controllers can do without it: %w", err)
	}
	return initialCluster, nil
}

// askPeers calls ask with one other controller after the other, until it succeeds.
func (p *Plane) askPeers(ask func(joinapi.Peer) error) error {
	var problems []error
	for _, c := range p.known().others() {
		if c.Join == "" {
			continue
		}
		err := ask(joinapi.Peer{Address: c.Join, TLS: p.pki.Pair("etcd/peer").ClientTLS(p.authorities.Cluster.Pool())})
		if err == nil {
			return nil
		}
		problems = append(problems, err)
	}
	return cmp.Or(errors.Join(problems...), errors.New("none of them serves the join API"))
}

// resync gives up this member for a new one that fetches everything from its peers. No data moves before they have removed it.
func (p *Plane) resync(ctx context.Context, g *supervise.Group) error {
	if _, due := p.etcd().Resyncing(); !due && p.lostFiles == nil {
		return nil
	}
	var initialCluster []string
	if err := g.Until(ctx, resyncComponent, func(ctx context.Context) (err error) {
		initialCluster, err = p.askToBeReplaced(ctx)
		switch {
		case err == nil || supervise.IsPermanent(err):
			return err
		case p.lostFiles != nil:
			return fmt.Errorf("this controller's etcd is damaged, and %w", err)
		}
		// The old member may still work, and the others may need its vote.
		return nil
	}); err != nil || initialCluster == nil {
		return err
	}
	g.Log.Warn("fetching etcd anew from the other controllers", "damaged data", p.etcd().DamagedDir())
	p.record.EtcdInitialCluster = initialCluster
	if err := p.saveRecord(); err != nil {
		return err
	}
	note, _ := p.etcd().Resyncing()
	return p.etcd().SetAside(ctx, note)
}

// watchForDamage lets etcd go on trying meanwhile: if the sign is false and the peers are down, it may be needed.
func (p *Plane) watchForDamage(g *supervise.Group, member *supervise.Process, damage *datastore.Damage) {
	g.Loop(supervise.Loop{Name: resyncComponent, Needs: []string{component.Disk}, Every: time.Second, Run: func(ctx context.Context) error {
		sign := damage.Sign()
		if sign == nil && member.Healthy() {
			// Either the new member works, or the old one does after all.
			return p.etcd().EndResync()
		} else if sign == nil {
			return nil
		}
		if _, noted := p.etcd().Resyncing(); !noted && len(p.known().withSeats()) < 3 {
			return fmt.Errorf("this controller's etcd seems damaged (%w); %s", sign, p.wayOutOfDamage())
		}
		if _, err := p.askToBeReplaced(ctx); err != nil && !supervise.IsPermanent(err) {
			return fmt.Errorf("this controller's etcd seems damaged (%w), and %w", sign, err)
		}
		g.StartOver(fmt.Sprintf("this controller's etcd is damaged (%v)", sign))
		return nil
	}})
}

// announceMove has a peer correct this member's address, for as long as ctx lasts. A member that has
// been away for long needs a snapshot before it can do that itself, and snapshots go to the old address.
func (p *Plane) announceMove(ctx context.Context, g *supervise.Group) {
	if was := p.known().self().EtcdPeer; was == "" || was == p.etcd().PeerURL() || !p.HasPeers() {
		return
	}
	_ = g.Until(ctx, "etcd-address", func(ctx context.Context) error {
		if err := p.askPeers(func(peer joinapi.Peer) error { return peer.Move(ctx, p.seat()) }); err != nil {
			return fmt.Errorf("cannot tell the other controllers of this one's new address: %w", err)
		}
		return nil
	})
}
