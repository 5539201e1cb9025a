package proxmox

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	"atoll.dev/atoll/internal/fleet/infra/proxmox/pve"
	"atoll.dev/atoll/internal/fleet/objects"
)

// survey looks for VMs of the cluster that no Machine knows of, as after a restore of the manager.
// It comes before any machine is called Pending or Lost, so that none is made in the place of one that exists.
func (v *vm) survey(ctx context.Context) error {
	machines, err := objects.List[v1alpha1.Machine](ctx, v.API, objects.Of(v.cluster), client.UnsafeDisableDeepCopy)
	if err != nil {
		return err
	}
	// A VM has its tag only once it is configured, and its name before that.
	suspects := v.inventory.Where("qemu", func(row pve.Resource) bool {
		tags := strings.ToLower(string(row.Tags))
		return strings.Contains(tags, v.tag()) || !anyTag.MatchString(tags) && strings.HasPrefix(string(row.Name), v.cluster.Name+"-")
	})
	for _, row := range suspects {
		who := suspect{v.mark, row.VMID, row.Name, row.Tags}
		knows := func(m *v1alpha1.Machine) bool {
			// The inventory has no name for a VM whose node is offline.
			return recordOf(m).ID == row.VMID.Int() && (row.Name == "" || m.Name == string(row.Name))
		}
		if row.Lock == "clone" || row.Template.Int() != 0 || knows(v.machine) || v.isForeign(who, false) ||
			slices.ContainsFunc(machines, func(m *v1alpha1.Machine) bool { return m.UID != v.machine.UID && knows(m) }) {
			continue
		}
		config, err := v.Config(ctx, row.VM())
		switch d := deedIn(config, row.VMID.Int()); {
		case pve.NotThere(err):
		case err != nil && slices.Contains(pve.Tags(row.Tags), v.tag()):
			return fmt.Errorf("the VM %s may be one of this cluster's, and cannot be read: %w", row.VMID, err)
		case err != nil:
		case d.Mark != v.mark:
			v.isForeign(who, true)
		case d.Machine == v.machine.Name && d.ID != v.record.ID && !v.record.Started:
			v.record = record{ID: d.ID, Node: row.Node, Address: d.Address, Server: v.URL(), Started: row.Status == "running" || slices.Contains(pve.Tags(config["tags"]), v.tag())}
		case !slices.ContainsFunc(machines, func(m *v1alpha1.Machine) bool { return m.Name == d.Machine }):
			if err := v.adopt(ctx, d); err != nil {
				return err
			}
		}
	}
	return nil
}

// adopt writes the Machine of a VM. That one's own pass then finds the VM by its name.
func (v *vm) adopt(ctx context.Context, d deed) error {
	pool := &v1alpha1.MachinePool{}
	if d.Pool == "" || v.machine.DeletionTimestamp != nil {
		return nil
	} else if err := v.Get(ctx, client.ObjectKey{Namespace: v.cluster.Namespace, Name: d.Pool}, pool); err != nil {
		v.Events.Eventf(v.machine, corev1.EventTypeWarning, "StrayVM", "the VM %d is of this cluster's pool %s, which is not declared; it is left as it is", d.ID, d.Pool)
		return client.IgnoreNotFound(err)
	}
	m := &v1alpha1.Machine{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: pool.Namespace, Name: d.Machine, Labels: objects.Labels(v.cluster.Name), Finalizers: []string{finalizer},
			Annotations: map[string]string{v1alpha1.AdoptedAnnotation: strconv.FormatInt(pool.Generation, 10)},
		},
		Spec: v1alpha1.MachineSpec{Pool: pool.Name, Make: pool.Spec.Make},
	}
	err := v.Create(ctx, m)
	if err == nil {
		v.Events.Eventf(m, corev1.EventTypeNormal, "MachineAdopted", "the VM %d is this cluster's, and had no Machine", d.ID)
	}
	return client.IgnoreAlreadyExists(err)
}
