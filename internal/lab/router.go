package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"

	"atoll.dev/atoll/internal/lab/cgroup"
	"atoll.dev/atoll/internal/lab/control"
	"atoll.dev/atoll/internal/lab/nsthread"
)

// lifelines keeps the garbage collector from closing a pipe, and so ending a lab, whose handle was dropped.
var lifelines sync.Map

// InRouter runs fn on a thread in the router's network namespace, where
// each segment has a bridge and each host a port; see Host.RouterPort.
func (l *Lab) InRouter(fn func() error) error {
	return inNamespaces(l.keeperPID, fn, "net")
}

// Keep lets an ephemeral lab outlive this process.
func (l *Lab) Keep(ctx context.Context) error {
	return l.locked(ctx, func(rec *record) error {
		l.mu.Lock()
		lifeline := l.lifeline
		l.mu.Unlock()
		if lifeline == nil {
			return fmt.Errorf("lab %s does not depend on this process", l.name)
		}
		rec.Ephemeral = false
		if err := l.save(rec); err != nil {
			return err
		}
		defer l.cutLifeline()
		_, err := lifeline.Write([]byte{0})
		return err
	})
}

func (l *Lab) cutLifeline() { l.replaceLifeline(nil) }

func (l *Lab) replaceLifeline(next *os.File) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lifeline != nil {
		lifelines.Delete(l.lifeline)
		_ = l.lifeline.Close()
	}
	if l.lifeline = next; next != nil {
		lifelines.Store(next, nil)
	}
}

func (l *Lab) askKeeper(ctx context.Context, request keeperRequest) (keeperResponse, int, error) {
	response, pid, err := control.Call[keeperResponse](ctx, l.dir.socket(), request)
	if errors.Is(err, ErrNotRunning) {
		err = fmt.Errorf("lab %s is %w; start it with `%s`", l.name, err, Hint(l.name, "start"))
	}
	return response, pid, err
}

func (l *Lab) keeperPID(ctx context.Context) (int, error) {
	_, pid, err := l.askKeeper(ctx, keeperRequest{})
	return pid, err
}

// ensureKeeper brings the keeper back after a crash or a reboot. It needs the lock.
func (l *Lab) ensureKeeper(ctx context.Context, rec *record) error {
	if _, err := l.keeperPID(ctx); !errors.Is(err, ErrNotRunning) {
		return err
	}
	if _, err := l.dir.endProcesses(ctx); err != nil {
		return err
	}
	err := l.startKeeper(ctx, rec)
	if err == nil {
		err = l.reopenForwards(ctx, rec)
	}
	if err != nil {
		// A keeper without its ports must not pass for a whole one next time.
		_, endErr := l.dir.endProcesses(context.WithoutCancel(ctx))
		return errors.Join(err, endErr)
	}
	return nil
}

// startKeeper needs the lock.
func (l *Lab) startKeeper(ctx context.Context, rec *record) error {
	group, err := l.createKeeperCgroup()
	if err != nil {
		return err
	}
	machine, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return err
	}
	defer machine.Close()
	files := []*os.File{machineNetworkFile: machine}
	if rec.Ephemeral {
		keeperEnd, ourEnd, err := os.Pipe()
		if err != nil {
			return err
		}
		defer keeperEnd.Close()
		files = append(files, keeperEnd)
		l.replaceLifeline(ourEnd)
	}
	return control.Child[keeperConfig]{
		Role: keeperRole, Label: l.name, LogFile: l.dir.log(), Files: files,
		Config: keeperConfig{Dir: l.dir, Cgroup: group, Egress: rec.Egress, Nameservers: rec.Nameservers, Ephemeral: rec.Ephemeral},
		Attr:   syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Setsid: true},
	}.Launch(ctx)
}

func (l *Lab) createKeeperCgroup() (cgroup.Group, error) {
	name, err := l.dir.cgroupName()
	if err != nil {
		return nil, err
	}
	group, err := cgroup.Create(name)
	if err != nil {
		return nil, err
	}
	leaf := group.Child("keeper")
	return leaf, leaf.Make()
}

// locator asks one of the lab's processes for its ID.
type locator func(context.Context) (pid int, err error)

// withNamespaces gives fn the namespaces of the given kinds that a process is in.
func withNamespaces(locate locator, kinds []string, fn func(pid int, namespaces []*os.File) error) error {
	ctx := context.Background()
	pid, err := locate(ctx)
	if err != nil {
		return err
	}
	var namespaces []*os.File
	defer func() {
		for _, ns := range namespaces {
			_ = ns.Close()
		}
	}()
	var openErr error
	for _, kind := range kinds {
		ns, err := os.Open(fmt.Sprintf("/proc/%d/ns/%s", pid, kind))
		if err != nil {
			openErr = err
			break
		}
		namespaces = append(namespaces, ns)
	}
	// Had the process died and its ID passed to a stranger, these would be the machine's own namespaces.
	if again, err := locate(ctx); err != nil {
		return err
	} else if again != pid {
		return fmt.Errorf("process %d is %w", pid, ErrNotRunning)
	}
	if openErr != nil {
		return openErr
	}
	return fn(pid, namespaces)
}

func inNamespaces(locate locator, fn func() error, kinds ...string) error {
	return withNamespaces(locate, kinds, func(_ int, namespaces []*os.File) error {
		return nsthread.In(fn, namespaces...)
	})
}
