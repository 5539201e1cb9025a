package node

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/backup/schedule"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/controlplane"
	"atoll.dev/atoll/internal/host/address"
	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/host/preflight"
	"atoll.dev/atoll/internal/node/settings"
	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/pki/token"
	"atoll.dev/atoll/internal/profile"
	"atoll.dev/atoll/internal/status"
	"atoll.dev/atoll/internal/supervise"
	"atoll.dev/atoll/internal/worker"
	"atoll.dev/atoll/internal/worker/nodecert"
)

// ControllerOptions are what only a controller takes.
type ControllerOptions = settings.Controller

var errInitialised = errors.New("initialised")

// RunController runs a controller until ctx ends.
func RunController(ctx context.Context, o Options, c ControllerOptions) error {
	if names := profile.Names(c.Config.Spec.WorkerProfiles); c.RunsPods() && !c.DynamicConfig && !slices.Contains(names, o.Worker.Profile) {
		return worker.UnknownProfile(o.Worker.Profile, names)
	}
	o.Unrepeatable = c.ConfigPath == "-" || c.InitOnly
	return run(ctx, o, role{
		checks: preflight.Options{Controller: true, Worker: c.RunsPods(), PodPrefix: c.Config.Spec.Network.PodPrefix()},
		start:  func(ctx context.Context, d *daemon) error { return d.startController(ctx, c) },
		inReach: func(ctx context.Context) bool {
			return controlplane.CouldServe(ctx, o.Worker.Paths, c.Config.Spec.Storage)
		},
	})
}

func (d *daemon) startController(ctx context.Context, c ControllerOptions) error {
	addr, err := d.controllerAddress(ctx, c.Config.Spec.API, c.Config.Spec.Network.APIServiceIP())
	if err != nil {
		return err
	}
	// A daemon that starts over begins with the config as it was read.
	c.Config = new(*c.Config)
	if err := controlplane.Complete(c.Config, addr, c.Single); err != nil {
		return err
	}
	d.status.Role, d.status.SingleNode, d.status.ClusterConfig = status.Controller, c.Single, c.Config.Redacted()
	if d.status.K0sVars.StartupConfigPath = c.ConfigPath; c.Single {
		d.status.K0sVars.DefaultStorageType = v1beta1.StorageKine
	}
	if err := d.serveStatus(ctx); err != nil {
		return err
	}
	backups := schedule.New(c.Config.Spec.Backup, d.Worker.Paths)
	plane, err := controlplane.Prepare(ctx, d.group, controlplane.Options{
		Paths: d.Worker.Paths, Config: c.Config, Hostname: d.hostname, Token: d.Token, Single: c.Single, Disabled: c.Disabled, DynamicConfig: c.DynamicConfig,
		LogLevels: d.Worker.LogLevels, ControllerManagerArgs: c.ControllerManagerArgs, APIServerStopTimeout: c.APIServerStopTimeout, Backups: backups,
		TakeBackup: d.takeBackup,
	})
	if err != nil {
		return err
	}
	if c.InitOnly {
		return errInitialised
	}
	if c.RunsPods() {
		err = d.startControllerWithNode(ctx, plane, c, cmp.Or(d.nodeIP, addr))
	} else {
		// Nothing would renew those of a node that once ran here.
		left := nodecert.FilesIn(d.Worker.Paths.PKI())
		err = errors.Join(durable.Remove(left.Client.Cert), durable.Remove(left.Serving.Cert), plane.Start(ctx, d.group))
	}
	if err != nil {
		return err
	}
	if err := backups.Start(d.group, plane); err != nil {
		return err
	}
	if d.backups.Store(backups); !c.Disabled.Has(component.Autopilot) {
		d.obeyAsController(plane, c)
	}
	if c.EnableFleet {
		return d.startFleet(plane.Name(), c.FleetPeriod)
	}
	return nil
}

func (d *daemon) takeBackup(ctx context.Context) (string, error) {
	if backups := d.backups.Load(); backups != nil {
		return backups.TakeNow(ctx)
	}
	return "", errors.New("no controller has started on this host yet")
}

// controllerAddress returns the host's own address. spec.api.address may be another's that forwards to it.
func (d *daemon) controllerAddress(ctx context.Context, api v1beta1.API, like netip.Addr) (netip.Addr, error) {
	const setting = "spec.api.address"
	configured, err := netip.ParseAddr(api.Address)
	if err != nil {
		return d.chooseAddress(ctx, address.Hints{Peer: d.joinPeer(), Like: like})
	}
	err = checkLocal(configured, setting)
	if errors.Is(err, errNotLocal) && !api.OnlyBindToAddress {
		d.Log.Warn(err.Error() + "; it must forward to this one")
		return d.chooseAddress(ctx, address.Hints{Like: like})
	} else if err != nil {
		return netip.Addr{}, err
	}
	return d.chooseAddress(ctx, address.Hints{Configured: configured, Setting: setting})
}

// joinPeer is only a hint: a controller that has joined may find anything in its token file.
func (d *daemon) joinPeer() netip.Addr {
	if d.Token == nil {
		return netip.Addr{}
	}
	t, _ := d.Token()
	return token.ServerAddr(t.Server)
}

func (d *daemon) startControllerWithNode(ctx context.Context, plane *controlplane.Plane, c ControllerOptions, addr netip.Addr) error {
	options := d.Worker
	options.Labels = map[string]string{profile.RoleLabel: profile.ControllerRole}
	maps.Copy(options.Labels, d.Worker.Labels)
	if !c.Single && !c.NoTaints {
		options.Taints = append(options.Taints, corev1.Taint{Key: "node-role.kubernetes.io/control-plane", Effect: corev1.TaintEffectNoSchedule})
	}
	prepared := d.prepareWorker(options)
	identity, err := nodecert.FilesIn(options.Paths.PKI()).Prepare(cmp.Or(d.nameOverride, plane.Name()))
	if err != nil {
		return err
	}
	certify := func(context.Context) error {
		return plane.CertifyNode(identity.Name, addr, identity.Client, identity.Serving)
	}
	if err := errors.Join(certify(ctx), plane.Start(ctx, d.group)); err != nil {
		return err
	}
	d.group.Loop(supervise.Loop{Name: "node-certificates", Every: plane.RenewalInterval(), Run: certify})
	if err := d.group.Until(ctx, "node-identity", func(ctx context.Context) error {
		return plane.PinNode(ctx, identity.Name, addr, pki.Fingerprint(identity.Key.Public()))
	}); err != nil {
		return err
	}
	select {
	case w := <-prepared:
		return d.startWorker(ctx, w, worker.Membership{Identity: identity, Address: addr, LocalAPI: plane.LocalURL()})
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// prepareWorker unpacks the programs and starts the runtime while the control plane comes up. A failure ends the daemon.
func (d *daemon) prepareWorker(options worker.Options) <-chan *worker.Worker {
	runtime, prepared := d.group.Sub(), make(chan *worker.Worker, 1)
	d.group.OnStop(runtime.Stop)
	d.group.Go(func(context.Context) {
		if w, err := worker.Prepare(runtime, options); err != nil {
			d.group.Fail(err)
		} else {
			prepared <- w
		}
	})
	return prepared
}
