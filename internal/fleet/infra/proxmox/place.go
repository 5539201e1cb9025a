package proxmox

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	"atoll.dev/atoll/internal/fleet/infra/proxmox/pve"
	"atoll.dev/atoll/internal/fleet/objects"
)

// ledger gives out IDs and addresses one at a time.
type ledger struct {
	mu sync.Mutex
	// recent are the records that this process has made, which the cache may not have yet.
	recent map[types.UID]record
}

func (l *ledger) forget(m *v1alpha1.Machine) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.recent, m.UID)
}

// sources returns, for each node that can have a VM, the template to clone it from.
func (s spec) sources(ctx context.Context, api *pve.Client, inventory pve.Inventory) (map[string]pve.VM, error) {
	online := func(node string) bool {
		return len(inventory.Where("node", func(r pve.Resource) bool { return r.Node == node && r.Status == "online" })) > 0
	}
	templates := inventory.Where("qemu", func(r pve.Resource) bool {
		return r.Template.Int() == 1 && (string(r.Name) == s.Template || string(r.VMID) == s.Template) && online(r.Node)
	})
	if len(templates) == 0 {
		return nil, fmt.Errorf("the token sees no template %s on a node that is online; `atoll fleet check` says more", s.Template)
	}
	for _, template := range templates {
		// A clone would inherit it, and pass for one that is configured.
		if tag := anyTag.FindString(string(template.Tags)); tag != "" {
			return nil, fmt.Errorf("the template %s was a machine of a cluster; make one that has never been a node, and has no tag %s", template.VMID, tag)
		}
	}
	config, err := api.Config(ctx, templates[0].VM())
	if err != nil {
		return nil, err
	}
	isLocal := func(storage string) bool {
		return len(inventory.Where("storage", func(r pve.Resource) bool { return string(r.Storage) == storage && r.Shared.Int() == 1 })) == 0
	}
	travels := !slices.ContainsFunc(config.Drives(), func(drive string) bool { return isLocal(config.Storage(drive)) }) && (s.Storage == "" || !isLocal(s.Storage))
	sources := map[string]pve.VM{}
	for _, node := range inventory.Where("node", func(r pve.Resource) bool {
		return online(r.Node) && (len(s.Nodes) == 0 || slices.Contains(s.Nodes, r.Node))
	}) {
		switch own := slices.DeleteFunc(slices.Clone(templates), func(t pve.Resource) bool { return t.Node != node.Node }); {
		case len(own) > 1:
			return nil, fmt.Errorf("the node %s has %d templates named %s; rename all but one, or give an ID", node.Node, len(own), s.Template)
		case len(own) == 1:
			sources[node.Node] = own[0].VM()
		case travels:
			sources[node.Node] = templates[0].VM()
		}
	}
	if len(sources) == 0 {
		return nil, fmt.Errorf("none of the nodes %q is online and has the template %s; put it on shared storage, or give each node one of that name", s.Nodes, s.Template)
	}
	return sources, nil
}

// reserve chooses the node, the ID and the address, and stores them.
func (v *vm) reserve(ctx context.Context, sources map[string]pve.VM) error {
	v.ledger.mu.Lock()
	defer v.ledger.mu.Unlock()
	machines, err := objects.List[v1alpha1.Machine](ctx, v.API, client.UnsafeDisableDeepCopy)
	if err != nil {
		return err
	}
	addresses, err := v.virtualIPs(ctx)
	if err != nil {
		return err
	}
	ids, peers, siblings := map[int]bool{}, map[string]int{}, map[string]int{}
	for _, r := range v.ledger.recent {
		ids[r.ID], addresses[r.Address] = true, true
	}
	for _, m := range machines {
		r := cmp.Or(recordOf(m), v.ledger.recent[m.UID])
		if m.UID == v.machine.UID {
			continue
		} else if objects.ClusterOf(m) == v.cluster && r.ID == 0 && m.Annotations[v1alpha1.AdoptedAnnotation] != "" {
			return errWait("the address of the adopted " + m.Name + " is not known yet")
		}
		ids[r.ID], addresses[r.Address], addresses[m.Status.Infrastructure.Address] = true, true, true
		if objects.ClusterOf(m) == v.cluster && m.Status.Node.Leaving == "" {
			if siblings[r.Node]++; m.Spec.IsController() == v.machine.Spec.IsController() {
				peers[r.Node]++
			}
		}
	}
	r := record{Server: v.URL()}
	for node := range sources {
		// The loss of one node then costs the fewest controllers.
		if r.Node == "" || cmp.Or(peers[node]-peers[r.Node], siblings[node]-siblings[r.Node], strings.Compare(node, r.Node)) < 0 {
			r.Node, r.Source = node, sources[node].Node
		}
	}
	if len(v.spec.pool) > 0 {
		if err := v.addressesOfStrays(ctx, ids, addresses); err != nil {
			return err
		}
		address := v.spec.freeAddress(addresses)
		if r.Address = address.String(); !address.IsValid() {
			return fmt.Errorf("all of the addresses %q are taken; add some, as a replacement needs one to spare", v.spec.Addresses)
		}
	}
	if r.ID, err = v.freeID(ctx, ids); err != nil {
		return err
	}
	if v.ledger.recent == nil {
		v.ledger.recent = map[types.UID]record{}
	}
	v.ledger.recent[v.machine.UID], v.record = r, r
	return v.save(ctx)
}

func (v *vm) virtualIPs(ctx context.Context) (map[string]bool, error) {
	clusters, err := objects.List[v1alpha1.Cluster](ctx, v.API, client.UnsafeDisableDeepCopy)
	addresses := map[string]bool{}
	for _, c := range clusters {
		address, _, _ := strings.Cut(c.Spec.VirtualIP, "/")
		addresses[address] = true
	}
	return addresses, err
}

// addressesOfStrays adds those of the fleet's VMs that have no Machine, such as the ones of a namespace that was deleted.
func (v *vm) addressesOfStrays(ctx context.Context, known map[int]bool, addresses map[string]bool) error {
	for _, row := range v.inventory.Where("qemu", func(r pve.Resource) bool {
		return anyTag.MatchString(string(r.Tags)) && !known[r.VMID.Int()] && r.Status != "unknown"
	}) {
		config, err := v.Config(ctx, row.VM())
		address, _, _ := strings.Cut(pve.Property(config["ipconfig0"], "ip"), "/")
		if addresses[address] = true; err != nil && !pve.Certain(err) {
			return err
		}
	}
	return nil
}

func (v *vm) freeID(ctx context.Context, reserved map[int]bool) (id int, err error) {
	if id = v.spec.FirstID; id == 0 {
		id, err = v.NextID(ctx)
	}
	for id = max(id, 100); err == nil; id++ {
		if _, listed := v.inventory.Find(id); listed || reserved[id] {
			continue
		}
		var free bool
		if free, err = v.IsFree(ctx, id); free {
			return id, nil
		}
	}
	return 0, err
}
