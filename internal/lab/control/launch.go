package control

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Self is this program, even after its file was replaced.
const Self = "/proc/self/exe"

// A child's descriptors after the standard three.
const (
	reportFD = 3 + iota
	firstInheritedFD
)

// Child is a copy of this program that plays another role.
type Child[Config any] struct {
	// Role becomes argv[0]. Label follows it, only to tell such processes apart in ps.
	Role, Label string
	Config      Config
	// LogFile receives the child's output.
	LogFile string
	// Files are passed on; see Inherited.
	Files []*os.File
	Attr  syscall.SysProcAttr
}

// Launch starts the child from the calling thread and waits for the outcome of its Setup.
func (c Child[Config]) Launch(ctx context.Context) error {
	config, err := json.Marshal(c.Config)
	if err != nil {
		return err
	}
	log, err := os.OpenFile(c.LogFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	report, childEnd, err := os.Pipe()
	if err != nil {
		return err
	}
	defer report.Close()

	cmd := &exec.Cmd{
		Path: Self, Args: []string{c.Role, c.Label}, Env: []string{}, Dir: "/",
		Stdin: bytes.NewReader(config), Stdout: log, Stderr: log,
		ExtraFiles:  append([]*os.File{childEnd}, c.Files...),
		SysProcAttr: &c.Attr,
	}
	err = cmd.Start()
	_ = childEnd.Close()
	if errors.Is(err, unix.EPERM) {
		return fmt.Errorf("make namespaces: %w; in a container, the lab needs a privileged one", err)
	} else if err != nil {
		return fmt.Errorf("start %s: %w", c.Role, err)
	}
	go func() { _ = cmd.Wait() }()

	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = report.SetDeadline(time.Now()) })()
	var outcome reply[struct{}]
	if err := json.NewDecoder(report).Decode(&outcome); err != nil {
		_ = cmd.Process.Kill()
		if ctx.Err() != nil {
			return fmt.Errorf("start %s: %w", c.Role, context.Cause(ctx))
		}
		return fmt.Errorf("%s ended before it was ready; see %s", c.Role, c.LogFile)
	}
	_, err = outcome.result()
	return err
}

// Setup is the child's half of Launch: it hands the configuration to fn and reports the outcome.
func Setup[Config any](fn func(Config) error) error {
	var info unix.Stat_t
	if unix.Fstat(reportFD, &info) != nil || info.Mode&unix.S_IFMT != unix.S_IFIFO {
		return errors.New("only atoll lab may start this program")
	}
	report := os.NewFile(reportFD, "report")
	var config Config
	err := json.NewDecoder(os.Stdin).Decode(&config)
	if err == nil {
		err = fn(config)
	}
	if err == nil {
		err = closeStrays()
	}
	return errors.Join(err, json.NewEncoder(report).Encode(replyOf(struct{}{}, err)), report.Close())
}

// closeStrays drops what leaked in from the user's shell. A pipe or a lock
// that stayed open for the lab's life would keep its other users waiting.
func closeStrays() error {
	open, err := os.ReadDir("/proc/self/fd")
	for _, entry := range open {
		fd, notNumber := strconv.Atoi(entry.Name())
		if notNumber != nil || fd < firstInheritedFD {
			continue
		}
		// All that Go opens, and all that Inherited took, is marked.
		if flags, closed := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); closed == nil && flags&unix.FD_CLOEXEC == 0 {
			err = errors.Join(err, unix.Close(fd))
		}
	}
	return err
}

// Inherited returns the child's copy of Files[index]. It must be called during Setup.
func Inherited(index int, name string) *os.File {
	unix.CloseOnExec(firstInheritedFD + index)
	return os.NewFile(uintptr(firstInheritedFD+index), name)
}

// ExitCode is the code that a shell would give: 128 plus the signal's number for a killed process.
func ExitCode(status syscall.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}
