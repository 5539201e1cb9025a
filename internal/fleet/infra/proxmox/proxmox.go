// Package proxmox is the provider of VMs of Proxmox VE.
package proxmox

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	"atoll.dev/atoll/api/kinds"
	"atoll.dev/atoll/internal/fleet/infra"
	"atoll.dev/atoll/internal/fleet/infra/proxmox/pve"
	"atoll.dev/atoll/internal/fleet/objects"
)

// Name is the provider's.
const Name = "proxmox"

const finalizer = v1alpha1.Group + "/" + Name

// Provider serves all Machines of its kind.
type Provider struct {
	objects.API
	Seed objects.Seed

	sites  sites
	ledger ledger
}

// Start adds its controller.
func (p *Provider) Start(m manager.Manager) error { return infra.Watch(p.API, m, Name, 12, p.pass) }

// record is written before each step that would otherwise leave a VM which nobody knows of.
type record struct {
	// ID and Address are reserved before the clone.
	ID      int    `json:"id,omitempty"`
	Node    string `json:"node,omitempty"`
	Address string `json:"address,omitempty"`
	// Server is the URL under which the VM was last seen. That another does not have it proves nothing.
	Server string `json:"server,omitempty"`
	// Source is the template's node, where a clone is until it is whole.
	Source string `json:"source,omitempty"`
	// Started is set once the VM has run. Only from then on can it be lost.
	Started bool `json:"started,omitempty"`
}

func recordOf(m *v1alpha1.Machine) (r record) {
	_ = json.Unmarshal(m.Status.Infrastructure.Record, &r) // There may be none yet.
	return r
}

// vm is one pass over one machine.
type vm struct {
	*Provider
	*site
	machine, saved *v1alpha1.Machine
	cluster        client.ObjectKey
	mark           string
	record         record
	spec           spec
	inventory      pve.Inventory
}

// errWait is no failure: the next pass goes on.
type errWait string

func (e errWait) Error() string { return string(e) }

func (v *vm) report() *v1alpha1.Infrastructure { return &v.machine.Status.Infrastructure }
func (v *vm) at() pve.VM                       { return pve.VM{Node: v.record.Node, ID: v.record.ID} }

// tag lets the inventory show which VMs may be a cluster's. A copy inherits it, so it proves nothing.
func (v *vm) tag() string { return "atoll-" + v.mark }

// anyTag finds that of any cluster, and not one that merely begins like it.
var anyTag = regexp.MustCompile(`(?i)\batoll-[0-9a-f]{16}\b`)

func (p *Provider) pass(ctx context.Context, m *v1alpha1.Machine) (time.Duration, error) {
	orders := m.Status.Orders
	// Any work starts from the newest record, and not from one that this provider has since replaced.
	if r := recordOf(m); !r.Started || orders.Repair > m.Status.Infrastructure.Repaired || m.DeletionTimestamp != nil {
		if err := p.Fresh.Get(ctx, client.ObjectKeyFromObject(m), m); err != nil {
			return objects.Never, client.IgnoreNotFound(err)
		}
	}
	if err := p.Hold(ctx, m, finalizer); err != nil {
		return 0, err
	}
	v := &vm{Provider: p, machine: m, saved: kinds.Copy(m), cluster: objects.ClusterOf(m), record: recordOf(m)}
	v.mark = p.Seed.Mark(v.cluster)
	if orders = m.Status.Orders; m.DeletionTimestamp != nil && orders.Disposal == v1alpha1.Keep {
		return objects.Never, v.release(ctx)
	}
	failure := v.work(ctx)
	if failure == nil && m.DeletionTimestamp != nil && orders.Disposal == v1alpha1.Destroy {
		return objects.Never, v.release(ctx)
	}
	v.report().Message = objects.Line(failure)
	if err := v.save(ctx); err != nil || failure == nil {
		return 0, client.IgnoreNotFound(err)
	}
	if _, waits := errors.AsType[errWait](failure); waits || !v.record.Started || m.DeletionTimestamp != nil {
		return min(max(time.Since(cmp.Or(m.DeletionTimestamp, &m.CreationTimestamp).Time)/10, time.Second), p.Period), nil
	}
	return 0, nil
}

func (v *vm) release(ctx context.Context) error {
	v.ledger.forget(v.machine)
	if err := v.Fresh.Get(ctx, client.ObjectKeyFromObject(v.machine), v.machine); err != nil {
		return client.IgnoreNotFound(err)
	}
	return v.Release(ctx, v.machine, finalizer)
}

func (v *vm) save(ctx context.Context) error {
	report := v.report()
	if report.Record, report.Place = nil, ""; v.record != (record{}) {
		report.Record, _ = json.Marshal(v.record) // Those types cannot fail.
		report.Place = fmt.Sprintf("VM %d on %s", v.record.ID, v.record.Node)
	}
	if objects.Same(v.saved.Status.Infrastructure, *report) {
		return nil
	}
	err := v.SaveStatus(ctx, v.saved, kinds.Copy(v.machine))
	if err == nil {
		v.saved = kinds.Copy(v.machine)
	}
	return err
}

func (v *vm) work(ctx context.Context) (err error) {
	m := v.machine
	if v.site, err = v.sites.of(ctx, v.API, m); err == nil {
		v.inventory, err = v.look(ctx, v.Period)
	}
	if m.DeletionTimestamp != nil && m.Status.Orders.Disposal == v1alpha1.Destroy {
		if err == nil {
			return v.destroy(ctx)
		} else if v.record.ID == 0 && !m.Status.Orders.Create && m.Annotations[v1alpha1.AdoptedAnnotation] == "" {
			// Nothing was made, so a deployment whose credential has never worked can go.
			return nil
		}
	}
	if err == nil {
		v.spec, err = readSpec(m.Spec.Make)
	}
	if err == nil {
		err = v.survey(ctx)
	}
	switch {
	case err != nil && v.record.Started && v.report().State != v1alpha1.Lost:
		v.report().State = v1alpha1.Unknown
		return err
	case err != nil:
		return err
	case v.record.Started:
		return v.follow(ctx)
	}
	return v.create(ctx)
}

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
