// Package reset removes a node from its host: its pods, mounts, network, state and service.
//
// It destroys only what is provably atoll's. Each proof is deleted after what it
// vouches for, so a reset that was killed or failed can always be run again.
package reset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"atoll.dev/atoll/internal/host/datadir"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/host/service"
)

// Options say which node to remove.
type Options struct {
	Paths layout.Paths
	// CRISocket is the --cri-socket that the node ran with, if any.
	CRISocket string
	// Service, if set, is the stopped service that ran the node. It is removed too.
	Service *service.Service
	// PurgeBackups also deletes the scheduled backups in the data directory.
	PurgeBackups bool
	// PurgeVolumes also deletes the local volumes, wherever they are.
	PurgeVolumes bool
	// Log is told what stays and why. Nil means the default logger.
	Log *slog.Logger
	// CleanKubeProxy, if set, removes what kube-proxy made in iptables or IPVS
	// mode. It is called only if this host ran a worker, while the payload still exists.
	CleanKubeProxy func(context.Context) error
}

// Run resets the host. The daemon must be stopped; its pods may still run.
func Run(ctx context.Context, o Options) error {
	if os.Geteuid() != 0 {
		return errors.New("only root can reset a node; use sudo")
	}
	o.Log = cmp.Or(o.Log, slog.Default())
	criPath, err := criSocketPath(o.CRISocket)
	if err != nil {
		return err
	}
	lock, err := datadir.Hold(o.Paths)
	if err != nil {
		return err
	}
	defer lock.Release()

	n, err := survey(o)
	if err != nil {
		return err
	}
	if err := n.settleBackups(); err != nil {
		return err
	}
	// A reboot must not start the daemon on half of its data. The service's
	// file stays to the end, as it tells a second attempt where that data is.
	if o.Service != nil {
		if err := o.Service.Disable(ctx); err != nil {
			return fmt.Errorf("cannot disable the service, so no data was deleted: %w", err)
		}
	}
	if err := n.stopPods(ctx, criPath); err != nil {
		return fmt.Errorf("cannot stop the pods, so no data was deleted: %w", err)
	}
	if err = n.cleanHost(ctx); err == nil {
		err = n.settleVolumes(ctx)
	}
	if err = errors.Join(err, n.deleteState(ctx, err == nil)); err == nil && o.Service != nil {
		err = o.Service.Remove(ctx)
	}
	if err != nil {
		return fmt.Errorf("the reset is incomplete; run it again once this is put right: %w", err)
	}
	return nil
}

func (n *node) stopPods(ctx context.Context, criPath string) error {
	if criPath != "" && len(n.podUIDs) > 0 {
		if err := n.removeSandboxes(ctx, criPath); err != nil {
			return err
		}
	}
	if err := n.killContainers(ctx); err != nil {
		return err
	}
	return n.refuseSurvivors()
}

// cleanHost removes what lies outside the node's directories, and the mounts within them.
func (n *node) cleanHost(ctx context.Context) error {
	// Volumes go first, while the network that some of them need still works.
	errs := []error{unmountBelow(ctx, n.mountAreas(), n.kubeletDirs)}
	if err := ctx.Err(); err != nil {
		return err
	}
	errs = append(errs, n.removeNetwork(), n.removeSandboxFiles(), n.removeLogs(ctx), n.removeContainerCgroups(ctx))

	inUse, err := kubepodsInUse()
	switch {
	case !n.ranWorker || n.foreignRun:
	case err != nil:
		errs = append(errs, err)
	case inUse:
		n.Log.Warn("Leaving the pod cgroups and kube-proxy's rules, because another kubelet's pods are running")
	default:
		errs = append(errs, removeCgroups(ctx, kubepodsCgroups()), removeTables(isKubeProxyTable))
		if n.CleanKubeProxy != nil {
			errs = append(errs, n.CleanKubeProxy(ctx))
		}
	}
	return errors.Join(append(errs, n.removeConfigs())...)
}
