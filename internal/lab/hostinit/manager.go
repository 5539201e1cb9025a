package hostinit

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"atoll.dev/atoll/internal/lab/control"
)

const restartDelay = 2 * time.Second

// Service says how to run the daemon.
type Service struct {
	// Args follow the executable's name.
	Args []string
	// Restart starts the daemon again whenever it ends without having been stopped.
	Restart bool
}

// Request is an order to process 1. The zero value only asks for the Status.
type Request struct {
	Start *Service
	// Signal goes to the daemon alone, never to its children.
	Signal syscall.Signal
	// StayDown cancels Service.Restart.
	StayDown bool
	// HandOver names the program in the host that is to replace process 1.
	HandOver string
}

// Status is the state of the daemon.
type Status struct {
	Running bool
	// Exits counts how often the daemon has ended since the host booted.
	Exits int
	// ExitCode is that of the last exit: 128 plus the signal's number if the daemon was killed.
	ExitCode int
}

// manager runs on one goroutine, so that a child is never reaped between its start and our note of it.
type manager struct {
	service Service
	status  Status
	pid     int
	restart <-chan time.Time
}

func manage(listener *net.UnixListener) error {
	ended := make(chan os.Signal, 1)
	signal.Notify(ended, syscall.SIGCHLD)
	// Caught and dropped: the daemon would inherit signals that are ignored.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT)

	calls := control.Requests[Request, Status](listener)
	var m manager
	for {
		select {
		case call, ok := <-calls:
			if !ok {
				return errors.New("the control socket failed")
			}
			if call.Request.HandOver != "" {
				return makeWay(call, listener)
			}
			m.reap()
			err := m.handle(call.Request)
			call.Answer(m.status, err)
		case <-ended:
			m.reap()
		case <-m.restart:
			if err := m.start(); err != nil {
				note("%v", err)
				m.restart = time.After(restartDelay)
			}
		}
	}
}

func (m *manager) handle(request Request) error {
	if request.StayDown {
		m.service.Restart, m.restart = false, nil
	}
	switch {
	case request.Start != nil && m.status.Running:
		return errors.New("the daemon is running already; stop it first")
	case request.Start != nil:
		m.service = *request.Start
		return m.start()
	case request.Signal != 0 && m.status.Running:
		return syscall.Kill(m.pid, request.Signal)
	}
	return nil
}

func (m *manager) start() error {
	m.restart = nil
	null, err := os.Open(os.DevNull)
	if err != nil {
		return err
	}
	defer null.Close()
	m.pid, err = syscall.ForkExec(Executable, append([]string{Executable}, m.service.Args...), &syscall.ProcAttr{
		Env:   []string{"PATH=" + SearchPath},
		Files: []uintptr{null.Fd(), os.Stdout.Fd(), os.Stderr.Fd()},
		Sys:   &syscall.SysProcAttr{Setsid: true},
	})
	if errors.Is(err, syscall.ENOENT) {
		return fmt.Errorf("%s is missing or is not a static executable", Executable)
	} else if err != nil {
		return fmt.Errorf("start %s: %w", Executable, err)
	}
	m.status.Running = true
	return nil
}

func (m *manager) reap() {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if err != nil || pid == 0 {
			return
		}
		if pid != m.pid || !m.status.Running {
			continue
		}
		m.status = Status{Exits: m.status.Exits + 1, ExitCode: control.ExitCode(status)}
		note("the daemon ended with code %d", m.status.ExitCode)
		if m.service.Restart {
			m.restart = time.After(restartDelay)
		}
	}
}

// note writes between the daemon's own lines in the host's log.
func note(format string, args ...any) {
	_, _ = fmt.Fprintf(os.Stderr, "lab: "+format+"\n", args...)
}
