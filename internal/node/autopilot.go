package node

import (
	"context"

	"atoll.dev/atoll/internal/autopilot/agent"
	"atoll.dev/atoll/internal/autopilot/order"
	"atoll.dev/atoll/internal/controlplane"
	"atoll.dev/atoll/internal/swap"
	"atoll.dev/atoll/internal/worker"
)

func (d *daemon) newAgent(host order.Host) *agent.Agent {
	a := &agent.Agent{Host: host, Paths: d.Worker.Paths, Executable: swap.Executable(d.status.Executable), OnTrial: d.status.OnTrial}
	if w := d.running.Load(); w != nil && w.CRISocket == "" {
		a.Imported = w.Imported
	}
	return a
}

// obeyAsController also takes the orders for the controller's own node.
func (d *daemon) obeyAsController(plane *controlplane.Plane, c ControllerOptions) {
	a := d.newAgent(order.Host{Name: plane.Name(), Controller: true})
	a.Client, a.Watcher, a.Excludes = plane.Client(), plane.Client(), c.ExcludeFromPlans
	a.Publish = func(ctx context.Context, r order.Report) error {
		return plane.Describe(ctx, agent.Labels(plane.Name()), c.RunsPods(), r)
	}
	a.Start(d.group)
}

func (d *daemon) obeyAsWorker(w *worker.Worker) {
	a := d.newAgent(order.Host{Name: w.Identity.Name})
	a.Client, a.Watcher = w.Clients()
	a.Publish = func(ctx context.Context, r order.Report) error {
		return w.Annotate(ctx, order.ReportAnnotation, r.Encode())
	}
	a.Start(d.group)
}
