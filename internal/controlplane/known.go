package controlplane

import (
	"cmp"
	"context"
	"encoding/json"
	"os"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/controlplane/identity"
	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/kubewatch"
	"atoll.dev/atoll/internal/supervise"
)

// knownControllers is what a controller last heard of them all. It is derived, and serves when the API does not.
type knownControllers struct {
	Self string                `json:"self"`
	All  []identity.Controller `json:"controllers"`
}

func readKnown(paths layout.Paths) (known knownControllers) {
	data, _ := os.ReadFile(paths.ControllersFile())
	if json.Unmarshal(data, &known) != nil {
		return knownControllers{}
	}
	return known
}

func (p *Plane) known() knownControllers { return readKnown(p.Paths) }

func (k knownControllers) where(keep func(identity.Controller) bool) []identity.Controller {
	return slices.DeleteFunc(slices.Clone(k.All), func(c identity.Controller) bool { return !keep(c) })
}

func (k knownControllers) others() []identity.Controller {
	return k.where(func(c identity.Controller) bool { return c.Name != k.Self })
}

func (k knownControllers) withSeats() []identity.Controller {
	return k.where(func(c identity.Controller) bool { return c.EtcdMember != "" })
}

func (k knownControllers) self() identity.Controller {
	return append(k.where(func(c identity.Controller) bool { return c.Name == k.Self }), identity.Controller{})[0]
}

// OtherAPIs returns the host:port of each other controller's API server.
func OtherAPIs(paths layout.Paths) (servers []string) {
	for _, c := range readKnown(paths).others() {
		servers = append(servers, cmp.Or(c.OwnAPI, c.API))
	}
	return servers
}

func (p *Plane) rememberControllers(g *supervise.Group, cached *kubewatch.Cache[*corev1.ConfigMap]) {
	changed := supervise.NewTrigger()
	cached.Notify(g, changed)
	needs := []string{component.APIServer, component.Disk}
	g.Loop(supervise.Loop{Name: "controller-list", Needs: needs, Every: time.Minute, Trigger: changed, Run: func(context.Context) error {
		// The leader's loops report a damaged record.
		records, _ := identity.Decode(cached.List())
		known := knownControllers{Self: p.Name(), All: records.Controllers}
		if !cached.Synced() || known.self().Name == "" {
			return health.ErrStarting
		}
		slices.SortFunc(known.All, func(a, b identity.Controller) int { return cmp.Compare(a.Name, b.Name) })
		data, err := json.MarshalIndent(known, "", "  ")
		if err != nil {
			return err
		}
		return durable.WriteFile(p.Paths.ControllersFile(), append(data, '\n'), 0o644)
	}})
}
