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

const (
	subtreeControl = "cgroup.subtree_control"
	// borrowedPrefix begins the name of an empty child group that records a controller turned
	// on at the top for its parent's sake. Unlike a file, it lasts exactly as long as the change.
	borrowedPrefix = "borrowed-"
)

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

// createDelegated makes a v2 group below the nearest ancestor of dir that passes
// down the needed controllers, or else at the top, where it turns them on.
func createDelegated(dir, name string) (Group, error) {
	missing, err := withheld(dir)
	if err != nil {
		return nil, err
	}
	if len(missing) > 0 && dir != Top {
		return createDelegated(filepath.Dir(dir), name)
	}
	g := Group{dir}.Child(name)
	if err := g.Make(); err != nil {
		return nil, err
	}
	for _, controller := range missing {
		if err := g.Child(borrowedPrefix + controller).Make(); err != nil {
			return nil, err
		}
	}
	if len(missing) > 0 {
		if err := enableAtTop(missing); err != nil {
			return nil, err
		}
	}
	return g, g.Delegate()
}

// borrowed lists the controllers that were turned on at the top for g.
func (g Group) borrowed() []string {
	if len(g) != 1 || filepath.Dir(g[0]) != Top {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(neededControllers), func(controller string) bool {
		_, err := os.Stat(filepath.Join(g[0], borrowedPrefix+controller))
		return err != nil
	})
}

// giveBack turns controllers off at the top, but for those that another group passes down by now.
func giveBack(controllers []string) error {
	for _, controller := range controllers {
		if err := setControllers(Top, "-", []string{controller}); err != nil && !errors.Is(err, unix.EBUSY) {
			return err
		}
	}
	return nil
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
