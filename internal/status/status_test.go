package status

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"syscall"
	"testing"

	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/host/layout"
)

var must = hosttest.Must

func TestAskTheDaemon(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "sock")
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	listener, err := Listen(ctx, socket)
	must(t, err)
	if info, err := os.Stat(socket); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the socket is open to others: %v, %v", info, err)
	}
	want := Status{Role: Worker, Pid: 7, Problems: []health.Problem{{Component: "kubelet", Message: "is starting"}}}
	tracker := health.NewTracker(slog.New(slog.DiscardHandler))
	for range 3 {
		tracker.Report("kubelet", nil)
	}
	served := make(chan error, 1)
	go func() {
		served <- Server{Current: func(context.Context) Status { return want }, Tracker: tracker}.Serve(ctx, listener)
	}()

	_, err = Listen(ctx, socket)
	hosttest.WantError(t, err, "another program listens")
	if got, err := Get(ctx, socket); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	if history, err := Components(ctx, socket, 2); err != nil || len(history.Probes["kubelet"]) != 2 {
		t.Errorf("got %+v, %v", history, err)
	}

	stop()
	must(t, <-served)
	if _, err := Get(t.Context(), socket); !errors.Is(err, ErrNotRunning) {
		t.Errorf("after the stop: %v", err)
	}
}

func TestListenReplacesOnlyADeadSocket(t *testing.T) {
	dir := t.TempDir()
	socket, file := filepath.Join(dir, "sock"), filepath.Join(dir, "file")
	dead, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	must(t, err)
	dead.SetUnlinkOnClose(false)
	must(t, dead.Close())
	if _, err := Get(t.Context(), socket); !errors.Is(err, ErrNotRunning) {
		t.Errorf("a dead socket gave %v", err)
	}
	listener, err := Listen(t.Context(), socket)
	must(t, err)
	must(t, listener.Close())

	hosttest.Write(t, file, "precious")
	_, err = Listen(t.Context(), file)
	hosttest.WantError(t, err, "--status-socket")
	if text, _ := os.ReadFile(file); string(text) != "precious" {
		t.Error("the file was replaced")
	}
}

func TestPathsFollowTheDaemon(t *testing.T) {
	// Root's run directory is the machine's; anyone else's lies in the data directory.
	if os.Geteuid() == 0 {
		must(t, syscall.Seteuid(65534))
		t.Cleanup(func() { must(t, syscall.Seteuid(0)) })
	}
	dir := t.TempDir()
	in := func(name string) string { return filepath.Join(dir, name) }
	defaults, err := layout.New(dir, "", "")
	must(t, err)
	daemon, overridden, other := defaults, defaults, defaults
	daemon.KubeletRoot, daemon.StatusSocket = in("daemon-kubelet"), in("daemon.sock")
	overridden.KubeletRoot, overridden.StatusSocket = daemon.KubeletRoot, in("flag.sock")
	other.Data, other.KubeletRoot = in("other"), in("other-kubelet")
	must(t, os.Mkdir(defaults.Run, 0o755))
	for _, tt := range []struct {
		name       string
		advertised layout.Paths
		socketFlag string
		want       layout.Paths
	}{
		{"what the flags leave open", daemon, "", daemon},
		{"a flag wins", daemon, in("flag.sock"), overridden},
		{"a daemon with another data directory", other, "", defaults},
	} {
		must(t, Advertise(NewVars(tt.advertised)))
		if got, err := Paths(dir, "", tt.socketFlag); err != nil || got != tt.want {
			t.Errorf("%s: %+v, %v", tt.name, got, err)
		}
	}
	hosttest.Write(t, defaults.RuntimeConfig(), "{damaged")
	if got, err := Paths(dir, "", ""); err != nil || got != defaults {
		t.Errorf("with a damaged hint: %+v, %v", got, err)
	}
}
