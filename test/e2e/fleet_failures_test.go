package e2e

import (
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	kcm "atoll.dev/atoll/api/kcm/v1beta1"
	"atoll.dev/atoll/internal/fleet/infra/proxmox/pve"
	"atoll.dev/atoll/internal/lab"
	"atoll.dev/atoll/test/proxmoxsim"
)

// unlucky is a fleet whose VMs do not boot, and whose Proxmox goes wrong.
type unlucky struct {
	*fleet
	sim *proxmoxsim.Sim
}

// A machine that does not boot looks dead, so these would stop all repair.
const anyway = v1alpha1.RepairAnywayAnnotation

func TestFleetFailures(t *testing.T) {
	t.Parallel()
	f := newFleet(t, false)
	u := unlucky{f, f.proxmox.sim}
	step := steps(t)
	for _, s := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"AStrangerTakesTheID", u.stolenID}, {"ClonesCollide", u.collisions}, {"KilledAtEachCall", u.killed}, {"DHCP", u.dhcp}, {"NoSharedStorage", u.localStorage},
		{"DoubtChangesNothing", u.doubt}, {"AnotherProxmox", u.anotherProxmox}, {"MovedOrCopied", u.movedOrCopied}, {"RepairIsBounded", u.bounded}, {"SweptAway", u.swept}, {"TheManagerIsRestored", u.restored},
	} {
		step(s.name, func(t *testing.T) {
			defer u.sim.Inject(proxmoxsim.Faults{})
			s.run(t)
		})
	}
}

// changes counts the calls so far that change something.
func (u unlucky) changes() (n int) {
	for call, count := range u.sim.Calls() {
		if !strings.HasPrefix(call, "GET") {
			n += count
		}
	}
	return n
}

// unchanged fails if the manager changes any VM during work, or in the periods after it.
func (u unlucky) unchanged(t *testing.T, work func()) {
	t.Helper()
	before := u.changes()
	work()
	u.afterPeriods(t, 2)
	equal(t, "the number of changes", u.changes(), before)
}

func (u unlucky) vm(id int) proxmoxsim.VM {
	all := u.sim.VMs()
	return append(slices.DeleteFunc(all, func(vm proxmoxsim.VM) bool { return vm.ID != id }), proxmoxsim.VM{})[0]
}

func (u unlucky) stolenID(t *testing.T) {
	stranger := proxmoxsim.VM{ID: 100, Node: "pve1", Config: map[string]string{"name": "payroll"}}
	var failed, stuck atomic.Bool
	u.sim.Inject(proxmoxsim.Faults{
		Task: func(kind string, _ int) string {
			return map[bool]string{true: "no space left on device"}[kind == "qmclone" && !failed.Swap(true) || kind == "qmdestroy" && stuck.Load()]
		},
		Ended: func(kind string, _ int, status string) {
			if kind == "qmclone" && strings.HasPrefix(status, "no space") {
				u.sim.Put(stranger)
			}
		},
	})
	d := u.onProxmox(t, named("a"), "proxmox-atoll", 1, 0, "nameservers: [192.0.2.53], proxmox: {gateway: 192.0.2.1}, controlPlane: {network: vmbr1, vlan: 7, cpus: 3}")
	config := u.proxmox.config(t, d.awaitVMs(t, 1)[0])
	must(t, containing(fmt.Sprint(config), "ipconfig0:ip=192.0.2.20/24,gw=192.0.2.1 ", "firewall=1,bridge=vmbr1,tag=7", "cores:3", "memory:4096", "size=30G", "ciupgrade:0", "nameserver:192.0.2.53"))

	stuck.Store(true)
	must(t, u.api.Delete(t.Context(), d.object()))
	d.await(t, kcm.Deleting, "it cannot be destroyed", "no space left")
	stuck.Store(false)
	d.remove(t)
	must(t, unless(maps.Equal(u.vm(100).Config, stranger.Config) && !u.vm(100).Running, "the stranger's VM is now %+v", u.vm(100)))
}

