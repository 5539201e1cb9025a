package hostinit

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"

	"atoll.dev/atoll/internal/lab/control"
)

// DoormanRole is the argv[0] that selects Doorman.
const DoormanRole = "atoll-lab-doorman"

// doormanSocketFD follows the standard three.
const doormanSocketFD = 3

// makeWay makes the requested program process 1. It returns only if that fails.
func makeWay(call control.Pending[Request, Status], listener *net.UnixListener) error {
	program := call.Request.HandOver
	_, err := exec.LookPath(program)
	if err == nil {
		err = startDoorman(listener)
	}
	call.Answer(Status{}, err)
	if err != nil {
		return err
	}
	// Told that it is in a container, an init leaves the clock, the consoles and the kernel alone.
	err = syscall.Exec(program, []string{program}, []string{"PATH=" + SearchPath, "container=lxc"})
	return fmt.Errorf("start %s: %w", program, err)
}

func startDoorman(listener *net.UnixListener) error {
	socket, err := listener.File()
	if err != nil {
		return err
	}
	defer socket.Close()
	// A call that this process took from now on would get no answer.
	if err := listener.Close(); err != nil {
		return err
	}
	// See makeKernelLog.
	kernelLog, err := os.OpenFile(kernelLogPath, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer kernelLog.Close()
	cmd := &exec.Cmd{
		Path: control.Self, Args: []string{DoormanRole}, Env: []string{}, Stdout: os.Stdout, Stderr: os.Stderr,
		ExtraFiles: []*os.File{socket, kernelLog}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	return cmd.Start()
}

// Doorman answers on the socket of a host whose process 1 is a real init. Callers still
// get the ID of process 1, because the kernel names the process that began to listen.
func Doorman() error {
	listener, err := net.FileListener(os.NewFile(doormanSocketFD, "control socket"))
	if err != nil {
		return fmt.Errorf("only atoll lab may start this program: %w", err)
	}
	for call := range control.Requests[Request, Status](listener) {
		if call.Request == (Request{}) {
			call.Answer(Status{}, nil)
		} else {
			call.Answer(Status{}, errors.New("its init system runs the daemon; use `atoll install`, `start` and `stop` in the host"))
		}
	}
	return errors.New("the control socket failed")
}
