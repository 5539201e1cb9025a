package autopilot

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"atoll.dev/atoll/api/autopilot/v1beta2"
	"atoll.dev/atoll/internal/rollout/kube"
)

// Overview is how a cluster stands with its updates.
type Overview struct {
	Hosts []HostOverview `json:"hosts"`
	// Plan is nil while there is none.
	Plan    *v1beta2.PlanStatus `json:"plan,omitempty"`
	Sources []SourceOverview    `json:"updateConfigs,omitempty"`
}

// HostOverview is one host's version. That is empty if the host takes no part in plans.
type HostOverview struct {
	Name       string `json:"name"`
	Controller bool   `json:"controller"`
	Version    string `json:"version"`
	// Trying is the version that is on trial.
	Trying string `json:"trying,omitempty"`
}

// SourceOverview is the last check of an UpdateConfig.
type SourceOverview struct {
	Name                 string `json:"name"`
	v1beta2.UpdateStatus `json:",inline"`
}

// Look gathers the overview.
func Look(ctx context.Context, api *kube.Client) (o Overview, err error) {
	site, err := Survey(ctx, api)
	if err != nil {
		return o, err
	}
	for _, m := range site.Hosts() {
		o.Hosts = append(o.Hosts, HostOverview{m.Name, m.Host.Controller, m.Report.Version, m.Report.Trying})
	}
	configs, configsErr := ResourcesOf(api.Dynamic).UpdateConfigs.List(ctx)
	for _, config := range configs {
		o.Sources = append(o.Sources, SourceOverview{config.Name, config.Status})
	}
	if apierrors.IsNotFound(configsErr) {
		configsErr = nil
	}
	o.Plan, err = CurrentPlan(ctx, api)
	return o, errors.Join(configsErr, err)
}

// CurrentPlan returns the status of the plan named autopilot, or nil if there is none.
func CurrentPlan(ctx context.Context, api *kube.Client) (*v1beta2.PlanStatus, error) {
	plan, err := ResourcesOf(api.Dynamic).Plans.Get(ctx, v1beta2.PlanName)
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return &plan.Status, nil
}
