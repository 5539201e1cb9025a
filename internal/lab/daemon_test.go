package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"syscall"
	"testing"
)

func TestPodsOutliveTheDaemon(t *testing.T) {
	h := newHost(t)
	must(t, h.StartDaemon(t.Context(), "daemon"))
	awaitDaemon(t, h, 1)
	pod := pidsOf(t, h, "pod")[0]
	wantError(t, h.StartDaemon(t.Context(), "daemon"), "running already")

	must(t, h.StopDaemon(t.Context()))
	wantExit(t, h, 0)
	must(t, h.StartDaemon(t.Context(), h.DaemonArgs()...))
	awaitDaemon(t, h, 2)
	must(t, h.KillDaemon(t.Context()))
	wantExit(t, h, 137)
	must(t, h.StartDaemon(t.Context(), "exit", "3"))
	wantExit(t, h, 3)

	if !slices.Contains(pidsOf(t, h, "pod"), pod) {
		t.Fatal("the pod ended with the daemon")
	}
	must(t, syscall.Kill(pod, syscall.SIGKILL))
	eventually(t, func() error {
		if _, err := os.Stat(fmt.Sprintf("/proc/%d", pod)); err == nil {
			return errors.New("the orphan was not reaped")
		}
		return nil
	})
}

func wantExit(t *testing.T, h *Host, want int) {
	t.Helper()
	if code, err := h.WaitDaemon(t.Context()); err != nil || code != want {
		t.Errorf("the daemon ended with %d, %v; want %d", code, err, want)
	}
}

func TestDaemonIsRestartedOnRequest(t *testing.T) {
	h := addHost(t, newLab(t), HostSpec{Name: "one", RestartDaemon: true})
	must(t, h.StartDaemon(t.Context(), "daemon"))
	awaitDaemon(t, h, 1)
	must(t, h.KillDaemon(t.Context()))
	awaitDaemon(t, h, 2)
	must(t, h.StopDaemon(t.Context()))
	if status, err := h.DaemonStatus(t.Context()); err != nil || status != (DaemonStatus{Exits: 2}) {
		t.Errorf("got %+v, %v", status, err)
	}
}

func TestRebootKeepsOnlyTheDisk(t *testing.T) {
	for name, cut := range map[string]func(*testing.T, *Host){
		"host stopped":  func(t *testing.T, h *Host) { must(t, h.Stop()) },
		"keeper killed": func(t *testing.T, h *Host) { killKeeper(t, h.lab) },
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			must(t, h.StartDaemon(t.Context(), "daemon"))
			awaitDaemon(t, h, 1)
			must(t, h.WriteFile("/var/lib/kept", []byte("data"), 0o600))
			must(t, h.WriteFile("/run/lost", nil, 0o600))
			const bootID, mac = "/proc/sys/kernel/random/boot_id", "/sys/class/net/eth0/address"
			oldBootID, oldMAC, pod := cat(t, h, bootID), cat(t, h, mac), pidsOf(t, h, "pod")[0]

			cut(t, h)
			awaitEnd(t, pod)
			if _, err := h.DaemonStatus(t.Context()); !errors.Is(err, ErrNotRunning) {
				t.Errorf("a dead host says %v", err)
			}

			reopened, err := Open("test")
			must(t, err)
			h, err = reopened.Host("one")
			must(t, err)
			must(t, h.Start(t.Context()))
			must(t, h.Start(t.Context()))
			awaitDaemon(t, h, 2)
			if _, err := h.ReadFile("/run/lost"); !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("/run survived: %v", err)
			}
			if cat(t, h, "/var/lib/kept") != "data" || cat(t, h, mac) != oldMAC || cat(t, h, bootID) == oldBootID {
				t.Error("want the same disk and hardware address, and another boot ID")
			}
		})
	}
}