func (u unlucky) collisions(t *testing.T) {
	var calls, tasks atomic.Int32
	u.sim.Inject(proxmoxsim.Faults{
		Before: func(c proxmoxsim.Call) *proxmoxsim.Refusal {
			if !strings.HasSuffix(c.Route, "/clone") {
				return nil
			}
			switch n := calls.Add(1); n {
			case 1, 4:
				// Somebody else has been told the same ID, and is quicker.
				u.sim.Put(proxmoxsim.VM{ID: pve.Scalar(c.Parameters["newid"]).Int(), Node: "pve2", Config: map[string]string{"name": fmt.Sprint("other", n)}})
			case 2, 6:
				return &proxmoxsim.Refusal{Status: http.StatusInternalServerError, Reason: "can't lock file '/var/lock/qemu-server/lock-9000.conf' - got timeout"}
			}
			return nil
		},
		Task: func(kind string, _ int) string {
			return map[bool]string{true: "can't lock file '/var/lock/pve-manager/pve-storage-ceph' - got timeout"}[kind == "qmclone" && tasks.Add(1)%3 == 0]
		},
	})
	b, c := u.onProxmox(t, named("b"), "proxmox-atoll", 3, 2), u.onProxmox(t, named("c"), "proxmox-atoll", 1, 2)
	addresses := map[string]bool{}
	for _, m := range slices.Concat(b.awaitVMs(t, 5), c.awaitVMs(t, 3)) {
		addresses[m.Status.Infrastructure.Address] = true
	}
	equal(t, "the number of addresses", len(addresses), 8)
	b.remove(t)
	c.awaitVMs(t, 3)
	c.remove(t)
	equal(t, "the others' VMs", fmt.Sprint(u.proxmox.names(t, "other")), "[other1 other4]")
}

func (u unlucky) killed(t *testing.T) {
	before, kills := len(u.sim.VMs()), u.killAtEachStep(t)
	d := u.onProxmox(t, named("d"), "proxmox-atoll", 1, 1)
	d.awaitVMs(t, 2)
	equal(t, "the number of VMs", len(u.sim.VMs()), before+2)
	d.remove(t)
	equal(t, "the number of VMs", len(u.sim.VMs()), before)
	must(t, containing(strings.Join(kills(), ";"), "before clone", "after clone", "the end of qmclone", "after resize", "before config", "after config", "after start", "after stop", "the end of qmdestroy"))
}

func (u unlucky) dhcp(t *testing.T) {
	d := u.onProxmox(t, named("e"), "proxmox-atoll", 1, 0, "proxmox: {addresses: null}")
	d.await(t, kcm.Ready, "False", "install qemu-guest-agent in the template, or give static addresses")
	first := d.machines(t)[0]
	d.set(t, "controlPlane: {vmTemplate: debian-agent}")
	m := d.awaitVMs(t, 1, first.Name)[0]
	equal(t, "the address", m.Status.Infrastructure.Address, fmt.Sprint("192.0.2.", 100+vmOf(t, m).ID%100))
	d.remove(t)
}

func (u unlucky) localStorage(t *testing.T) {
	used := proxmoxsim.Template(9101, "pve1", "local", "local-lvm")
	used.Config["tags"] = "atoll-0123456789abcdef"
	u.sim.Put(used)
	d := u.onProxmox(t, named("f"), "proxmox-atoll", 3, 0, "controlPlane: {vmTemplate: local}, proxmox: {nodes: [pve2, pve3], full: true, storage: local-lvm}")
	d.await(t, kcm.Ready, "False", "the template 9101 was a machine of a cluster")
	u.sim.Put(proxmoxsim.Template(9101, "pve1", "local", "local-lvm"))
	d.await(t, kcm.Ready, "False", "give each node one of that name")
	u.sim.Put(proxmoxsim.Template(9102, "pve2", "local", "local-lvm"), proxmoxsim.Template(9103, "pve3", "local", "local-lvm"))
	nodes := map[string]bool{}
	for _, m := range d.awaitVMs(t, 3) {
		nodes[u.vm(vmOf(t, m).ID).Node] = true
	}
	equal(t, "the nodes", fmt.Sprint(nodes), "map[pve2:true pve3:true]")
	d.remove(t)
}

func (d deployed) awaitStates(t *testing.T, want string) {
	t.Helper()
	d.until(t, patience, func() error {
		var states []string
		for _, m := range d.machines(t) {
			states = append(states, string(m.Status.Infrastructure.State))
		}
		slices.Sort(states)
		return unless(strings.Join(states, " ") == want, "the states are %q", states)
	})
}

