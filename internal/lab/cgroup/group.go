package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Group is a control group: its directory in each hierarchy.
type Group []string

// Of returns the group of a process.
func Of(pid int) (Group, error) {
	memberships, err := membershipsOf(pid)
	var g Group
	for _, m := range memberships {
		g = append(g, m.dir)
	}
	return g, err
}

// Create makes a group as near to the caller's own as it can be, so that the caller's limits
// hold for it. It is meant to hold other groups, not processes.
func Create(name string) (Group, error) {
	memberships, err := membershipsOf(os.Getpid())
	if err != nil {
		return nil, err
	}
	var parent Group
	for _, m := range memberships {
		if m.Sole() {
			return createDelegated(m.dir, name)
		}
		parent = append(parent, m.dir)
	}
	g := parent.Child(name)
	return g, g.Make()
}

// Find returns the group of this name, wherever it was created. It is empty if there is none.
func Find(name string) (Group, error) {
	hierarchies, err := Hierarchies()
	if err != nil {
		return nil, err
	}
	var g Group
	for _, h := range hierarchies {
		err := walk(h.Mountpoint, func(dir string) error {
			if filepath.Base(dir) != name {
				return nil
			}
			g = append(g, dir)
			return fs.SkipDir
		})
		if err != nil {
			return nil, err
		}
	}
	return g, nil
}

// Child names a group below g.
func (g Group) Child(name string) Group {
	var child Group
	for _, dir := range g {
		child = append(child, filepath.Join(dir, name))
	}
	return child
}

// Make creates the group, whose parent must exist.
func (g Group) Make() error {
	for _, dir := range g {
		if err := os.Mkdir(dir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
			return fmt.Errorf("create a cgroup: %w", err)
		}
		if err := inheritCPUSet(dir); err != nil {
			return err
		}
	}
	return nil
}

// inheritCPUSet is for v1, where a new cpuset is empty and takes no process.
func inheritCPUSet(dir string) error {
	for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
		value, err := read(filepath.Dir(dir), file)
		if err == nil && value != "" {
			err = write(dir, file, value)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// Join moves the calling process into the group.
func (g Group) Join() error {
	for _, dir := range g {
		if err := write(dir, "cgroup.procs", "0"); err != nil {
			return fmt.Errorf("join a cgroup: %w", err)
		}
	}
	return nil
}

// Leave moves the calling process back to origin, or to the top where origin is gone.
func Leave(origin Group) error {
	if origin.Join() == nil {
		return nil
	}
	hierarchies, err := Hierarchies()
	for _, h := range hierarchies {
		err = errors.Join(err, Group{h.Mountpoint}.Join())
	}
	return err
}

// walk visits the groups from top down. Groups may vanish meanwhile.
func walk(top string, visit func(dir string) error) error {
	return filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			err = visit(path)
		}
		if vanished(err) {
			return nil
		}
		return err
	})
}

// tree lists the directories of g and of the groups below it, children first.
func (g Group) tree() ([]string, error) {
	var dirs []string
	for _, top := range g {
		err := walk(top, func(dir string) error {
			dirs = append(dirs, dir)
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	slices.Reverse(dirs)
	return dirs, nil
}

func read(dir, file string) (string, error) {
	data, err := os.ReadFile(filepath.Join(dir, file))
	return strings.TrimSpace(string(data)), err
}

func write(dir, file, value string) error {
	f, err := os.OpenFile(filepath.Join(dir, file), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}
