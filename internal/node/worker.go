package node

import (
	"context"
	"errors"
	"fmt"
	"time"

	"atoll.dev/atoll/internal/host/address"
	"atoll.dev/atoll/internal/host/preflight"
	"atoll.dev/atoll/internal/status"
	"atoll.dev/atoll/internal/supervise"
	"atoll.dev/atoll/internal/worker"
)

func (d *daemon) startWorker(ctx context.Context, w *worker.Worker, m worker.Membership) error {
	m.SecondAddress = d.secondIP
	started := time.Now()
	err := w.Start(ctx, d.group, m)
	// A token that names its controller by a host name does not tell the cluster's family. The choice is remembered.
	if wrong, ok := errors.AsType[worker.FamilyError](err); ok {
		if _, err := d.chooseAddress(ctx, address.Hints{Like: wrong.Like}); err != nil {
			return err
		}
		return fmt.Errorf("%w, because %w", supervise.ErrStartOver, err)
	} else if err != nil {
		return err
	}
	d.running.Store(w)
	d.reportNode(w, started)
	return nil
}

// RunWorker runs a worker until ctx ends.
func RunWorker(ctx context.Context, o Options) error {
	inReach := func(ctx context.Context) bool { return worker.APIInReach(ctx, o.Worker.Paths) }
	return run(ctx, o, role{checks: preflight.Options{Worker: true}, inReach: inReach, start: func(ctx context.Context, d *daemon) error {
		entry, err := worker.PlanEntry(o.Worker.Paths, d.hostname, d.nameOverride, o.Token)
		if err != nil {
			return err
		}
		addr, err := d.chooseAddress(ctx, address.Hints{Peer: entry.Controller()})
		if err != nil {
			return err
		}
		d.status.Role = status.Worker
		if err := d.serveStatus(ctx); err != nil {
			return err
		}
		w, err := worker.Prepare(d.group, o.Worker)
		if err != nil {
			return err
		}
		identity, err := entry.Enter(ctx, d.group)
		if err != nil {
			return err
		}
		if err := d.startWorker(ctx, w, worker.Membership{Identity: identity, Address: addr}); err != nil {
			return err
		}
		d.obeyAsWorker(w)
		return nil
	}})
}
