package supervise

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"atoll.dev/atoll/internal/host/account"
)

// Self stays this very file even after an update has replaced the one on disk.
const Self = "/proc/self/exe"

const (
	defaultStopTimeout = 10 * time.Second
	// A process that ran this long starts the backoff anew.
	stableAfter = time.Minute
	// A new process may fail its probe this long before that counts as a problem.
	startupGrace = 15 * time.Second

	startingProbeInterval = 50 * time.Millisecond
	failingProbeInterval  = time.Second
	healthyProbeInterval  = 10 * time.Second
	probeTimeout          = 5 * time.Second
)

// Program describes a child. It is this executable, started under Name.
type Program struct {
	Name string
	Args []string
	// RemoteArgs says that Args come from the cluster. Then the daemon outlives their rejection, to learn of better ones.
	RemoteArgs bool
	// Env is added to the daemon's environment. Secrets go here, never in Args.
	Env  []string
	User account.Account
	// Yields lets the other children go first until the probe passes, or for longestYield.
	Yields bool
	// Needs names the components whose problems explain this one's.
	Needs []string
	// Before, if set, holds each start back until it returns.
	Before func(ctx context.Context)
	// Probe says whether the running process does its job. Without one, running is enough.
	Probe func(ctx context.Context) error
	// Alive fails when only a restart can help. Without it, that is when Probe gets no answer.
	Alive func(ctx context.Context) error
	// HungAfter is how long Alive may fail, once Probe has passed, before the process is killed.
	HungAfter   time.Duration
	StopTimeout time.Duration
	// Stranded, if set, says that the process has lost what a graceful stop needs. Then it is killed at once.
	Stranded func() bool
}

// Process is a Program that is kept running.
type Process struct {
	program   Program
	group     *Group
	restart   Trigger
	ready     chan struct{}
	markReady func()
	exited    chan error
	healthy   atomic.Bool
	runs      atomic.Int32
	watcher   atomic.Pointer[func(line string)]
}

// Start runs p, and again whenever it exits, until the group stops.
func (g *Group) Start(p Program) *Process {
	if p.Probe == nil {
		p.Probe = func(context.Context) error { return nil }
	}
	proc := &Process{program: p, group: g, restart: NewTrigger(), ready: make(chan struct{}), exited: make(chan error, 1)}
	proc.markReady = sync.OnceFunc(func() { close(proc.ready) })
	g.Health.Expect(p.Name, p.Needs...)
	g.Go(proc.keepRunning)
	return proc
}

// Restart stops the process gracefully and starts it again.
func (p *Process) Restart() {
	p.healthy.Store(false)
	p.restart.Pull()
}

var errRestart = errors.New("is restarting")

func (p *Process) keepRunning(ctx context.Context) {
	// The parent-death signal follows the thread that forked, so that thread must outlive the child.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	name, tracker := p.program.Name, p.group.Health
	defer tracker.Forget(name)

	var retry backoff
	for {
		started, out := time.Now(), newOutput(p.group.Log, name)
		out.see = p.show
		err := p.runOnce(ctx, out)
		if ctx.Err() != nil {
			return
		}
		if errors.Is(err, errRestart) {
			tracker.Restarted(name, "restarted on request")
			tracker.Report(name, err)
			continue
		}
		if out.rejectedFlags() && !p.program.RemoteArgs {
			p.group.Fail(fmt.Errorf("%s does not accept its flags: %s; correct the extra arguments given for it", name, out.reason()))
			return
		}
		if time.Since(started) > stableAfter {
			retry.reset()
		}
		select {
		case p.exited <- errors.New(cmp.Or(out.reason(), "it ended without a word")):
		default:
		}
		problem := exitProblem(err, out.reason())
		tracker.Restarted(name, problem.Error())
		tracker.Report(name, problem)
		if !pause(ctx, retry.next(lastRetry), nil) {
			return
		}
	}
}

func exitProblem(err error, reason string) error {
	if errors.Is(err, errHung) {
		return err
	}
	var exit *exec.ExitError
	if errors.As(err, &exit) && !exit.Exited() {
		// What it logged before a signal struck explains nothing.
		return fmt.Errorf("was ended from outside (%w) and is being restarted", err)
	}
	if err == nil {
		err = errors.New("exit status 0")
	}
	if reason == "" {
		return fmt.Errorf("stopped (%w) and is being restarted", err)
	}
	return fmt.Errorf("stopped (%w) and is being restarted; its last error: %s", err, reason)
}

func (p *Process) runOnce(ctx context.Context, out *output) error {
	if p.program.Before != nil {
		p.program.Before(ctx)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	select {
	case <-p.restart: // this start answers it
	default:
	}
	p.runs.Add(1)
	cmd := p.command(out)
	if err := cmd.Start(); err != nil {
		return err
	}
	defer out.flush()
	p.group.Log.Info("started", "component", p.program.Name, "pid", cmd.Process.Pid)
	pidFile := p.group.pidFile(p.program.Name)
	if err := os.WriteFile(pidFile, []byte(strconv.Itoa(cmd.Process.Pid)+"\n"), 0o644); err != nil {
		p.group.Log.Warn("cannot write the PID file", "error", err)
	}
	defer func() { _ = os.Remove(pidFile) }()

	var exitErr error
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		exitErr = cmd.Wait()
	}()

	probing := p.group.Sub()
	passed, hung := make(chan struct{}), make(chan error, 1)
	probing.Go(func(ctx context.Context) { p.probe(ctx, sync.OnceFunc(func() { close(passed) })) })
	probing.Go(func(ctx context.Context) { p.watchForHang(ctx, passed, hung) })
	// For a child of another user, lowering takes the same capability as raising again.
	if p.program.Yields && p.program.User.Unprivileged() {
		probing.Go(func(ctx context.Context) { yield(ctx, cmd.Process.Pid, passed) })
	}
	defer p.healthy.Store(false)

	select {
	case <-exited:
		probing.Stop()
		return exitErr
	case err := <-hung:
		probing.Stop()
		_ = cmd.Process.Kill()
		<-exited
		return err
	case <-ctx.Done():
	case <-p.restart:
	}
	probing.Stop()
	signal := syscall.SIGTERM
	if p.program.Stranded != nil && p.program.Stranded() {
		signal = syscall.SIGKILL
	}
	_ = cmd.Process.Signal(signal)
	limit := cmp.Or(p.program.StopTimeout, defaultStopTimeout)
	select {
	case <-exited:
	case <-time.After(limit):
		p.group.Log.Warn("did not stop in time and is killed", "component", p.program.Name, "limit", limit)
		_ = cmd.Process.Kill()
		<-exited
	}
	return errRestart
}

func (p *Process) command(out *output) *exec.Cmd {
	cmd := &exec.Cmd{
		Path:   Self,
		Args:   append([]string{p.program.Name}, p.program.Args...),
		Env:    append(environment(p.program.Name, os.Environ()), p.program.Env...),
		Dir:    "/",
		Stdout: out,
		Stderr: out,
		// A grandchild that holds the output open must not delay the restart.
		WaitDelay:   time.Second,
		SysProcAttr: attributes(p.program.User),
	}
	return cmd
}
