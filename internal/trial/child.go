package trial

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"
)

// stopLimit stays below the time that an init system gives the guard.
const stopLimit = 90 * time.Second

// under runs program as the daemon for as long as work takes. If it exits, that ends work and is the error.
func (g Guard) under(ctx context.Context, program string, work func(context.Context) error) error {
	// The parent-death signal follows the thread that forked.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	words := &lastWords{}
	cmd := &exec.Cmd{
		Path: program, Args: g.Args, Env: append(os.Environ(), variable+"="+string(g.Executable)),
		Stdout: os.Stdout, Stderr: words, WaitDelay: time.Second,
		SysProcAttr: &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL},
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("it cannot be started: %w", err)
	}
	alive, died := context.WithCancelCause(ctx)
	gone := make(chan struct{})
	go func() {
		defer close(gone)
		_ = cmd.Wait()
		died(fmt.Errorf("it ended (%s)%s", cmd.ProcessState, words))
	}()
	err := work(alive)
	_ = cmd.Process.Signal(syscall.SIGTERM)
	impatience := time.AfterFunc(stopLimit, func() { _ = cmd.Process.Kill() })
	defer impatience.Stop()
	<-gone
	g.Cleared()
	return err
}

// lastWords passes a daemon's log on, and keeps the line that explains its exit.
type lastWords struct{ line []byte }

func (w *lastWords) Write(p []byte) (int, error) {
	for line := range bytes.Lines(p) {
		for _, prefix := range []string{"Error: ", "panic: ", "fatal error: "} {
			if bytes.HasPrefix(line, []byte(prefix)) {
				w.line = bytes.Clone(bytes.TrimSpace(bytes.TrimPrefix(line, []byte("Error: "))))
			}
		}
	}
	// A log that takes no more must not end the daemon.
	_, _ = os.Stderr.Write(p)
	return len(p), nil
}

func (w *lastWords) String() string {
	if len(w.line) == 0 {
		return ""
	}
	return fmt.Sprintf(": %.600s", w.line)
}
