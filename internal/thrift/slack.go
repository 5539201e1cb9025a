package thrift

import (
	"os"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const looseSlack = 20 * time.Millisecond

// timerSlack is how late the kernel may end a sleep of the calling thread.
func timerSlack() time.Duration {
	slack, _ := unix.PrctlRetInt(unix.PR_GET_TIMERSLACK, 0, 0, 0, 0)
	return time.Duration(slack)
}

// setTimerSlack reaches every thread, also the runtime's monitor, which naps most. A failure costs only wake-ups.
func setTimerSlack(slack time.Duration) {
	if os.Geteuid() != 0 {
		_, _, _ = syscall.AllThreadsSyscall(unix.SYS_PRCTL, unix.PR_SET_TIMERSLACK, uintptr(slack), 0)
		return
	}
	// That call waits for each thread, and one of the kubelet's may hang in a dead mount. Root need not wait.
	threads, _ := os.ReadDir("/proc/self/task")
	for _, thread := range threads {
		_ = os.WriteFile("/proc/"+thread.Name()+"/timerslack_ns", strconv.AppendInt(nil, slack.Nanoseconds(), 10), 0)
	}
}
