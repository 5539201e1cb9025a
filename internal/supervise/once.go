package supervise

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"runtime"
	"strings"
	"time"
)

const onceTimeout = time.Minute

// RunOnce runs this executable under a program's name, and returns the reason if that fails. It logs nothing.
func RunOnce(ctx context.Context, name string, args []string) error {
	runtime.LockOSThread() // as in keepRunning
	defer runtime.UnlockOSThread()
	ctx, cancel := context.WithTimeout(ctx, onceTimeout)
	defer cancel()
	out := newOutput(slog.New(slog.DiscardHandler), name)
	cmd := (&Process{program: Program{Name: name, Args: args}}).command(out)
	if err := cmd.Start(); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = cmd.Process.Kill() })()
	err := cmd.Wait()
	out.flush()
	if err == nil {
		return nil
	}
	return errors.New(cmp.Or(strings.TrimPrefix(out.reason(), "Error: "), err.Error()))
}
