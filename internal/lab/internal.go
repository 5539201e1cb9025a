package lab

import (
	"fmt"
	"os"
	"runtime"

	"atoll.dev/atoll/internal/lab/hostinit"
)

const (
	keeperRole = "atoll-lab-keeper"
	enterRole  = "atoll-lab-exec"
)

// Only during initialisation can the main goroutine be tied to the first thread. The keeper
// needs that because hosts die with the thread that started them; see also hostinit.Main.
func init() {
	if role := programName(); role == keeperRole || role == hostinit.Role {
		runtime.LockOSThread()
	}
}

func programName() string {
	if len(os.Args) == 0 {
		return ""
	}
	return os.Args[0]
}

// RunInternal must be the first call in main or TestMain. The lab's own processes are
// copies of the calling program: in those it does their work and exits, in any other it returns at once.
func RunInternal() {
	var code int
	var err error
	switch programName() {
	case keeperRole:
		err = runKeeper()
	case hostinit.Role:
		err = hostinit.Main()
	case hostinit.DoormanRole:
		err = hostinit.Doorman()
	case enterRole:
		code, err = runEnter(os.Args[1:])
	default:
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "Error:", err)
		code = max(code, 1)
	}
	os.Exit(code)
}
