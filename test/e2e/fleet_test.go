package e2e

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	kcm "atoll.dev/atoll/api/kcm/v1beta1"
	"atoll.dev/atoll/internal/fleet/objects"
	"atoll.dev/atoll/test/proxmoxsim"
)

// life takes one deployment through all that can happen to it.
type life struct {
	deployed
	distribution         string
	controllers, workers int
	// next is the version in the second kit, which stockNext makes.
	next      string
	stockNext func(*testing.T)
}

// pushNginx returns the flags that put the sample's image into a kit, as the manager then reaches it.
func (f *fleet) pushNginx(t *testing.T) (image string, flags []string) {
	registry := f.site.registry(t, registrySpec{tls: true})
	registry.trust(t, f.controller)
	image = registry.push(t, "nginx.tar", "shop/web:1")
	return image, []string{"--ca-file", registryCAFile, "--image", image}
}

func TestFleetOfAtoll(t *testing.T) {
	f, next := newFleet(t, true), laterBuild(t, "next")
	image, withImage := f.pushNginx(t)
	f.stock(t, "first.kit", withImage...)
	l := &life{deployed: deployed{f, named("shop")}, distribution: "atoll", controllers: 3, workers: 2, next: next.version, stockNext: func(t *testing.T) {
		must(t, f.controller.WriteFile("/tmp/next", next.content, 0o755))
		f.stock(t, "second.kit", append(withImage, "--executable", "/tmp/next")...)
	}}
	l.run(t, image)
}

func TestFleetOfK3s(t *testing.T) {
	f := newFleet(t, true)
	image, withImage := f.pushNginx(t)
	_, first := k3sRelease(t, f.controller, 1)
	next, second := k3sRelease(t, f.controller, 2)
	f.stock(t, "first.kit", slices.Concat(withImage, first)...)
	l := &life{deployed: deployed{f, named("shop")}, distribution: "k3s", controllers: 3, workers: 1, next: next, stockNext: func(t *testing.T) {
		f.stock(t, "second.kit", slices.Concat(withImage, second)...)
	}}
	l.run(t, image)
}

func (l *life) run(t *testing.T, image string) {
	step := steps(t)
	step("IsMade", func(t *testing.T) {
		l.create(t)
		l.settled(t, 0)
		l.deployNginx(t, image)
		nodes := map[string]bool{}
		for _, m := range l.machines(t)[:l.controllers] {
			nodes[vmOf(t, m).Node] = true
		}
		must(t, unless(l.proxmox.sim == nil || len(nodes) == l.controllers, "the controllers share the nodes %v", nodes))
		must(t, containing(l.controller.atoll(t, "fleet", "status"), "default/shop", "shop-cp", "shop-md-", "VM 100 on"))
		must(t, containing(l.controller.atoll(t, "fleet", "kubeconfig", "shop"), "https://"+l.proxmox.VirtualIP+":6443"))
	})
	identity := l.identity(t)
	for _, s := range []struct {
		name string
		run  func(*testing.T)
	}{{"Scales", l.scales}, {"RepairsHosts", l.repairsHosts}, {"ReplacesWhatIsDestroyed", l.replaces}, {"IsUpdatedInPlace", l.updates}} {
		step(s.name, func(t *testing.T) {
			s.run(t)
			l.servesNginx(t)
			equal(t, "the cluster", l.identity(t), identity)
		})
	}
	step("IsDeleted", func(t *testing.T) { l.remove(t) })
	step("IsMadeAgainWhileTheManagerIsKilled", func(t *testing.T) {
		if l.workers = 1; l.distribution == "k3s" {
			l.controllers = 1
		}
		kills := l.killAtEachStep(t)
		l.create(t)
		l.settled(t, 0)
		killed := kills()
		t.Log("the manager was killed at:", strings.Join(killed, "; "))
		must(t, containing(strings.Join(killed, ";"), "uploading", "founding the cluster", "joining"))
		must(t, unless(l.identity(t) != identity, "it is the old cluster"))
		l.deployNginx(t, image)
		l.remove(t)
	})
}

func (l *life) create(t *testing.T) {
	l.onProxmox(t, l.key, "proxmox-"+l.distribution, l.controllers, l.workers, labFlags(l.distribution), "controlPlaneEndpointIP: "+l.proxmox.VirtualIP, "repair: {perHour: 20}")
}

// settled waits for the cluster, with so many more workers than at first.
func (l *life) settled(t *testing.T, more int, gone ...string) []*v1alpha1.Machine {
	t.Helper()
	l.awaitReady(t, l.controllers+l.workers+more, gone...)
	machines := l.awaitVMs(t, l.controllers+l.workers+more, gone...)
	for _, m := range machines {
		equal(t, "what the stand-in for K3s has against "+m.Name, l.onMachine(t, m, "cat /var/log/k3s-standin.violations 2>/dev/null || true"), "")
	}
	return machines
}

