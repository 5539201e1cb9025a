package e2e

import (
	"fmt"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"atoll.dev/atoll/test/figures"
	"atoll.dev/atoll/test/simnode"
)

const podsPerNode = 100

// BenchmarkScale grows one cluster of simulated nodes. The controller is real, and so are the Deployments and their scheduling.
func BenchmarkScale(b *testing.B) {
	table, cost := newTable(b, "Simulated nodes"), newTable(b, "CPU for one pod")
	c := subject{args: []string{"controller"}}.prepare(b)
	c.start(b)
	awaitHealthy(b, c.controller)
	config := c.controller.restConfig(b, c.controller.read(b, c.kubeconfig))
	config.ContentType, config.Timeout = runtime.ContentTypeProtobuf, 0
	address, nodes := netip.MustParseAddr("198.18.0.0"), 0
	var growing time.Duration
	times, memory := growth{table: table, name: "Time"}, growth{table: table, name: "Peak memory"}
	for _, size := range []int{10, 100, 200} {
		subject := fmt.Sprint(size, " nodes")
		add := func(name, unit string, value float64) {
			table.Add(figures.Figure{Name: name, Unit: unit}, subject, value)
		}
		began, added, spent := time.Now(), size-nodes, c.usagesWithNodes(b)
		for ; nodes < size; nodes++ {
			address = address.Next()
			must(b, simnode.Start(b.Context(), config, fmt.Sprint("simulated-", nodes), address))
		}
		for i := size - added; i < size; i++ {
			_, err := c.AppsV1().Deployments(namespace).Create(b.Context(), simulatedDeployment(fmt.Sprint("app-", i)), metav1.CreateOptions{})
			must(b, err)
		}
		peak := 0.0
		poll(b, 30*time.Minute, time.Second, func() error {
			peak = max(peak, summed(c.controller.usages(b)).pss)
			return c.hasReadyReplicas(b, size*podsPerNode)
		})
		growing += time.Since(began)
		addCPU(cost, subject, "µs", time.Duration(added*podsPerNode)*time.Microsecond, spent, c.usagesWithNodes(b))
		add("Until all pods are ready", "s", growing.Seconds())
		add("The controller's peak", "MiB", peak)

		time.Sleep(firstLook / 2)
		before := summed(c.controller.usages(b))
		time.Sleep(firstLook / 2)
		after := summed(c.controller.usages(b))
		must(b, c.hasReadyReplicas(b, size*podsPerNode))
		add("The controller 60 s later", "MiB", after.pss)
		add("Its CPU by then", "% of a core", 100*float64(after.cpu-before.cpu)/float64(firstLook/2))
		times.add(subject, size, growing.Seconds())
		memory.add(subject, size, peak)
	}
}

func (c *contender) usagesWithNodes(b *testing.B) map[string]usage {
	all := c.controller.usages(b)
	all["the simulated nodes"] = usageOf(os.Getpid())
	return all
}

// growth reports how a cost grows against the work. At 1, twice the work costs twice as much.
type growth struct {
	table *figures.Table
	name  string
	work  int
	cost  float64
}

func (g *growth) add(subject string, work int, cost float64) {
	if g.work > 0 {
		g.table.Add(figures.Figure{Name: g.name + " grows", Unit: "1 = as the work"}, subject, cost/g.cost/(float64(work)/float64(g.work)))
	}
	g.work, g.cost = work, cost
}

func (c *contender) hasReadyReplicas(b *testing.B, want int) error {
	list, err := c.AppsV1().Deployments(namespace).List(b.Context(), metav1.ListOptions{})
	if err != nil {
		return err
	}
	ready := 0
	for _, d := range list.Items {
		ready += int(d.Status.ReadyReplicas)
	}
	return unless(ready == want, "%d of %d pods are ready", ready, want)
}

func simulatedDeployment(name string) *appsv1.Deployment {
	labels := map[string]string{"app": name}
	return &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: appsv1.DeploymentSpec{
		Replicas: new(int32(podsPerNode)), Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: probeImage}}},
		},
	}}
}

// BenchmarkApply installs a controller and its workers over SSH.
func BenchmarkApply(b *testing.B) {
	table := newTable(b, "cluster apply")
	times, memory := growth{table: table, name: "Time"}, growth{table: table, name: "Peak memory"}
	for _, workers := range []int{2, 20} {
		subject := fmt.Sprint(workers, " workers")
		add := func(name, unit string, value float64) {
			table.Add(figures.Figure{Name: name, Unit: unit}, subject, value)
		}
		s := newSite(b)
		d, controller := s.desk(b), s.machine(b, machineSpec("controller", "192.0.2.3"))
		hosts := []string{entry(controller, "controller")}
		for i := range workers {
			hosts = append(hosts, entry(s.machine(b, machineSpec(fmt.Sprint("worker", i), fmt.Sprint("192.0.2.", 10+i))), "worker", flags()))
		}
		d.declare(b, hosts)
		seconds, peak := d.measuredApply(b)
		add("First", "s", seconds)
		add("The command's peak memory", "MiB", peak)
		equal(b, "the number of ready nodes", strings.Count(controller.atoll(b, "kubectl", "get", "nodes"), " Ready "), workers)
		again, _ := d.measuredApply(b)
		add("Again", "s", again)
		times.add(subject, len(hosts), seconds)
		memory.add(subject, len(hosts), peak)
		must(b, s.Down())
	}
}

func (d desk) measuredApply(b *testing.B) (seconds, peakMiB float64) {
	began, ended := time.Now(), make(chan error)
	go func() {
		output, err := d.clusterCommand(b.Context(), "apply").CombinedOutput()
		ended <- wrap(string(output), err)
	}()
	for {
		select {
		case err := <-ended:
			must(b, err)
			return time.Since(began).Seconds(), peakMiB
		case <-time.After(250 * time.Millisecond):
			if p, err := d.process("atoll"); err == nil {
				peakMiB = max(peakMiB, counter(fmt.Sprintf("/proc/%d/status", p.PID), "VmHWM:")/1024)
			}
		}
	}
}
