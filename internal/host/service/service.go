//go:build linux

package service

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"
)

// initSystem is what differs between systemd and OpenRC.
type initSystem interface {
	kind() Init
	// files lists where a service may be defined, in order of precedence. atoll writes the first.
	files(name string) []string
	render(d Definition, environmentFile string) (text string, perm fs.FileMode)
	parse(text string) (launch, error)
	// reload takes notice of a changed or removed file.
	reload(ctx context.Context, name string) error
	enable(ctx context.Context, name string) error
	disable(ctx context.Context, name string) error
	start(ctx context.Context, name string) error
	stop(ctx context.Context, name string) error
	activity(ctx context.Context, name string) (activity, error)
	log(ctx context.Context, name string, lines int) (string, error)
	// leftovers lists the files that running the service makes.
	leftovers(name string) []string
}

// launch is what a service's file says.
type launch struct {
	command, environment, environmentFiles []string
}

type activity struct {
	running, enabled bool
	pid              int
}

// mark is a line of every service file that atoll wrote.
const mark = "# Written by atoll install."

var (
	errNoInit = errors.New("this host runs neither systemd nor OpenRC; have your own supervisor run `atoll controller` or `atoll worker`")
	// ErrNotInstalled means that the host has no service.
	ErrNotInstalled = errors.New("no service is installed; make one with `atoll install controller` or `atoll install worker`")
)

// detect goes by what booted the host, since both may be on its disk. It returns nil for neither.
func detect() initSystem {
	switch {
	case exists("/run/systemd/system"):
		return systemd{}
	case exists("/run/openrc/softlevel"):
		return openRC{}
	}
	return nil
}

// Service is an installed service.
type Service struct {
	Name string
	// File is the unit or the script.
	File string
	// Foreign means that atoll did not write File.
	Foreign bool

	init initSystem
	text string
}

// Find returns the host's service, or ErrNotInstalled.
func Find() (*Service, error) {
	init := detect()
	if init == nil {
		return nil, ErrNotInstalled
	}
	controller, controllerErr := open(init, Controller)
	worker, workerErr := open(init, Worker)
	switch {
	case errors.Is(controllerErr, ErrNotInstalled):
		return worker, workerErr
	case errors.Is(workerErr, ErrNotInstalled):
		return controller, controllerErr
	case controllerErr != nil || workerErr != nil:
		return nil, errors.Join(controllerErr, workerErr)
	}
	return nil, fmt.Errorf("a host can have only one service, but this has %s and %s; stop and remove one of them", controller.File, worker.File)
}

func open(init initSystem, name string) (*Service, error) {
	for _, file := range init.files(name) {
		text, err := os.ReadFile(file)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		return &Service{Name: name, File: file, Foreign: !strings.Contains(string(text), mark+"\n"), init: init, text: string(text)}, nil
	}
	return nil, ErrNotInstalled
}

// Args returns the daemon's arguments. Unlike Show, it needs no root and runs no program.
func (s *Service) Args() ([]string, error) {
	l, err := s.launch()
	if len(l.command) == 0 {
		return nil, err
	}
	return l.command[1:], err
}

func (s *Service) launch() (launch, error) {
	l, err := s.init.parse(s.text)
	if err != nil && !s.Foreign {
		return l, fmt.Errorf("%s: %w; correct it, or run `atoll install` with --force", s.File, err)
	}
	return l, nil
}

// Show reads the service back from its files, and asks the init system about it.
func Show(ctx context.Context) (State, error) {
	state := State{Definition: Definition{Args: []string{}, Environment: []string{}}}
	if init := detect(); init != nil {
		state.Init = init.kind()
	}
	s, err := Find()
	if errors.Is(err, ErrNotInstalled) {
		return state, nil
	} else if err != nil {
		return state, err
	}
	state.Installed, state.Name, state.Foreign = true, s.Name, s.Foreign
	l, err := s.launch()
	if err != nil {
		return state, err
	}
	if len(l.command) > 0 {
		state.Executable, state.Args = l.command[0], l.command[1:]
	}
	fromFiles, err := readEnvironment(l.environmentFiles)
	if err != nil {
		return state, err
	}
	state.Environment = append(append(state.Environment, l.environment...), fromFiles...)
	now, err := s.init.activity(ctx, s.Name)
	state.Running, state.Enabled, state.PID = now.running, now.enabled, now.pid
	return state, err
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// run returns what one of the init system's programs printed.
func run(ctx context.Context, program string, args ...string) (string, error) {
	path, err := exec.LookPath(program)
	// A user's PATH, which doas passes on, often lacks these.
	for _, dir := range []string{"/usr/sbin/", "/sbin/", "/usr/bin/", "/bin/"} {
		if err != nil && exists(dir+program) {
			path, err = dir+program, nil
		}
	}
	if err != nil {
		return "", err
	}
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return stdout.String(), fmt.Errorf("%s %s: %w: %s", program, strings.Join(args, " "), err, strings.TrimSpace(stdout.String()+stderr.String()))
	}
	return stdout.String(), nil
}