func (u unlucky) doubt(t *testing.T) {
	d := u.onProxmox(t, named("g"), "proxmox-atoll", 1, 1)
	d.annotate(t, anyway, true)
	machines := d.awaitVMs(t, 2)
	for _, faults := range []proxmoxsim.Faults{
		{Before: func(proxmoxsim.Call) *proxmoxsim.Refusal {
			return &proxmoxsim.Refusal{Status: 502, Reason: "Bad Gateway"}
		}},
		{Denied: func(_, privilege string) bool { return privilege == "VM.Audit" }},
	} {
		u.unchanged(t, func() {
			u.sim.Inject(faults)
			d.awaitStates(t, "Unknown Unknown")
		})
		u.sim.Inject(proxmoxsim.Faults{})
		d.awaitStates(t, "Running Running")
	}
	u.unchanged(t, func() {
		node := vmOf(t, machines[0]).Node
		u.sim.SetOnline(node, false)
		defer u.sim.SetOnline(node, true)
		d.awaitStates(t, "Running Unknown")
		u.afterPeriods(t, 2)
	})
	equal(t, "the machines", fmt.Sprint(machineNames(d.awaitVMs(t, 2))), fmt.Sprint(machineNames(machines)))
	d.remove(t)
}

func (u unlucky) anotherProxmox(t *testing.T) {
	server := u.site.host(t, lab.HostSpec{Name: "other"})
	other, err := proxmoxsim.New(nil, []net.IP{server.Address().AsSlice()}, "pve1")
	must(t, err)
	go other.Serve(server.listen(t, ":8006"))
	login := func(secret map[string]string) {
		must(t, u.api.Update(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "pve"}, StringData: secret}))
	}
	defer login(u.proxmox.Secret)
	d := u.onProxmox(t, named("l"), "proxmox-atoll", 1, 1)
	d.annotate(t, v1alpha1.RepairPausedAnnotation, true)
	worker := d.awaitVMs(t, 2)[1]

	login(map[string]string{"url": fmt.Sprintf("https://%s:8006", server.Address()), "token": proxmoxsim.TokenID, "secret": proxmoxsim.Secret, "root_ca": other.RootCA})
	d.awaitStates(t, "Unknown Unknown")
	must(t, containing(u.controller.atoll(t, "fleet", "status"), "set the credential's url back"))
	u.kubectl(t, "annotate", "machine", worker.Name, v1alpha1.GoneAnnotation+"=true")
	d.awaitStates(t, "Lost Unknown")

	login(map[string]string{"url": "https://127.0.0.1:1", "token": proxmoxsim.TokenID, "secret": proxmoxsim.Secret})
	u.until(t, patience, func() error { return containing(u.controller.atoll(t, "fleet", "status"), "cannot reach Proxmox") })
	never := u.onProxmox(t, named("m"), "proxmox-atoll", 1, 0)
	never.await(t, kcm.Ready, "False", "cannot reach Proxmox")
	never.remove(t)

	login(u.proxmox.Secret)
	d.awaitStates(t, "Running Running")
	d.remove(t)
}

func (u unlucky) movedOrCopied(t *testing.T) {
	d := u.onProxmox(t, named("h"), "proxmox-atoll", 1, 0)
	m := d.awaitVMs(t, 1)[0]
	moved, twin := u.vm(vmOf(t, m).ID), u.vm(vmOf(t, m).ID)
	moved.Node, twin.ID = "pve3", 500
	u.unchanged(t, func() {
		u.sim.Put(moved)
		u.sim.Put(twin)
		eventually(t, func() error { return containing(d.machines(t)[0].Status.Infrastructure.Place, "on pve3") })
	})
	equal(t, "the number of machines", len(d.machines(t)), 1)
	must(t, u.api.Delete(t.Context(), d.object()))
	eventually(t, func() error { return unless(len(d.machines(t)) == 0, "a machine is left") })
	must(t, unless(maps.Equal(u.vm(500).Config, twin.Config) && u.vm(moved.ID).ID == 0, "the VMs are %+v", u.sim.VMs()))
	must(t, u.proxmox.hands.Destroy(t.Context(), pve.VM{Node: twin.Node, ID: 500}))
	d.remove(t)
}

