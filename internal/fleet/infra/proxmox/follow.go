package proxmox

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	"atoll.dev/atoll/internal/fleet/infra/proxmox/pve"
	"atoll.dev/atoll/internal/fleet/objects"
)

// drift says how a VM differs from its size. A disk that is larger cannot shrink, and so is none.
func (s spec) drift(cpus, memoryMiB int, diskBytes int64) string {
	var parts []string
	if s.CPUs > 0 && cpus != s.CPUs {
		parts = append(parts, fmt.Sprintf("%d CPUs and not %d", cpus, s.CPUs))
	}
	if s.MemoryMiB > 0 && memoryMiB != s.MemoryMiB {
		parts = append(parts, fmt.Sprintf("%d MiB and not %d", memoryMiB, s.MemoryMiB))
	}
	if diskBytes > 0 && diskBytes < int64(s.DiskGiB)<<30 {
		parts = append(parts, fmt.Sprintf("a disk of %d GiB and not %d", diskBytes>>30, s.DiskGiB))
	}
	if len(parts) == 0 {
		return ""
	}
	return "has " + strings.Join(parts, ", ")
}

func stateOf(status string) v1alpha1.State {
	return cmp.Or(map[string]v1alpha1.State{"running": v1alpha1.Running, "stopped": v1alpha1.Stopped}[status], v1alpha1.Unknown)
}

// looksOurs goes by the inventory alone.
func (v *vm) looksOurs() bool {
	row, listed := v.inventory.Find(v.record.ID)
	return listed && string(row.Name) == v.machine.Name && slices.Contains(pve.Tags(row.Tags), v.tag())
}

// follow costs no call while the inventory agrees with the last report.
func (v *vm) follow(ctx context.Context) error {
	report, ordered := v.report(), v.machine.Status.Orders.Repair
	row, listed := v.inventory.Find(v.record.ID)
	switch {
	case report.State == v1alpha1.Lost && !v.looksOurs():
		return nil
	case listed && stateOf(row.Status) == v1alpha1.Unknown:
		report.State = v1alpha1.Unknown
		return fmt.Errorf("its node %s does not report on it", row.Node)
	case v.looksOurs() && v.record.Server == v.URL() && row.Node == v.record.Node && stateOf(row.Status) == report.State && ordered <= report.Repaired && report.Address != "" &&
		v.spec.drift(row.MaxCPU.Int(), row.MaxMem.MiB(), row.MaxDisk.Bytes()) == report.Drift:
		report.ObservedGeneration = v.machine.Generation
		return nil
	}
	config, err := v.claim(ctx)
	if isLoss(err) {
		v.Log.Warn("a VM is lost", "machine", client.ObjectKeyFromObject(v.machine), "because", err)
		report.State, report.Drift = v1alpha1.Lost, ""
		return nil
	} else if err != nil {
		report.State = v1alpha1.Unknown
		return err
	}
	if ordered > report.Repaired {
		if err := v.repair(ctx, config); err != nil {
			return fmt.Errorf("the repair has failed: %w", err)
		}
		if config, err = v.claim(ctx); err != nil {
			return err
		}
		report.Repaired = ordered
	}
	return v.describe(ctx, config)
}

// describe reports what the VM itself says.
func (v *vm) describe(ctx context.Context, config pve.Config) error {
	report := v.report()
	status, err := v.Status(ctx, v.at())
	if report.State = stateOf(status.Status); err != nil {
		return err
	}
	_, disk := config.BootDisk()
	report.Drift = cmp.Or(v.spec.drift(config.CPUs(), config.MemoryMiB(), disk), v.spec.drift(status.CPUs.Int(), status.MaxMem.MiB(), disk))
	report.ObservedGeneration, report.User = v.machine.Generation, cmp.Or(string(config["ciuser"]), v.spec.User)
	address := v.record.Address
	if address == "" && report.State == v1alpha1.Running {
		leased, err := v.Address(ctx, v.at(), config.MAC())
		if leased.IsValid() {
			address = leased.String()
		} else if report.Address == "" {
			return errWait("it has no address yet: with DHCP only the guest agent can tell it, so install qemu-guest-agent in the template, or give static addresses (" +
				cmp.Or(objects.Line(err), "the agent knows of none") + ")")
		}
	}
	report.Address = cmp.Or(address, report.Address)
	report.PrivateAddress = report.Address
	return nil
}
