package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"atoll.dev/atoll/internal/lab/labtest"
)

var (
	must       = labtest.Must
	eventually = labtest.Eventually
)

// The test binary doubles as the hosts' executable.
func TestMain(m *testing.M) {
	RunInternal()
	if filepath.Base(os.Args[0]) != "atoll" {
		os.Exit(m.Run())
	}
	if err := standIn(os.Args[1], os.Args[2:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func standIn(command string, args []string) error {
	switch command {
	case "cat":
		data, err := os.ReadFile(args[0])
		fmt.Print(string(data))
		return err
	case "env":
		fmt.Println(strings.Join(os.Environ(), " "))
		return nil
	case "exit":
		code, err := strconv.Atoi(args[0])
		if err != nil {
			return err
		}
		os.Exit(code)
	case "daemon":
		// Like a node, it leaves a process running when it ends.
		if err := exec.Command(os.Args[0], "idle", "pod").Start(); err != nil {
			return err
		}
		return idle()
	case "idle":
		return idle()
	case "own-lab":
		if _, err := Create(context.Background(), Spec{Name: args[0], Executable: "/proc/self/exe", Ephemeral: true}); err != nil {
			return err
		}
		return idle()
	}
	return fmt.Errorf("unknown command %q", command)
}

func idle() error {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	fmt.Println("ready", os.Args[1])
	<-stop
	return nil
}

// useTempDir gives the test a directory of labs that does not exist yet.
func useTempDir(t *testing.T) string {
	t.Helper()
	labtest.NeedRoot(t)
	dir := filepath.Join(t.TempDir(), "labs")
	t.Setenv(DirEnv, dir)
	return dir
}

func testSpec() Spec { return Spec{Name: "test", Executable: "/proc/self/exe", Ephemeral: true} }

func newLab(t *testing.T) *Lab {
	t.Helper()
	useTempDir(t)
	l, err := Create(t.Context(), testSpec())
	must(t, err)
	t.Cleanup(func() { must(t, l.Down()) })
	return l
}

func addHost(t *testing.T, l *Lab, spec HostSpec) *Host {
	t.Helper()
	h, err := l.AddHost(t.Context(), spec)
	must(t, err)
	return h
}

func newHost(t *testing.T) *Host {
	t.Helper()
	return addHost(t, newLab(t), HostSpec{Name: "one"})
}

// cat reads a file as a process of the host sees it.
func cat(t *testing.T, h *Host, path string) string {
	t.Helper()
	out, err := h.Output(t.Context(), "atoll", "cat", path)
	must(t, err)
	return strings.TrimSpace(string(out))
}

// pidsOf lists the host's processes that have the argument.
func pidsOf(t *testing.T, h *Host, arg string) []int {
	t.Helper()
	processes, err := h.Processes()
	must(t, err)
	var pids []int
	for _, p := range processes {
		if slices.Contains(p.Args, arg) {
			pids = append(pids, p.PID)
		}
	}
	return pids
}

// awaitDaemon waits until the stand-in daemon and its pod have each come up so many times.
func awaitDaemon(t *testing.T, h *Host, starts int) {
	t.Helper()
	eventually(t, func() error {
		log, err := os.ReadFile(h.LogFile())
		if err == nil && (strings.Count(string(log), "ready daemon") != starts || len(pidsOf(t, h, "pod")) == 0) {
			err = fmt.Errorf("want %d starts, have the log %q", starts, log)
		}
		return err
	})
}

func awaitEnd(t *testing.T, pids ...int) {
	t.Helper()
	eventually(t, func() error {
		for _, pid := range pids {
			if process, alive := inspect(pid); alive {
				return fmt.Errorf("process %+v lives", process)
			}
		}
		return nil
	})
}

func killKeeper(t *testing.T, l *Lab) {
	t.Helper()
	pid, err := l.keeperPID(t.Context())
	must(t, err)
	must(t, syscall.Kill(pid, syscall.SIGKILL))
	// Its last thread leaves the cgroup only after its ports are closed.
	group, err := l.dir.findCgroup()
	must(t, err)
	eventually(t, func() error {
		pids, err := group.Child("keeper").PIDs()
		if len(pids) > 0 {
			return errors.New("the keeper lives")
		}
		return err
	})
}

// greet answers every connection to address with the greeting. enter picks the network.
func greet(t *testing.T, enter func(func() error) error, address, greeting string) {
	t.Helper()
	var listener net.Listener
	must(t, enter(func() (err error) {
		listener, err = net.Listen("tcp4", address)
		return err
	}))
	t.Cleanup(func() { must(t, listener.Close()) })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_, _ = io.WriteString(conn, greeting)
			_ = conn.Close()
		}
	}()
}

type dialFunc func(ctx context.Context, network, address string) (net.Conn, error)

func fetch(dial dialFunc, address string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	conn, err := dial(ctx, "tcp", address)
	if err != nil {
		return "", err
	}
	deadlineErr := conn.SetDeadline(time.Now().Add(10 * time.Second))
	greeting, err := io.ReadAll(conn)
	return string(greeting), errors.Join(deadlineErr, err, conn.Close())
}

func wantGreeting(t *testing.T, dial dialFunc, address, want string) {
	t.Helper()
	if got, err := fetch(dial, address); err != nil || got != want {
		t.Fatalf("%s answered %q, %v; want %q", address, got, err, want)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got the error %v, want one with %q", err, text)
	}
}
