package lab

import (
	"fmt"
	"os"
	"strings"

	"atoll.dev/atoll/internal/lab/hostinit"
)

// Process is a process of a host.
type Process struct {
	// PID is the machine's ID for it, which the caller can signal.
	PID  int
	Args []string
	// UID is the real user ID.
	UID int
}

// Processes lists every process in the host, those of pods and process 1 included.
func (h *Host) Processes() ([]Process, error) {
	group, err := h.cgroup()
	if err != nil {
		return nil, err
	}
	pids, err := group.PIDs()
	if err != nil {
		return nil, err
	}
	var all []Process
	for _, pid := range pids {
		// The stand-ins of Command share the host's cgroup, but not its namespaces. The doorman is the lab's own too.
		if process, alive := inspect(pid); alive && process.Args[0] != enterRole && process.Args[0] != hostinit.DoormanRole {
			all = append(all, process)
		}
	}
	return all, nil
}

func inspect(pid int) (process Process, alive bool) {
	cmdline, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	if err != nil || len(cmdline) == 0 {
		return process, false
	}
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return process, false
	}
	process = Process{PID: pid, Args: strings.Split(strings.TrimRight(string(cmdline), "\x00"), "\x00")}
	_, ids, _ := strings.Cut(string(status), "\nUid:")
	_, err = fmt.Sscan(ids, &process.UID)
	return process, err == nil
}