func (d deployed) deployNginx(t *testing.T, image string) {
	manifest, err := os.ReadFile("../../examples/web.yaml")
	must(t, err)
	d.controller.write(t, "/tmp/web.yaml", strings.Replace(string(manifest), "atoll.test/nginx:1", image, 1))
	d.controller.write(t, "/tmp/child.conf", d.kubectl(t, "get", "secret", d.key.Name+"-kubeconfig", "-o", "go-template={{.data.value | base64decode}}"))
	d.kubectl(t, "--kubeconfig=/tmp/child.conf", "apply", "-f", "/tmp/web.yaml")
	d.servesNginx(t)
}

func (d deployed) servesNginx(t *testing.T) {
	t.Helper()
	eventually(t, func() error {
		page, err := d.child(t).CoreV1().Services(namespace).ProxyGet("http", "web", "http", "/", nil).DoRaw(t.Context())
		return wrap(fmt.Sprint(err), containing(string(page), "web-"))
	})
}

func (l *life) scales(t *testing.T) {
	before := machineNames(l.machines(t))
	l.set(t, fmt.Sprint("workersNumber: ", l.workers+1))
	l.settled(t, 1)
	l.set(t, fmt.Sprint("workersNumber: ", l.workers))
	equal(t, "the machines", fmt.Sprint(machineNames(l.settled(t, 0))), fmt.Sprint(before))
}

func (l *life) repairsHosts(t *testing.T) {
	machines := l.machines(t)
	controller, worker := machines[1], machines[l.controllers]
	service, config := "k0sworker", "/etc/k0s/k0s.yaml"
	if l.distribution == "k3s" {
		service, config = "k3s-agent", "/etc/rancher/k3s/config.yaml"
	}
	l.onMachine(t, worker, "systemctl stop "+service)
	l.awaitEvent(t, "HostRepaired", worker.Name+": start the service")
	l.settled(t, 0)

	written := l.onMachine(t, controller, "cat "+config+"; echo 'debug: true' >>"+config)
	l.awaitEvent(t, "HostRepaired", controller.Name+": ")
	l.settled(t, 0)
	equal(t, "the config", l.onMachine(t, controller, "cat "+config), written)
	if l.distribution == "k3s" {
		return
	}

	l.proxmox.stop(t, worker)
	l.awaitEvent(t, "MachineStarted", worker.Name)
	l.settled(t, 0)
	l.proxmox.resize(t, worker, "5")
	l.awaitEvent(t, "MachineResized", worker.Name+" has 5 CPUs and not 2")
	equal(t, "the machines", fmt.Sprint(machineNames(l.settled(t, 0))), fmt.Sprint(machineNames(machines)))
	equal(t, "the CPUs", l.proxmox.config(t, worker).CPUs(), 2)
}

func (l *life) replaces(t *testing.T) {
	machines := l.machines(t)
	founder := machines[slices.IndexFunc(machines, func(m *v1alpha1.Machine) bool {
		return strings.Contains(l.controller.log(t), `founding the cluster\" cluster=default/shop machine=`+m.Name)
	})]
	for _, m := range []*v1alpha1.Machine{machines[l.controllers], founder} {
		l.proxmox.destroy(t, m)
		l.awaitEvent(t, "MachineReplaced", m.Name+": it is gone")
		l.settled(t, 0, m.Name)
	}
}

func (l *life) updates(t *testing.T) {
	before := l.machines(t)
	l.stockNext(t)
	l.set(t, fmt.Sprintf("%s: {version: '%s'}", map[string]string{"atoll": "k0s", "k3s": "k3s"}[l.distribution], l.next))
	after := l.settled(t, 0)
	equal(t, "the machines", fmt.Sprint(machineNames(after)), fmt.Sprint(machineNames(before)))
	for _, m := range after {
		must(t, containing(l.onMachine(t, m, "k0s version 2>/dev/null || k3s --version"), l.next))
	}
}

// killAtEachStep kills the manager once at each kind of call to Proxmox that changes something, before
// and after its effect, and once at each kind of work on a host. Its result stops that, and lists the moments.
func (f *fleet) killAtEachStep(t *testing.T) (stop func() []string) {
	var mu sync.Mutex
	var killed []string
	// With a call under way, a manager that has just been killed for another machine's sake has died at this moment too.
	once := func(moment string, inCall bool) bool {
		mu.Lock()
		defer mu.Unlock()
		if slices.Contains(killed, moment) || !f.kill() && !inCall {
			return false
		}
		killed = append(killed, moment)
		return true
	}
	passed := func(moment string) bool {
		mu.Lock()
		defer mu.Unlock()
		return slices.Contains(killed, moment)
	}
	if sim := f.proxmox.sim; sim != nil {
		moment := func(when string, c proxmoxsim.Call) string { return when + c.Route[strings.LastIndex(c.Route, "/")+1:] }
		sim.Inject(proxmoxsim.Faults{
			Before: func(c proxmoxsim.Call) *proxmoxsim.Refusal {
				if c.Method != http.MethodGet && once(moment("before ", c), true) {
					return &proxmoxsim.Refusal{Status: 596, Reason: "Broken pipe"}
				}
				return nil
			},
			After: func(c proxmoxsim.Call) { _ = c.Method != http.MethodGet && once(moment("after ", c), true) },
			Ended: func(kind string, _ int, _ string) {
				// The manager was killed when it asked for the task, which therefore lasts until it is back.
				moment := "the end of " + kind
				for ticks := time.Tick(100 * time.Millisecond); t.Context().Err() == nil && !passed(moment) && !once(moment, false); {
					<-ticks
				}
			},
		})
	}
	ctx, cancel := context.WithCancel(t.Context())
	var watching sync.WaitGroup
	watching.Go(func() {
		for ticks := time.Tick(100 * time.Millisecond); ctx.Err() == nil; <-ticks {
			machines, _ := objects.List[v1alpha1.Machine](ctx, f.api)
			for _, m := range machines {
				if doing, _, _ := strings.Cut(m.Status.Node.Message, " ("); doing != "" && !strings.HasPrefix(doing, "it ") {
					once(doing, false)
				}
			}
		}
	})
	return func() []string {
		cancel()
		watching.Wait()
		if f.proxmox.sim != nil {
			f.proxmox.sim.Inject(proxmoxsim.Faults{})
		}
		return killed
	}
}

