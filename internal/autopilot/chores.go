package autopilot

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"atoll.dev/atoll/internal/autopilot/order"
	"atoll.dev/atoll/internal/supervise"
)

const retryBackupAfter = 30 * time.Second

// chores runs the drains and the backup of one plan in the background.
type chores struct {
	wake supervise.Trigger
	// Only the pilot's loop uses these two.
	plan  types.UID
	stops map[chore]func()

	mu       sync.Mutex
	outcomes map[chore]outcome
	holds    map[order.Host]string
}

func newChores(wake supervise.Trigger) *chores {
	return &chores{wake: wake, stops: map[chore]func(){}, outcomes: map[chore]outcome{}, holds: map[order.Host]string{}}
}

// keep starts those that are wanted, and returns once all others have ended.
func (c *chores) keep(plan types.UID, wanted []chore, perform func(context.Context, chore) (string, error)) {
	for one, stop := range c.stops {
		if plan != c.plan || !slices.Contains(wanted, one) {
			stop()
			delete(c.stops, one)
			c.change(func() { delete(c.outcomes, one) })
		}
	}
	c.plan = plan
	for _, one := range wanted {
		if c.stops[one] != nil {
			continue
		}
		ctx, cancel := context.WithCancel(context.Background())
		var running sync.WaitGroup
		running.Go(func() {
			for ctx.Err() == nil {
				result, err := perform(ctx, one)
				if c.change(func() { c.outcomes[one] = outcome{result, err} }); err == nil || one.node != "" {
					return
				}
				supervise.Trigger(nil).Await(ctx, retryBackupAfter)
			}
		})
		c.stops[one] = func() {
			cancel()
			running.Wait()
		}
	}
}

func (c *chores) change(edit func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	edit()
	c.wake.Pull()
}

func (c *chores) finished(plan types.UID) map[chore]outcome {
	c.mu.Lock()
	defer c.mu.Unlock()
	outcomes := map[chore]outcome{}
	for one, o := range c.outcomes {
		if plan == c.plan {
			outcomes[one] = o
		}
	}
	return outcomes
}

// askHold puts a request to pause the kubelet into a host's order, until release is called.
func (c *chores) askHold(host order.Host) (token string, release func()) {
	token = rand.Text()
	c.change(func() { c.holds[host] = token })
	return token, func() { c.change(func() { delete(c.holds, host) }) }
}

func (c *chores) hold(host order.Host) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.holds[host]
}
