package proxmox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	"atoll.dev/atoll/internal/fleet/infra/proxmox/pve"
	"atoll.dev/atoll/internal/fleet/objects"
)

// create takes a machine from nothing to a VM that runs. It goes by what Proxmox has, so it can be cut off anywhere.
func (v *vm) create(ctx context.Context) error {
	report, orders := v.report(), v.machine.Status.Orders
	if v.record.ID == 0 && (!orders.Create || v.machine.DeletionTimestamp != nil) {
		report.State = v1alpha1.Pending
		return nil
	}
	report.State = v1alpha1.Creating
	config, err := pve.Config(nil), errGone
	if v.record.ID != 0 {
		config, err = v.claim(ctx)
	}
	if errors.Is(err, errNotOwned) {
		v.unreserve()
	}
	if isLoss(err) {
		if err = v.clone(ctx); err == nil {
			config, err = v.claim(ctx)
		}
	}
	if err != nil {
		return err
	}
	if !slices.Contains(pve.Tags(config["tags"]), v.tag()) {
		if config, err = v.configure(ctx, config); err != nil {
			return err
		}
	}
	if err := v.site.Start(ctx, v.at()); err != nil {
		return err
	}
	v.record.Started, v.record.Source = true, ""
	return v.describe(ctx, config)
}

func (v *vm) unreserve() {
	v.record = record{}
	v.ledger.forget(v.machine)
}

func (v *vm) clone(ctx context.Context) error {
	select {
	case v.clones <- struct{}{}:
		defer func() { <-v.clones }()
	default:
		return errWait("it waits for other clones")
	}
	sources, err := v.spec.sources(ctx, v.Client, v.inventory)
	if err != nil {
		return err
	}
	// A request from before the manager was killed may still arrive. With the same ID, only one of the two can succeed.
	_, again := sources[v.record.Node]
	if !again {
		v.unreserve()
		if err := v.reserve(ctx, sources); err != nil {
			return err
		}
	}
	d := deed{Mark: v.mark, Machine: v.machine.Name, Pool: v.machine.Spec.Pool, ID: v.record.ID, Address: v.record.Address}
	err = v.Clone(ctx, sources[v.record.Node], pve.Clone{
		To: v.at(), Name: v.machine.Name, Description: d.description(v.cluster), Pool: v.spec.Pool, Full: v.spec.Full, Storage: v.spec.Storage,
	})
	// The ID is free again, and whatever has it next is not this machine's.
	if mayBeOurs := again && pve.Says(err, "already exists", "got timeout"); pve.Certain(err) && !mayBeOurs {
		v.unreserve()
	}
	if err != nil {
		return fmt.Errorf("the clone has failed: %w", err)
	}
	// The inventory may still have an earlier VM of that ID, on another node.
	v.inventory = nil
	return nil
}

// configure sets the tag with all else, so that the tag says that it is done. cloud-init would take a later change for a new machine.
func (v *vm) configure(ctx context.Context, config pve.Config) (_ pve.Config, err error) {
	key := v.machine.Status.Orders.AuthorizedKey
	if key == "" {
		return nil, errWait("it waits for its key")
	} else if err := checkTemplate(config); err != nil {
		return nil, err
	}
	if config, err = v.growDisk(ctx, config); err != nil {
		return nil, err
	}
	changes := v.sizeChanges(config)
	for name, value := range map[string]string{
		"tags": strings.Join(append(pve.Tags(config["tags"]), v.tag()), ";"), "onboot": "1", "protection": "0", "net0": v.card(config),
		"ciuser": v.spec.User, "sshkeys": pve.EncodeKeys(key, v.spec.PublicKey), "ciupgrade": "0", "ipconfig0": "ip=dhcp", "nameserver": strings.Join(v.spec.Nameservers, " "),
	} {
		if value != "" {
			changes.Set(name, value)
		}
	}
	if v.record.Address == "" {
		changes.Set("agent", "1")
	} else {
		changes.Set("ipconfig0", strings.TrimSuffix(fmt.Sprintf("ip=%s/%d,gw=%s", v.record.Address, v.spec.Prefix, v.spec.Gateway), ",gw="))
	}
	if err := v.Configure(ctx, v.at(), config, changes); err != nil {
		return nil, err
	}
	return v.claim(ctx)
}

// checkTemplate also takes a VM that has just been made from one.
func checkTemplate(config pve.Config) (err error) {
	if !slices.ContainsFunc(config.Drives(), func(drive string) bool { return strings.Contains(string(config[drive]), "cloudinit") }) {
		err = errors.New("the template has no cloud-init drive; add one with `qm set ID --ide2 STORAGE:cloudinit`")
	}
	if disk, _ := config.BootDisk(); disk == "" {
		err = errors.Join(err, errors.New("the template has no disk to boot from"))
	}
	if config["net0"] == "" {
		err = errors.Join(err, errors.New("the template has no network card; add one with `qm set ID --net0 virtio,bridge=vmbr0`"))
	}
	if pve.Property(config["cicustom"], "user")+pve.Property(config["cicustom"], "network") != "" {
		err = errors.Join(err, errors.New("the template's cicustom would replace the key or the address; keep only its vendor part"))
	}
	return err
}

