package remote

import (
	"context"
	"fmt"
	"io"
	"os"
	"strconv"
	"testing"
)

// With these variables the test binary is one of the programs that tests start.
const (
	victimPort, victimSystem = "VICTIM_PORT", "VICTIM_USES_OPENSSH"
	askingChild              = "ASKING_CHILD"
)

func TestMain(m *testing.M) {
	switch port, err := strconv.Atoi(os.Getenv(victimPort)); {
	case err == nil:
		lockUntilKilled(port)
	case os.Getenv(askingChild) != "":
		askOnce()
	default:
		os.Exit(m.Run())
	}
}

func askOnce() {
	ask := TerminalAsker()
	if ask == nil {
		fmt.Println("nobody to ask")
		return
	}
	answer, err := ask("Secret: ")
	fmt.Println(len(answer), err)
}

func lockUntilKilled(port int) {
	target := builtInTarget("root", port)
	if os.Getenv(victimSystem) == "true" {
		target = systemTarget("root", port)
	}
	h, err := new(Dialer).Dial(context.Background(), target)
	if err == nil {
		_, err = h.Lock(context.Background(), "victim")
	}
	fmt.Println(err)
	_, _ = io.Copy(io.Discard, os.Stdin)
}
