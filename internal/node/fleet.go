package node

import (
	"time"

	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/supervise"
)

// startFleet runs the manager as a child, since it renders the charts of others and must fail alone.
func (d *daemon) startFleet(controller string, period time.Duration) error {
	paths := d.Worker.Paths
	if err := durable.MkdirAll(paths.Kits(), 0o700); err != nil {
		return err
	}
	d.group.Start(supervise.Program{
		Name: component.Fleet, Args: []string{"--data-dir=" + paths.Data, "--controller=" + controller, "--period=" + period.String()},
		Env: supervise.NoProxy(component.Fleet), Needs: []string{component.APIServer}, StopTimeout: 10 * time.Second,
	})
	return nil
}
