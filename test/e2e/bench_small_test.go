package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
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

// BenchmarkSmallHost lowers the limit until a node does not get its pods up. Those that do serve side by side.
func BenchmarkSmallHost(b *testing.B) {
	table := newTable(b, "One core and 30 pods")
	held := figures.Figure{Name: "Served", Unit: "minutes of 10"}
	var serving sync.WaitGroup
	defer serving.Wait()
	for _, megabytes := range []int64{promisedMB, 800, 700, 650, 600, 550, 500} {
		limit := fmt.Sprint(megabytes, " MB")
		c := single.prepare(b)
		must(b, c.controller.Limit(1, megabytes*1e6))
		uncache(b, c.controller.Path("/usr/local/bin/atoll"))
		c.start(b)
		c.deploy(b, smallPods)
		err := lastError(3*time.Minute, time.Second, c.servesAll)
		failed := func(after time.Duration, err error) {
			table.Add(held, limit, after.Minutes())
			if b.Logf("%s: %v (%v)", limit, err, c.site.Down()); megabytes == promisedMB {
				b.Fail()
			}
		}
		if err != nil {
			failed(0, err)
			return
		}
		table.Add(figures.Figure{Name: "Empty disk to all pods ready", Unit: "s"}, limit, time.Since(c.started).Seconds())
		serving.Go(func() {
			for began := time.Now(); time.Since(began) < smallServes; time.Sleep(5 * time.Second) {
				if err := c.servesAll(); err != nil {
					failed(time.Since(began), err)
					return
				}
			}
			table.Add(held, limit, smallServes.Minutes())
		})
	}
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
