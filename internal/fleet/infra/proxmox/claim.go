package proxmox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	"atoll.dev/atoll/internal/fleet/infra/proxmox/pve"
)

var (
	errGone     = errors.New("the VM is gone")
	errNotOwned = errors.New("its ID is now another VM's")
)

func isLoss(err error) bool { return errors.Is(err, errGone) || errors.Is(err, errNotOwned) }

// claim finds the VM, wherever it has moved, and proves that it is this machine's. Every change comes right after it.
func (v *vm) claim(ctx context.Context) (pve.Config, error) {
	config, err := v.find(ctx)
	switch here := v.URL(); {
	case err == nil:
		v.record.Server = here
	case isLoss(err) && cmp.Or(v.record.Server, here) != here && !v1alpha1.Marked(v.machine, v1alpha1.GoneAnnotation):
		return nil, fmt.Errorf("the VM %d was on %s, and %s does not have it; set the credential's url back, or annotate the Machine with %s=true",
			v.record.ID, v.record.Server, here, v1alpha1.GoneAnnotation)
	}
	return config, err
}

func (v *vm) find(ctx context.Context) (config pve.Config, err error) {
	if row, listed := v.inventory.Find(v.record.ID); listed {
		v.record.Node = row.Node
	}
	if config, err = v.Config(ctx, v.at()); err != nil {
		if config, err = v.search(ctx, err); err != nil {
			return nil, err
		}
	}
	switch d := deedIn(config, v.record.ID); {
	case d.Mark == v.mark && d.Machine == v.machine.Name && config["lock"] != "clone":
		return config, nil
	// It has no description yet.
	case config["lock"] == "clone" || config["lock"] == "create":
		return nil, errWait(fmt.Sprintf("the VM %d is being made; if no task does that, unlock it with `qm unlock %[1]d`", v.record.ID))
	}
	return nil, errNotOwned
}

func (v *vm) search(ctx context.Context, cause error) (pve.Config, error) {
	if free, err := v.IsFree(ctx, v.record.ID); err != nil || free {
		return nil, cmp.Or(err, errGone)
	}
	inventory, err := v.look(ctx, time.Second)
	row, listed := inventory.Find(v.record.ID)
	switch node := cmp.Or(row.Node, v.record.Source); {
	case err != nil:
		return nil, err
	case listed && row.Type != "qemu":
		return nil, errNotOwned
	case node != "" && node != v.record.Node:
		config, err := v.Config(ctx, pve.VM{Node: node, ID: v.record.ID})
		if err == nil {
			if config["lock"] != "clone" {
				v.record.Node = node
			}
			return config, nil
		}
	}
	if !listed {
		return nil, fmt.Errorf("the ID %d is in use, and the token does not see that VM; grant it VM.Audit on /vms/%[1]d: %w", v.record.ID, cause)
	}
	return nil, cause
}
