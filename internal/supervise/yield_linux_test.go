package supervise

import (
	"context"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAChildYieldsOnlyWhileItStarts(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root may raise a priority")
	}
	f := newFixture(t)
	f.Start(Program{Name: "child", Args: []string{"serve"}})
	pid := f.awaitRun("child", 1)
	priority := func() int {
		value, err := unix.Getpriority(unix.PRIO_PROCESS, pid)
		must(t, err)
		return value
	}
	usual, started := priority(), make(chan struct{})
	f.Go(func(ctx context.Context) { yield(ctx, pid, started) })
	f.await("it yields", func() bool { return priority() != usual })
	close(started)
	f.await("it has its priority back", func() bool { return priority() == usual })
}
