package agent

import (
	"context"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"atoll.dev/atoll/internal/component"
)

// Hold pauses the kubelet until the caller's input ends, ctx ends or limit has passed. Its pods run on, even evicted ones.
func Hold(ctx context.Context, pidFile string, limit time.Duration, in io.Reader, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	text, _ := os.ReadFile(pidFile)
	pid, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
	// Without a kubelet there is nobody to stop a pod.
	if strings.TrimSpace(string(name)) == component.Kubelet {
		if err := syscall.Kill(pid, syscall.SIGSTOP); err != nil {
			return fmt.Errorf("cannot pause the kubelet: %w", err)
		}
		defer func() { _ = syscall.Kill(pid, syscall.SIGCONT) }()
	}
	untilInputEnds(ctx, in, out)
	return nil
}
