//go:build linux

package service

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"
)

const (
	// stopSeconds is how long the daemon has to stop its children before it is killed.
	stopSeconds = 120
	// startWatch is how long Start watches a daemon that neither answers nor exits.
	startWatch   = 10 * time.Second
	pidWatch     = 3 * time.Second
	pollInterval = 20 * time.Millisecond
	quotedLines  = 15
)

// role is the daemon's subcommand.
func role(name string) string { return strings.TrimPrefix(name, "k0s") }

// Running is State.Running.
func (s *Service) Running(ctx context.Context) (bool, error) {
	now, err := s.init.activity(ctx, s.Name)
	return now.running, err
}

// Start starts the service, and watches the daemon until it answers, which it does once its settings are accepted.
// A daemon that exits before that is an error, though the init system goes on restarting it.
func (s *Service) Start(ctx context.Context, answers func(pid int) bool) error {
	if running, err := s.Running(ctx); err != nil {
		return err
	} else if running {
		return fmt.Errorf("the service %s is already running; to restart it, run `atoll stop` first", s.Name)
	}
	if err := s.init.start(ctx, s.Name); err != nil {
		return err
	}
	var pid int
	var askErr error
	// OpenRC's supervisor notes the ID a moment after the start.
	await(ctx, pidWatch, func() bool {
		var now activity
		now, askErr = s.init.activity(ctx, s.Name)
		pid = now.pid
		return pid != 0 || askErr != nil
	})
	if askErr != nil {
		return askErr
	}
	// Another's script need not say which process is the daemon.
	if pid == 0 && s.Foreign {
		return nil
	}
	await(ctx, startWatch, func() bool { return !alive(pid) || answers(pid) })
	if alive(pid) {
		return ctx.Err()
	}
	log, err := s.Log(ctx, quotedLines)
	if err != nil {
		log = err.Error()
	}
	return fmt.Errorf("the daemon of %s exited at once, and is started again every second until `atoll stop`. Its log ends:\n%s", s.Name, strings.TrimSpace(log))
}

// Stop returns once the daemon is gone. Pods keep running, and the service still starts at boot.
func (s *Service) Stop(ctx context.Context) error {
	before, err := s.init.activity(ctx, s.Name)
	if err != nil {
		return err
	}
	if err := s.init.stop(ctx, s.Name); err != nil {
		return err
	}
	// An init system that has lost track of the daemon reports success all the same.
	if alive(before.pid) {
		_ = syscall.Kill(before.pid, syscall.SIGTERM)
	}
	if !await(ctx, stopSeconds*time.Second, func() bool { return !alive(before.pid) }) {
		return fmt.Errorf("the service %s is stopped, but its daemon, process %d, has not ended", s.Name, before.pid)
	}
	return nil
}

// Log returns the daemon's last lines.
func (s *Service) Log(ctx context.Context, lines int) (string, error) {
	return s.init.log(ctx, s.Name, lines)
}

func await(ctx context.Context, limit time.Duration, done func() bool) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for !done() {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(pollInterval):
		}
	}
	return true
}

// alive is false for a process that only waits to be reaped.
func alive(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err == nil && !strings.HasPrefix(string(stat[bytes.LastIndexByte(stat, ')')+1:]), " Z")
}
