package e2e

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"atoll.dev/atoll/test/figures"
)

const writes = 4000

// BenchmarkSpeed takes turns between the subjects, with one host running at a time.
func BenchmarkSpeed(b *testing.B) {
	table, startCost, writeCost := newTable(b, "Speed"), newTable(b, "CPU for the start"), newTable(b, "CPU for one write")
	for range rounds(b) {
		for _, s := range subjects {
			add := func(name, unit string, value float64) {
				table.Add(figures.Figure{Name: name, Unit: unit, Charted: unit == "s" || unit == "ms"}, s.name, value)
			}
			c := s.prepare(b)
			add("Empty disk to API ready", "s", c.start(b))
			add("Empty disk to NodePort", "s", c.serve(b, 2))
			addCPU(startCost, s.name, "ms", time.Millisecond, nil, c.controller.usages(b))
			c.awaitRest(b)
			add("Pod start", "ms", c.podLatency(b))
			c.awaitRest(b)
			before := c.controller.usages(b)
			perSecond, p99 := c.writeLoad(b, writes)
			addCPU(writeCost, s.name, "µs", writes*time.Microsecond, before, c.controller.usages(b))
			add("API writes", "per second", perSecond)
			add("API write, p99", "ms", p99)
			c.controller.stop(b)
			add("API back after a restart", "s", c.start(b))
			if s.args == nil {
				add("Executables", "MB", megabytes(b, upstreamPrograms(b)...)+megabytes(b, c.controller.Path("/opt/payload")))
			} else {
				add("Executables", "MB", megabytes(b, setting(b, "ATOLL_BINARY"), c.controller.Path(dataDir+"/bin")))
				add("Of them the one file", "MB", megabytes(b, setting(b, "ATOLL_BINARY")))
			}
			must(b, c.site.Down())
		}
	}
}

// awaitRest waits for a second in which the host uses less than a quarter of a core.
func (c *contender) awaitRest(b *testing.B) {
	before := summed(c.controller.usages(b)).cpu
	promptly(b, func() error {
		time.Sleep(time.Second)
		now := summed(c.controller.usages(b)).cpu
		spent := now - before
		before = now
		return unless(spent < time.Second/4, "the host has used %s of CPU in a second", spent)
	})
}

func (c *contender) podLatency(b *testing.B) float64 {
	const pods = 7
	client := c.CoreV1().Pods(namespace)
	var took []float64
	for i := range pods {
		started := time.Now()
		pod, err := client.Create(b.Context(), &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("timed-", i)},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "nginx", Image: "atoll.test/nginx:1", ImagePullPolicy: corev1.PullNever}}},
		}, metav1.CreateOptions{})
		must(b, err)
		options := metav1.SingleObject(pod.ObjectMeta)
		options.TimeoutSeconds = new(int64(patience.Seconds()))
		changes, err := client.Watch(b.Context(), options)
		must(b, err)
		for event := range changes.ResultChan() {
			if changed, ok := event.Object.(*corev1.Pod); ok && isReady(changed) {
				took = append(took, milliseconds(started))
				break
			}
		}
		changes.Stop()
		equal(b, "the number of pods that started", len(took), i+1)
	}
	return figures.Quantile(took, 0.5)
}

func isReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue })
}

func milliseconds(since time.Time) float64 {
	return float64(time.Since(since)) / float64(time.Millisecond)
}

// writeLoad has 16 writers create ConfigMaps of 1 KiB.
func (c *contender) writeLoad(b *testing.B, objects int) (perSecond, p99 float64) {
	took, data := make([]float64, objects), map[string]string{"text": strings.Repeat("x", 1024)}
	var writers errgroup.Group
	writers.SetLimit(16)
	began := time.Now()
	for i := range objects {
		writers.Go(func() error {
			started := time.Now()
			_, err := c.CoreV1().ConfigMaps(namespace).Create(b.Context(),
				&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("written-", i)}, Data: data}, metav1.CreateOptions{})
			took[i] = milliseconds(started)
			return err
		})
	}
	must(b, writers.Wait())
	return float64(objects) / time.Since(began).Seconds(), figures.Quantile(took, 0.99)
}

func megabytes(b *testing.B, paths ...string) (sum float64) {
	for _, path := range paths {
		must(b, filepath.Walk(path, func(_ string, info fs.FileInfo, err error) error {
			if err == nil && info.Mode().IsRegular() {
				sum += float64(info.Size()) / 1e6
			}
			return err
		}))
	}
	return sum
}
