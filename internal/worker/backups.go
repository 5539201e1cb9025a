package worker

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"atoll.dev/atoll/internal/backup/series"
	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/nodeapi"
	"atoll.dev/atoll/internal/supervise"
)

const (
	backupPoll  = 15 * time.Second
	backupLimit = 2 * time.Hour
)

// keepBackups fetches the controllers' encrypted backups whenever the profile names this node for that.
func (w *Worker) keepBackups(g *supervise.Group, credential *tls.Config) {
	const name = "kept-backups"
	g.Go(func(ctx context.Context) {
		defer g.Health.Forget(name)
		for ctx.Err() == nil {
			var problems []error
			if p := w.published.Load(); slices.Contains(p.BackupKeepers, w.Identity.Name) {
				for _, server := range p.Tunnels {
					problems = append(problems, keepBackup(ctx, nodeapi.Client{Address: server, TLS: credential}, series.Dir(w.Paths.Backups())))
				}
			}
			if err := errors.Join(problems...); err != nil && ctx.Err() == nil {
				g.Health.Report(name, health.Warning(fmt.Errorf("cannot keep a copy of each controller's backup: %w", err)))
			} else {
				g.Health.Forget(name)
			}
			w.profileChanged.Await(ctx, backupPoll)
		}
	})
}

func keepBackup(ctx context.Context, controller nodeapi.Client, dir series.Dir) error {
	ctx, cancel := context.WithTimeout(ctx, backupLimit)
	defer cancel()
	controller, hangUp := controller.OnOneConnection()
	defer hangUp()
	offer, err := controller.Offer(ctx)
	if err == nil {
		err = store(ctx, controller, offer, dir)
	}
	if err == nil {
		err = controller.Kept(ctx, offer)
	}
	if errors.Is(err, nodeapi.ErrNoOffer) {
		return nil
	}
	return err
}

func store(ctx context.Context, controller nodeapi.Client, offer nodeapi.Offer, dir series.Dir) error {
	b, ok := series.Parse(offer.Name)
	if !ok || !b.Encrypted {
		return fmt.Errorf("%s offers %.100q, which is no encrypted backup", controller.Address, offer.Name)
	}
	if info, err := os.Stat(dir.Path(offer.Name)); err != nil || info.Size() != offer.Size {
		if err := os.MkdirAll(string(dir), 0o700); err != nil {
			return err
		}
		content, err := controller.Fetch(ctx, offer)
		if err != nil {
			return err
		}
		defer content.Close()
		if err := dir.Put(ctx, offer.Name, content, offer.Size); err != nil {
			return err
		}
	}
	return b.Prune(ctx, dir, offer.Keep)
}