// card keeps the MAC address, as Proxmox would otherwise make another. It is empty if nothing changes.
func (v *vm) card(config pve.Config) string {
	if v.spec.Bridge == "" && v.spec.VLAN == 0 {
		return ""
	}
	parts := slices.DeleteFunc(strings.Split(string(config["net0"]), ","), func(part string) bool {
		return strings.HasPrefix(part, "bridge=") || strings.HasPrefix(part, "tag=")
	})
	if parts = append(parts, "bridge="+cmp.Or(v.spec.Bridge, pve.Property(config["net0"], "bridge"))); v.spec.VLAN > 0 {
		parts = append(parts, fmt.Sprint("tag=", v.spec.VLAN))
	}
	return strings.Join(parts, ",")
}

func (v *vm) sizeChanges(config pve.Config) url.Values {
	changes := url.Values{}
	if v.spec.CPUs > 0 && config.CPUs() != v.spec.CPUs {
		changes.Set("sockets", "1")
		changes.Set("cores", strconv.Itoa(v.spec.CPUs))
	}
	if v.spec.MemoryMiB > 0 && config.MemoryMiB() != v.spec.MemoryMiB {
		changes.Set("memory", strconv.Itoa(v.spec.MemoryMiB))
	}
	// Proxmox refuses a lower bound that lies above the size.
	if v.spec.CPUs > 0 && config["vcpus"] != "" {
		changes.Set("delete", "vcpus")
	}
	if v.spec.MemoryMiB > 0 && config["balloon"].Int() > v.spec.MemoryMiB {
		changes.Set("balloon", strconv.Itoa(v.spec.MemoryMiB))
	}
	return changes
}

func (v *vm) diskIsSmall(config pve.Config) bool {
	disk, size := config.BootDisk()
	return disk != "" && size < int64(v.spec.DiskGiB)<<30
}

func (v *vm) growDisk(ctx context.Context, config pve.Config) (pve.Config, error) {
	if !v.diskIsSmall(config) {
		return config, nil
	}
	disk, _ := config.BootDisk()
	if err := v.Resize(ctx, v.at(), config, disk, v.spec.DiskGiB); err != nil {
		return nil, err
	}
	return v.claim(ctx)
}

// repair stops the VM before it resizes it. Then no change stays pending, and the guest grows its file system as it boots.
func (v *vm) repair(ctx context.Context, config pve.Config) error {
	status, err := v.Status(ctx, v.at())
	if err != nil {
		return err
	}
	changes := v.sizeChanges(config)
	if status.Status == "running" && (len(changes) > 0 || v.diskIsSmall(config) || v.spec.drift(status.CPUs.Int(), status.MaxMem.MiB(), 0) != "") {
		if err := v.Shutdown(ctx, v.at()); err != nil {
			return err
		}
		if config, err = v.claim(ctx); err != nil {
			return err
		}
	}
	if config, err = v.growDisk(ctx, config); err == nil && len(changes) > 0 {
		err = v.Configure(ctx, v.at(), config, changes)
	}
	if isLoss(err) {
		return err
	}
	// A VM of the wrong size is better than one that stays off. That failure shows as drift again.
	if err != nil {
		v.Events.Event(v.machine, corev1.EventTypeWarning, "ResizeFailed", objects.Line(err))
	}
	return v.site.Start(ctx, v.at())
}

// destroy is nil once no VM of this machine is left.
func (v *vm) destroy(ctx context.Context) error {
	// The ID of one that was lost may by now be that of a VM which the token does not see.
	if err := v.survey(ctx); err != nil || v.record.ID == 0 || v.report().State == v1alpha1.Lost && !v.looksOurs() {
		return err
	}
	for {
		_, err := v.claim(ctx)
		if isLoss(err) {
			return nil
		} else if err != nil {
			return err
		}
		status, err := v.Status(ctx, v.at())
		if err == nil && status.Status == "running" {
			// With high availability the task only asks, so the next pass looks again.
			if err = v.Stop(ctx, v.at()); err == nil {
				if status, err = v.Status(ctx, v.at()); err == nil && status.Status == "running" {
					return errWait("it is being stopped")
				}
			}
		} else if err == nil {
			if err = v.Destroy(ctx, v.at()); err == nil {
				v.Log.Info("destroyed a VM", "machine", v.machine.Name, "id", v.record.ID)
				return nil
			}
		}
		if err != nil {
			return fmt.Errorf("it cannot be destroyed, which is tried again: %w", err)
		}
	}
}
