package supervise

import (
	"context"
	"time"
)

// On a host that stays busy, a child that yields would never get through its start.
const longestYield = 10 * time.Second

func yield(ctx context.Context, pid int, started <-chan struct{}) {
	defer lowerPriority(pid)()
	select {
	case <-started:
	case <-time.After(longestYield):
	case <-ctx.Done():
	}
}
