package node

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"os"
	"slices"
	"time"

	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/controlplane"
	"atoll.dev/atoll/internal/controlplane/keys"
	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/host/clock"
	"atoll.dev/atoll/internal/host/disk"
	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/pki/rotation"
	"atoll.dev/atoll/internal/profile"
	"atoll.dev/atoll/internal/supervise"
)

// How often the controllers are asked for the time.
const driftInterval = 5 * time.Minute

// watchClock names a wrong clock, and starts over when it is set: the programs hold certificates and tokens of the old time.
func (d *daemon) watchClock(read func() clock.Reading) {
	last := read()
	var peers []clock.Peer
	var askedAt time.Time
	d.group.Loop(supervise.Loop{Name: component.Clock, Every: 5 * time.Second, Run: func(ctx context.Context) error {
		now := read()
		step, large := now.StepSince(last)
		if last = now; large {
			d.group.StartOver(fmt.Sprintf("the clock was set by %s, and certificates must be made anew", step))
			return nil
		}
		due := driftInterval
		if len(peers) == 0 || clock.Judge(now.Wall, peers) != nil {
			due = 15 * time.Second
		}
		if servers := d.otherClocks(); len(servers) == 0 {
			peers = nil
		} else if step != 0 || time.Since(askedAt) > due {
			roots, _ := pki.ReadPool(pki.PairIn(d.Worker.Paths.PKI(), "ca").Cert)
			peers, askedAt = clock.Ask(ctx, cmp.Or(roots, x509.NewCertPool()), servers), time.Now()
		}
		return clock.Judge(now.Wall, peers)
	}})
}

// otherClocks lists the API servers of other hosts. It reads files, as a wrong clock may keep the node from starting.
func (d *daemon) otherClocks() []string {
	if _, err := os.Stat(d.Worker.Paths.ClusterFile()); err == nil {
		return controlplane.OtherAPIs(d.Worker.Paths)
	}
	data, _ := os.ReadFile(d.Worker.Paths.WorkerProfile())
	cached, _ := profile.Decode(data)
	return cached.APIServers
}

func (d *daemon) watchCertificates() {
	dir := d.Worker.Paths.PKI()
	// The first run comes before the start has renewed what is due.
	starting := true
	d.group.Loop(supervise.Loop{Name: "certificate-expiry", Needs: []string{component.Clock}, Every: 20 * time.Second, Run: func(context.Context) error {
		// A node that is still joining has no such directory.
		infos, _ := pki.List(dir)
		infos = slices.DeleteFunc(infos, func(info pki.Info) bool { return !keys.InUse(info.File) || starting && !info.Authority })
		starting = false
		return pki.CheckExpiry(infos, time.Now())
	}})
	d.group.Loop(supervise.Loop{Name: "authority-rotation", Every: 20 * time.Second, Run: func(context.Context) error {
		plan, err := rotation.Host(dir).Stored()
		if plan != nil {
			err = fmt.Errorf("the authorities are being replaced (phase: %s); if `atoll cluster rotate-ca` has ended, run it again to finish", plan.Phase)
		}
		return health.Warning(err)
	}})
}

func (d *daemon) watchDisks() {
	paths := d.Worker.Paths
	d.group.Loop(supervise.Loop{Name: component.Disk, Every: 5 * time.Second, Run: func(context.Context) error {
		return disk.Check(paths.Data, paths.Etcd(), paths.DB())
	}})
}
