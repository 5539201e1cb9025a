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
	_, resyncing := p.etcd().Resyncing()
	if resyncing {
		return nil
	}
	// With nothing there at all, a disk may merely not be mounted.
	if fault != nil && p.etcd().HasData() && len(p.known().withSeats()) > 2 {
		p.lostFiles = fault
		return nil
	}
	return fault
}

// askToBeReplaced notes a resync, once a peer has said that the others can do without this member.
func (p *Plane) askToBeReplaced(ctx context.Context, sign error) error {
	known := p.known()
	if seats := len(known.withSeats()); seats < 3 {
		fix := "restore a backup, such as the newest in " + cmp.Or(p.spec.Backup.Directory, p.Paths.Backups())
		if seats == 2 {
			fix = "run `atoll etcd recover` on the other controller, then reset this one and join it again"
		}
		return fmt.Errorf("this controller's etcd seems damaged (%w); %s", sign, fix)
	}
	seat := datastore.Seat{MemberID: known.self().EtcdMember, Name: p.etcd().MemberName(), PeerURL: p.etcd().PeerURL()}
	err := p.askPeers(func(peer joinapi.Peer) error {
		spared, err := peer.Spare(ctx, seat)
		if err != nil {
			return err
		}
		return p.etcd().NoteResync(datastore.Resync{Seat: spared})
	})
	if err != nil {
		return fmt.Errorf("this controller's etcd seems damaged (%w), and is fetched anew once the other controllers can do without it: %w", sign, err)
	}
	return nil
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
	if p.lostFiles != nil {
		if err := g.Until(ctx, resyncComponent, func(ctx context.Context) error { return p.askToBeReplaced(ctx, p.lostFiles) }); err != nil {
			return err
		}
	}
	note, due := p.etcd().Resyncing()
	if !due {
		return nil
	}
	note.Seat.PeerURL = p.etcd().PeerURL()
	if err := g.Until(ctx, resyncComponent, func(ctx context.Context) error {
		if err := p.askPeers(func(peer joinapi.Peer) (err error) {
			p.record.EtcdInitialCluster, err = peer.Reseat(ctx, note.Seat)
			return err
		}); err != nil {
			return fmt.Errorf("this controller's etcd was damaged, and is to be fetched anew from the others: %w", err)
		}
		return nil
	}); err != nil {
		return err
	}
	g.Log.Warn("fetching etcd anew from the other controllers", "damaged data", p.etcd().DamagedDir())
	if err := p.saveRecord(); err != nil {
		return err
	}
	return p.etcd().SetAside(ctx, note)
}

// watchForDamage lets etcd go on trying meanwhile: if the sign is false and the peers are down, it may be needed.
func (p *Plane) watchForDamage(g *supervise.Group, damage *datastore.Damage) {
	g.Loop(supervise.Loop{Name: resyncComponent, Needs: []string{component.Disk}, Every: time.Second, Run: func(ctx context.Context) error {
		sign := damage.Sign()
		if sign == nil {
			return nil
		}
		if _, noted := p.etcd().Resyncing(); !noted {
			if err := p.askToBeReplaced(ctx, sign); err != nil {
				return err
			}
		}
		g.StartOver(fmt.Sprintf("this controller's etcd is damaged (%v)", sign))
		return nil
	}})
}
