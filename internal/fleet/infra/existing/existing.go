// Package existing is the provider of machines that are there already.
package existing

import (
	"cmp"
	"context"
	"errors"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/manager"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	"atoll.dev/atoll/api/kinds"
	"atoll.dev/atoll/internal/fleet/infra"
	"atoll.dev/atoll/internal/fleet/objects"
)

// Name is the provider's.
const Name = "ssh"

type settings struct {
	Address        string `json:"address"`
	Port           int    `json:"port"`
	User           string `json:"user"`
	HostKey        string `json:"hostKey"`
	PrivateAddress string `json:"privateAddress"`
}

func read(made v1alpha1.Make) (settings, error) {
	s, err := infra.Read[settings]("a machine's settings", made.Settings)
	switch {
	case err != nil:
	case s.Address == "":
		err = errors.New("a machine that exists needs its address")
	case made.Size != v1alpha1.Size{} || made.Placement != nil:
		err = errors.New("a machine that exists has no size and no placement to set; remove them")
	}
	return s, err
}

// Check says what would be refused of a machine.
func Check(made v1alpha1.Make) error {
	_, err := read(made)
	if made.Identity == "" {
		err = errors.Join(err, errors.New("spec.credential must name a Credential with the machines' SSH key"))
	}
	return err
}

// Start adds the controller, which only passes the settings on.
func Start(api objects.API, m manager.Manager) error {
	return infra.Watch(api, m, Name, 1, func(ctx context.Context, machine *v1alpha1.Machine) (time.Duration, error) {
		before := kinds.Copy(machine)
		s, err := read(machine.Spec.Make)
		report := v1alpha1.Infrastructure{
			State: v1alpha1.Running, Existing: true, ObservedGeneration: machine.Generation,
			Address: s.Address, Port: s.Port, User: cmp.Or(s.User, "root"), HostKey: s.HostKey, PrivateAddress: s.PrivateAddress,
		}
		if machine.Spec.Pool != "" {
			err = errors.New("a pool cannot make machines that exist; render a Machine for each")
		}
		if err != nil {
			report = before.Status.Infrastructure
			report.Message = objects.Line(err)
		}
		machine.Status.Infrastructure = report
		return objects.Never, api.SaveStatus(ctx, before, machine)
	})
}