// TestFleetOfOne has a lone controller, whose loss is the cluster's.
func TestFleetOfOne(t *testing.T) {
	t.Parallel()
	f := newFleet(t, true)
	d := f.onProxmox(t, named("till"), "proxmox-atoll", 1, 1, labFlags("atoll"), "controlPlane: {runPods: false}, backup: {disabled: true}, k0s: {config: {localStorage: {enabled: true}}}")
	machines := d.awaitReady(t, 2)
	identity := d.identity(t)
	step := steps(t)
	step("AVolumeTakesConsent", func(t *testing.T) {
		worker, child := machines[1], d.child(t)
		child.volumeClaim(t, "rows", "local-path", func(c *corev1.PersistentVolumeClaim) {
			metav1.SetMetaDataAnnotation(&c.ObjectMeta, "volume.kubernetes.io/selected-node", worker.Name)
		})
		child.awaitVolume(t, "rows")
		d.set(t, fmt.Sprintf("worker: {vmTemplate: %q}", f.proxmox.Templates[1]))
		d.until(t, fleetPatience, func() error { return d.says(t, kcm.Ready, "False Failed", worker.Name+" is to go", "default/rows") })
		d.awaitVMs(t, 3)
		f.kubectl(t, "annotate", "machine", worker.Name, v1alpha1.AbandonVolumesAnnotation+"=true")
		machines = d.awaitReady(t, 2, worker.Name)
		must(t, unless(f.proxmox.sim == nil || f.onMachine(t, machines[1], "cat /etc/template") == f.proxmox.Templates[1], "the worker has the old template"))
	})
	step("ANewSizeKeepsTheMachine", func(t *testing.T) {
		d.set(t, "worker: {memory: 5120}")
		d.awaitEvent(t, "MachineResized", machines[1].Name+" has 4096 MiB and not 5120")
		equal(t, "the worker", d.awaitReady(t, 2)[1].Name, machines[1].Name)
		equal(t, "the memory", f.proxmox.config(t, machines[1]).MemoryMiB(), 5120)
	})
	step("ANewTemplateReplacesTheOnlyController", func(t *testing.T) {
		d.set(t, fmt.Sprintf("controlPlane: {vmTemplate: %q}", f.proxmox.Templates[1]))
		machines = d.awaitReady(t, 2, machines[0].Name)
		equal(t, "the cluster", d.identity(t), identity)
	})
	step("IsRestoredFromItsLastBackup", func(t *testing.T) {
		must(t, put(t.Context(), d.child(t), "receipt", "1"))
		d.set(t, "backup: {disabled: false}")
		eventually(t, func() error {
			return containing(f.kubectl(t, "get", "cluster", "till", "-o", "jsonpath={.status.backup}"), dataDir+"/backups/fleet/default/till/atoll_")
		})
		backups := dataDir + "/backups/fleet/default/till"
		d.set(t, "backup: {disabled: true}")
		d.awaitReady(t, 2)
		must(t, os.Rename(f.controller.Path(backups), f.controller.Path(backups+".away")))
		f.proxmox.destroy(t, machines[0])
		d.await(t, kcm.Ready, "False Failed", "the manager has no backup; no empty cluster is made")
		equal(t, "the machines", fmt.Sprint(machineNames(d.machines(t))), fmt.Sprint(machineNames(machines)))

		must(t, os.Rename(f.controller.Path(backups+".away"), f.controller.Path(backups)))
		after := d.awaitReady(t, 2, machines[0].Name)
		d.awaitEvent(t, "Restoring", "atoll_")
		equal(t, "the worker", after[1].Name, machines[1].Name)
		_, err := d.child(t).CoreV1().ConfigMaps(namespace).Get(t.Context(), "receipt", metav1.GetOptions{})
		must(t, err)
	})
	d.remove(t)
}
