package supervise

import "context"

// Ready waits until the probe has passed once.
func (p *Process) Ready(ctx context.Context) error {
	select {
	case <-p.ready:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Trial is Ready, but fails with the reason when the process exits before that.
func (p *Process) Trial(ctx context.Context) (err error) {
	select {
	case <-p.ready:
	case err = <-p.exited:
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	select {
	case <-p.ready:
		return nil
	default:
		return err
	}
}

// Healthy reports whether the current process passed its latest probe.
func (p *Process) Healthy() bool { return p.healthy.Load() }

// Runs counts the times that the process has been started.
func (p *Process) Runs() int { return int(p.runs.Load()) }

// Watch shows see each line that the process prints from now on.
func (p *Process) Watch(see func(line string)) { p.watcher.Store(&see) }

func (p *Process) show(line string) {
	if see := p.watcher.Load(); see != nil {
		(*see)(line)
	}
}
