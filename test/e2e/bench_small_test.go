package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/status"
	"atoll.dev/atoll/test/figures"
)

const (
	smallPods   = 30
	smallServes = 10 * time.Minute
	promisedMB  = 1000
)

// BenchmarkSmallHost has a node for each limit, and those that get their pods up serve side by side.
// The lowest come first: one that is short of memory reads without end, and would fail the others.
func BenchmarkSmallHost(b *testing.B) {
	table := newTable(b, "One core and 30 pods")
	served := figures.Figure{Name: "Served", Unit: "minutes of 10"}
	limits := []int64{700, 800, 850, 900, promisedMB}
	failures := make([]error, len(limits))
	var serving sync.WaitGroup
	for i, megabytes := range limits {
		limit, c := fmt.Sprint(megabytes, " MB"), single.prepare(b)
		if failures[i] = c.startSmall(b, megabytes); failures[i] != nil {
			table.Add(served, limit, 0)
			must(b, c.site.Down())
			continue
		}
		table.Add(figures.Figure{Name: "Empty disk to all pods ready", Unit: "s"}, limit, time.Since(c.started).Seconds())
		serving.Go(func() {
			began := time.Now()
			for ; failures[i] == nil && time.Since(began) < smallServes; time.Sleep(5 * time.Second) {
				failures[i] = c.servesAll()
			}
			table.Add(served, limit, min(time.Since(began), smallServes).Minutes())
			if err := c.site.Down(); err != nil {
				b.Error(err)
			}
		})
	}
	serving.Wait()
	must(b, failures[len(limits)-1])
	for i, err := range slices.Backward(failures) {
		if err != nil {
			b.Logf("%d MB: %v", limits[i], err)
			b.ReportMetric(float64(limits[i+1]), "smallest-MB")
			return
		}
	}
	b.Fatal("every limit holds; add lower ones")
}

func (c *contender) startSmall(b *testing.B, megabytes int64) error {
	must(b, c.controller.Limit(1, megabytes*1e6))
	uncache(b, c.controller.Path("/usr/local/bin/atoll"))
	if err := c.tryStart(b); err != nil {
		return err
	}
	if err := c.deploy(b, smallPods); err != nil {
		return err
	}
	return lastError(2*time.Minute, time.Second, c.servesAll)
}

// uncache makes the host read a file itself. Pages that another has read count against the other's limit.
func uncache(b *testing.B, path string) {
	file, err := os.Open(path)
	must(b, err)
	defer file.Close()
	must(b, unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED))
}

// servesAll wants each pod ready, each part healthy, none of them ever restarted, and quick answers.
func (c *contender) servesAll() error {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	pods, err := c.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	ready := 0
	for _, pod := range pods.Items {
		if isReady(&pod) && pod.Status.ContainerStatuses[0].RestartCount == 0 {
			ready++
		}
	}
	socket := c.controller.Path("/run/k0s/status.sock")
	now, statusErr := status.Get(ctx, socket)
	history, historyErr := status.Components(ctx, socket, 1)
	return errors.Join(unless(ready == smallPods, "%d pods are ready", ready), c.webAnswers(), statusErr, historyErr,
		unless(len(now.Problems) == 0, "the node has the problems %v", now.Problems), neverRestarted(history))
}

func neverRestarted(history health.History) error {
	for name, events := range history.Events {
		if len(events) > 0 {
			return fmt.Errorf("%s %s", name, events[0].Message)
		}
	}
	return nil
}
