package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// On cgroup v2 a group has only the controllers that its parent passes down,
// and a group that holds processes cannot pass any down, unless it is the machine's root.

const subtreeControl = "cgroup.subtree_control"

var neededControllers = []string{"cpu", "cpuset", "memory", "pids"}

// Delegate passes all the controllers of a v2 group on to its children.
func (g Group) Delegate() error {
	for _, dir := range g {
		available, err := read(dir, "cgroup.controllers")
		if err != nil {
			return err
		}
		if err := setControllers(dir, "+", strings.Fields(available)); err != nil {
			return err
		}
	}
	return nil
}

// Missing lists the controllers that Create will have to turn on at the top of a v2 hierarchy.
func Missing() ([]string, error) {
	memberships, err := membershipsOf(os.Getpid())
	if err != nil || !memberships[0].Sole() {
		return nil, err
	}
	return withheld(Top)
}

// Withdraw turns off the controllers that Missing listed, but for those that another group passes down by now.
func Withdraw(controllers []string) error {
	for _, controller := range controllers {
		if err := setControllers(Top, "-", []string{controller}); err != nil && !errors.Is(err, unix.EBUSY) {
			return err
		}
	}
	return nil
}

func delegatingAncestor(dir string) (string, error) {
	for ; ; dir = filepath.Dir(dir) {
		missing, err := withheld(dir)
		if err != nil || len(missing) == 0 {
			return dir, err
		}
		if dir == Top {
			return dir, enableAtTop(missing)
		}
	}
}

func enableAtTop(controllers []string) error {
	err := setControllers(Top, "+", controllers)
	switch names := strings.Join(controllers, ", "); {
	case errors.Is(err, unix.EBUSY), errors.Is(err, unix.EOPNOTSUPP):
		return fmt.Errorf("cannot turn on the cgroup controllers %s while %s holds processes, as it does in a container; move them to a group below it", names, Top)
	case errors.Is(err, unix.ENOENT):
		return fmt.Errorf("the lab needs the cgroup controllers %s, but %s/cgroup.controllers does not list them all; enable them on the kernel's command line", names, Top)
	}
	return err
}

// withheld lists the needed controllers that dir does not pass down.
func withheld(dir string) ([]string, error) {
	enabled, err := read(dir, subtreeControl)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Clone(neededControllers), func(controller string) bool {
		return slices.Contains(strings.Fields(enabled), controller)
	}), nil
}

func setControllers(dir, sign string, controllers []string) error {
	return write(dir, subtreeControl, sign+strings.Join(controllers, " "+sign))
}