func (u unlucky) bounded(t *testing.T) {
	d := u.onProxmox(t, named("i"), "proxmox-atoll", 1, 2, "repair: {perHour: 1}")
	machines := d.awaitVMs(t, 3)
	u.proxmox.stop(t, machines[1])
	u.proxmox.stop(t, machines[2])
	u.unchanged(t, func() { d.await(t, kcm.Ready, "False Failed", "3 of 3 machines look dead at once") })
	u.unchanged(t, func() {
		d.annotate(t, v1alpha1.RepairPausedAnnotation, true)
		d.annotate(t, anyway, true)
		d.await(t, kcm.Ready, "is stopped, and repair is paused")
	})
	d.annotate(t, v1alpha1.RepairPausedAnnotation, false)
	d.await(t, kcm.Ready, "the 1 repairs of this hour are used up")
	d.awaitStates(t, "Running Running Stopped")

	d.annotate(t, v1alpha1.ProtectAnnotation, true)
	must(t, containing(fmt.Sprint(u.api.Delete(t.Context(), d.object())), "it is protected"))
	d.annotate(t, v1alpha1.ProtectAnnotation, false)
	u.unchanged(t, func() {
		d.annotate(t, v1alpha1.PausedAnnotation, true)
		d.await(t, kcm.Ready, "it is paused")
		d.set(t, "workersNumber: 3")
		must(t, u.api.Delete(t.Context(), d.object()))
		d.await(t, kcm.Deleting, "it is paused")
	})
	d.annotate(t, v1alpha1.PausedAnnotation, false)
	d.remove(t)
}

func (u unlucky) swept(t *testing.T) {
	key := client.ObjectKey{Namespace: "team", Name: "j"}
	u.grant(t, key.Namespace)
	d := u.onProxmox(t, key, "proxmox-atoll", 1, 2)
	names := fmt.Sprint(machineNames(d.awaitVMs(t, 3)))
	again := func() { u.onProxmox(t, key, "proxmox-atoll", 1, 2) }
	for _, sweep := range []func(){
		func() { u.kubectl(t, "delete", "crd", "machines."+v1alpha1.Group) },
		func() { u.kubectl(t, "delete", "crd", "clusters."+v1alpha1.Group, "machinepools."+v1alpha1.Group) },
		func() {
			u.kubectl(t, "delete", "crd", "clusterdeployments."+kcm.GroupVersion.Group)
			eventually(t, func() error { return u.api.DeleteAllOf(t.Context(), d.object(), client.InNamespace("none")) })
			again()
		},
		func() {
			u.kubectl(t, "delete", "namespace", key.Namespace)
			u.grant(t, key.Namespace)
			again()
		},
	} {
		u.unchanged(t, func() {
			sweep()
			d.await(t, kcm.HelmReleaseReady, "True")
			equal(t, "the machines", fmt.Sprint(machineNames(d.awaitVMs(t, 3))), names)
		})
	}
	d.remove(t)
}

func (u unlucky) restored(t *testing.T) {
	d := u.onProxmox(t, named("k"), "proxmox-atoll", 1, 1)
	d.annotate(t, anyway, true)
	old := d.awaitVMs(t, 2)
	archive := u.controller.atoll(t, "backup", "--save-path=-")
	u.proxmox.destroy(t, old[1])
	d.set(t, "workersNumber: 3")
	names := fmt.Sprint(machineNames(d.awaitVMs(t, 4, old[1].Name)))
	cut(t, u.controller)

	second := u.site.host(t, lab.HostSpec{Name: "second"})
	second.write(t, "/tmp/backup.tar.gz", archive)
	second.atoll(t, "restore", "/tmp/backup.tar.gz", "--config-out", configFile)
	u.unchanged(t, func() {
		u.serve(t, second)
		u.stock(t, "first.kit")
		d.await(t, kcm.Ready, "False Failed", "some of them adopted")
		equal(t, "the machines", fmt.Sprint(machineNames(d.awaitVMs(t, 4))), names)
	})
	d.set(t, "workersNumber: 3")
	d.await(t, kcm.Ready, "False Progressing")
	equal(t, "the machines", fmt.Sprint(machineNames(d.awaitVMs(t, 4))), names)
	d.remove(t)
}
