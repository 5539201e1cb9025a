// Package autopilot carries a Plan out. It runs on the leading controller, and keeps all that it knows in the plan's status.
package autopilot

import (
	"context"
	"errors"

	"k8s.io/client-go/dynamic"

	"atoll.dev/atoll/api/autopilot/v1beta2"
	"atoll.dev/atoll/internal/crd"
)

// Resources are the clients of the three kinds.
type Resources struct {
	Plans         crd.Kind[v1beta2.Plan]
	ControlNodes  crd.Kind[v1beta2.ControlNode]
	UpdateConfigs crd.Kind[v1beta2.UpdateConfig]
}

// ResourcesOf returns those of a cluster.
func ResourcesOf(client dynamic.Interface) Resources {
	return Resources{
		crd.Kind[v1beta2.Plan]{Client: client, Version: v1beta2.GroupVersion},
		crd.Kind[v1beta2.ControlNode]{Client: client, Version: v1beta2.GroupVersion},
		crd.Kind[v1beta2.UpdateConfig]{Client: client, Version: v1beta2.GroupVersion},
	}
}

// Define writes their definitions.
func (r Resources) Define(ctx context.Context) error {
	column := func(name, field string) crd.Column {
		return crd.Column{Name: name, Type: "string", JSONPath: ".status." + field}
	}
	state, description := column("State", "state"), column("Description", "description")
	return errors.Join(
		r.Plans.Define(ctx, "An update of some hosts. Only the plan named autopilot runs.", state, column("Progress", "progress"), description),
		r.ControlNodes.Define(ctx, "A controller, as plans see it.", column("Version", "k0sVersion")),
		r.UpdateConfigs.Define(ctx, "Whom to ask for newer versions, and when to update.", state, column("Offered", "offered"), description),
	)
}
