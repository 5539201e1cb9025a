//go:build linux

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
	resume, err := Pause(pidFile)
	if err != nil {
		return err
	}
	defer resume()
	untilInputEnds(ctx, in, out)
	return nil
}

// Pause stops the kubelet until resume is called.
func Pause(pidFile string) (resume func(), err error) {
	text, _ := os.ReadFile(pidFile)
	pid, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
	// Without a kubelet there is nobody to stop a pod.
	if strings.TrimSpace(string(name)) != component.Kubelet {
		return func() {}, nil
	}
	if err := syscall.Kill(pid, syscall.SIGSTOP); err != nil {
		return nil, fmt.Errorf("cannot pause the kubelet: %w", err)
	}
	return func() { _ = syscall.Kill(pid, syscall.SIGCONT) }, nil
}
