// Package lab makes hosts out of Linux namespaces, and a network between them.
//
// Each lab has a keeper process, which is its router and the parent of its hosts. Nothing
// is added to the machine's network or mounts, so when the keeper dies only files and empty
// cgroups remain, and both are found from the lab's name. A program that uses this package
// must be root, and must call RunInternal first.
package lab

import (
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"atoll.dev/atoll/internal/lab/control"
)

var (
	// ErrExists means that a running lab has the name already.
	ErrExists = errors.New("exists already")
	// ErrNotFound means that no lab or host has the name.
	ErrNotFound = errors.New("does not exist")
	// ErrNotRunning means that the host, or the whole lab, must be started first.
	ErrNotRunning = control.ErrGone
)

// Spec describes a lab.
type Spec struct {
	Name string
	// Executable is the static program that each host gets as /usr/local/bin/atoll.
	Executable string
	// Egress lets hosts reach what the machine can reach, by TCP and UDP.
	Egress bool
	// Nameservers replace the machine's own for a lab with Egress.
	Nameservers []netip.AddrPort
	// Ephemeral makes the lab remove itself when the calling process ends, in whatever way, unless Keep is called first.
	Ephemeral bool
}

// Lab is a handle on a lab. Several goroutines and processes may work on one lab at once.
type Lab struct {
	name string
	dir  labDir
	// latest is the record as this process last read or wrote it.
	latest atomic.Pointer[record]

	mu sync.Mutex
	// lifeline is the pipe by which the keeper of an ephemeral lab sees this process end.
	lifeline *os.File
}

func handle(name string) (*Lab, error) {
	if err := checkName("lab", name); err != nil {
		return nil, err
	}
	base, err := baseDir()
	if err != nil {
		return nil, err
	}
	return &Lab{name: name, dir: base.lab(name)}, nil
}

// Create makes a lab without hosts. It replaces a lab of the same name whose keeper is dead.
func Create(ctx context.Context, spec Spec) (*Lab, error) {
	l, err := handle(spec.Name)
	if err != nil {
		return nil, err
	}
	executable, err := os.Open(spec.Executable)
	if err != nil {
		return nil, fmt.Errorf("read the hosts' executable: %w", err)
	}
	defer executable.Close()
	if err := checkStatic(executable); err != nil {
		return nil, err
	}

	unlock, err := l.dir.claim(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	// Giving up between here and build would leave the claimed directory behind.
	steady, cancel := context.WithTimeout(context.WithoutCancel(ctx), removalTimeout)
	defer cancel()
	if _, err := l.keeperPID(steady); err == nil {
		return nil, fmt.Errorf("lab %s %w; remove it with `%s`, or choose another name", l.name, ErrExists, Hint(l.name, "down"))
	} else if !errors.Is(err, ErrNotRunning) {
		return nil, err
	}
	if err := l.dir.clear(steady); err != nil {
		return nil, err
	}
	if err := l.build(ctx, spec, executable); err != nil {
		defer l.cutLifeline()
		return nil, errors.Join(err, l.dir.destroy())
	}
	return l, nil
}

func checkStatic(executable *os.File) error {
	program, err := elf.NewFile(executable)
	if err != nil {
		return fmt.Errorf("%s is not a Linux executable: %w", executable.Name(), err)
	}
	if slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return fmt.Errorf("%s needs shared libraries, which a lab host lacks; build it with CGO_ENABLED=0", executable.Name())
	}
	return nil
}

func (l *Lab) build(ctx context.Context, spec Spec, executable io.Reader) error {
	if err := l.dir.checkFileSystem(); err != nil {
		return err
	}
	// The keeper comes before the slow copy, so that it can clean up if this process is killed.
	rec := &record{Format: recordFormat, Egress: spec.Egress, Nameservers: spec.Nameservers, Ephemeral: spec.Ephemeral}
	if err := l.save(rec); err != nil {
		return err
	}
	if err := l.startKeeper(ctx, rec); err != nil {
		return err
	}
	// A copy, so that rebuilding the original disturbs no host.
	copied, err := os.OpenFile(l.dir.executable(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(copied, executable)
	return errors.Join(err, copied.Chmod(0o755), copied.Close())
}

// Open finds an existing lab, running or not.
func Open(name string) (*Lab, error) {
	l, err := handle(name)
	if err != nil {
		return nil, err
	}
	if _, err := l.load(); err != nil {
		return nil, err
	}
	return l, nil
}

// List names all labs, also those that are half made.
func List() ([]string, error) {
	base, err := baseDir()
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(string(base))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var names []string
	for _, entry := range entries {
		if entry.IsDir() && base.lab(entry.Name()).marked() {
			names = append(names, entry.Name())
		}
	}
	return names, nil
}

// Name is the lab's name.
func (l *Lab) Name() string { return l.name }

// Dir is the lab's directory. Files that the caller adds to it go with the lab.
func (l *Lab) Dir() string { return string(l.dir) }

// Hint is the command line that runs a lab command on the named lab.
func Hint(name, command string, args ...string) string {
	words := []string{"sudo"}
	if dir := os.Getenv(DirEnv); dir != "" {
		words = append(words, DirEnv+"="+dir)
	}
	// A freshly built atoll is not on the PATH.
	program := "atoll"
	if filepath.Base(programName()) == program {
		program = programName()
	}
	words = append(words, program, "lab", command)
	if name != DefaultName {
		words = append(words, "--name", name)
	}
	return strings.Join(append(words, args...), " ")
}
