package cgroup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// PIDs lists the processes in g and below it, in ascending order.
func (g Group) PIDs() ([]int, error) {
	dirs, err := g.tree()
	if err != nil {
		return nil, err
	}
	var pids []int
	for _, dir := range dirs {
		list, err := read(dir, "cgroup.procs")
		// A threaded group refuses the question; its parent lists its processes.
		if err != nil && !vanished(err) && !errors.Is(err, unix.EOPNOTSUPP) {
			return nil, err
		}
		for field := range strings.FieldsSeq(list) {
			// A process outside our PID namespace is listed as 0.
			if pid, err := strconv.Atoi(field); err == nil && pid > 0 {
				pids = append(pids, pid)
			}
		}
	}
	slices.Sort(pids)
	return slices.Compact(pids), nil
}

// Destroy kills every process in g and below it, removes the groups, and undoes what Create did to the top.
func (g Group) Destroy(ctx context.Context) error {
	borrowed := g.borrowed()
	retry := time.NewTicker(10 * time.Millisecond)
	defer retry.Stop()
	for {
		if err := g.kill(); err != nil {
			return err
		}
		err := g.remove()
		if err == nil {
			return giveBack(borrowed)
		} else if !errors.Is(err, unix.EBUSY) {
			return err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("a killed process has not ended: %w", err)
		case <-retry.C:
		}
	}
}

func (g Group) kill() error {
	candidates, err := g.PIDs()
	if err != nil {
		return err
	}
	// An ID can pass to a stranger after it was listed. So take hold of
	// the processes first, and kill those that are still listed then.
	var held []*os.Process
	defer func() {
		for _, process := range held {
			_ = process.Release()
		}
	}()
	for _, pid := range candidates {
		if process, err := os.FindProcess(pid); err == nil {
			held = append(held, process)
		}
	}
	members, err := g.PIDs()
	if err != nil {
		return err
	}
	for _, process := range held {
		if _, listed := slices.BinarySearch(members, process.Pid); !listed {
			continue
		}
		if err := process.Kill(); err != nil && !errors.Is(err, os.ErrProcessDone) {
			return fmt.Errorf("kill process %d: %w", process.Pid, err)
		}
	}
	return nil
}

func (g Group) remove() error {
	dirs, err := g.tree()
	if err != nil {
		return err
	}
	var first error
	for _, dir := range dirs {
		if err := unix.Rmdir(dir); err != nil && !vanished(err) {
			// On v1 a frozen process outlives SIGKILL. Only the freezer's hierarchy has this file.
			_ = write(dir, "freezer.state", "THAWED")
			if first == nil {
				first = &fs.PathError{Op: "remove cgroup", Path: dir, Err: err}
			}
		}
	}
	return first
}

func vanished(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV)
}
