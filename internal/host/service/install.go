//go:build linux

package service

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"atoll.dev/atoll/internal/host/durable"
)

// Install writes the service and has it start at boot. With replace it takes the place of one of the
// same name, in one step; a daemon that runs is left running.
func Install(ctx context.Context, d Definition, replace bool) (*Service, error) {
	init := detect()
	if init == nil {
		return nil, errNoInit
	}
	if err := d.Check(); err != nil {
		return nil, err
	}
	file := init.files(d.Name)[0]
	// Without this, two installs at once could leave both services, or delete each other's environment.
	dir, err := os.Open(filepath.Dir(file))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX); err != nil {
		return nil, fmt.Errorf("lock %s: %w", dir.Name(), err)
	}

	inUse, err := checkVacant(d.Name, replace)
	if err != nil {
		return nil, err
	}
	environmentFile, err := writeEnvironment(d, inUse)
	if err != nil {
		return nil, err
	}
	text, perm := init.render(d, environmentFile)
	if err := durable.WriteFile(file, []byte(text), perm); err != nil {
		return nil, err
	}
	if err := errors.Join(init.reload(ctx, d.Name), init.enable(ctx, d.Name)); err != nil {
		return nil, fmt.Errorf("%s is written but not in effect; install it again with --force: %w", file, err)
	}
	unused := slices.DeleteFunc(environmentFiles(d.Name), func(path string) bool { return path == environmentFile })
	return &Service{Name: d.Name, File: file, init: init, text: text}, removeFiles(unused...)
}

// checkVacant returns the environment files of the service that is to be replaced.
func checkVacant(name string, replace bool) ([]string, error) {
	old, err := Find()
	switch {
	case errors.Is(err, ErrNotInstalled):
		return nil, nil
	case err != nil:
		return nil, err
	case old.Name != name && old.Foreign:
		return nil, fmt.Errorf("this host has the service %s, and cannot have %s too; stop it and remove %s", old.Name, name, old.File)
	case old.Name != name:
		return nil, fmt.Errorf("this host has the service %s, and cannot have %s too; `atoll stop` and `atoll reset` remove it, with the node's data", old.Name, name)
	case !replace:
		return nil, fmt.Errorf("the service %s is installed already, in %s; --force replaces it", name, old.File)
	}
	// A damaged file is what --force is for.
	l, _ := old.launch()
	return l.environmentFiles, nil
}

// Disable keeps the service from starting at boot.
func (s *Service) Disable(ctx context.Context) error { return s.init.disable(ctx, s.Name) }

// Remove deletes a service that is disabled, with its environment and its log file.
func (s *Service) Remove(ctx context.Context) error {
	// OpenRC may still have a service marked as started whose processes were killed.
	if err := s.Stop(ctx); err != nil {
		return err
	}
	// The service's own file goes last, so that a second attempt still finds the rest.
	if err := removeFiles(slices.Concat(environmentFiles(s.Name), s.init.leftovers(s.Name), []string{s.File})...); err != nil {
		return err
	}
	return s.init.reload(ctx, s.Name)
}

func removeFiles(paths ...string) error {
	for _, path := range paths {
		err := os.Remove(path)
		if err == nil {
			err = durable.SyncDir(filepath.Dir(path))
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// syncLinks makes what an init system's tool did in dir survive a power cut.
func syncLinks(dir string) error {
	if err := durable.SyncDir(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return durable.SyncDir(filepath.Dir(dir))
}
