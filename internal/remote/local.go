package remote

import (
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"runtime"
	"syscall"
)

// local is the transport to this machine.
type local struct{}

func (local) start(_ context.Context, line string) (*process, error) {
	cmd := exec.Command("/bin/sh", "-c", line)
	cmd.SysProcAttr = ownSession(&syscall.SysProcAttr{})
	return spawn(cmd)
}

func (local) dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil && ctx.Err() == nil {
		return nil, connectFailure(rootCause(err).Error())
	}
	return conn, err
}

func (local) close() error { return nil }

func rootCause(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}

// helper prepares a program of this machine that must not outlive us.
func helper(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.SysProcAttr = endsWithUs()
	return cmd
}

// spawn starts a program of this machine. The pipes are not exec's, which closes its own before they are read.
func spawn(cmd *exec.Cmd) (*process, error) {
	stdinR, stdin, err0 := os.Pipe()
	stdout, stdoutW, err1 := os.Pipe()
	stderr, stderrW, err2 := os.Pipe()
	defer closeAll(stdinR, stdoutW, stderrW)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdinR, stdoutW, stderrW

	started, exited := make(chan error), make(chan struct{})
	go func() {
		// Pdeathsig is sent when the thread that started the child ends.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := errors.Join(err0, err1, err2)
		if err == nil {
			err = cmd.Start()
		}
		started <- err
		if err == nil {
			_ = cmd.Wait()
			close(exited)
		}
	}()
	if err := <-started; err != nil {
		closeAll(stdin, stdout, stderr)
		return nil, err
	}
	return &process{
		stdin: stdin, stdout: stdout, stderr: stderr,
		wait: func() (int, error) {
			<-exited
			if status, ok := cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
				return 128 + int(status.Signal()), nil
			}
			return cmd.ProcessState.ExitCode(), nil
		},
		drop: func() {
			closeAll(stdin, stdout, stderr)
			if cmd.Process.Signal(syscall.SIGTERM) != nil {
				_ = cmd.Process.Kill() // Windows has no signals.
			}
		},
	}, nil
}

func closeAll(files ...*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
