// Package proxmox is the provider of VMs of Proxmox VE.
package proxmox

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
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
