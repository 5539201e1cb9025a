package ports

import (
	"errors"
	"fmt"
	"net"
	"syscall"
	"testing"
	"testing/synctest"

	"atoll.dev/atoll/internal/host/hosttest"
)

func occupy(t *testing.T, component, setting string) (Need, net.Listener) {
	need := Need{Host: "127.0.0.1", For: component, Setting: setting}
	listener, err := need.Listen(t.Context())
	hosttest.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	need.Port = listener.Addr().(*net.TCPAddr).Port
	return need, listener
}

func TestCheckNamesEveryTakenPortAndItsFix(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api, _ := occupy(t, "the API", "spec.api.port")
		etcd, _ := occupy(t, "etcd", "")
		err := Check(t.Context(), api, etcd)
		hosttest.WantError(t, err, fmt.Sprintf("port %d, needed for the API", api.Port), "or set spec.api.port", fmt.Sprintf("port %d, needed for etcd", etcd.Port))
		if !errors.Is(err, syscall.EADDRINUSE) {
			t.Error("callers cannot tell that a port is taken")
		}
	})
}

func TestCheckWaitsForAPortToBeReleasedAndLeavesItFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		need, holder := occupy(t, "the API", "")
		checked := make(chan error, 1)
		go func() { checked <- Check(t.Context(), need) }()
		synctest.Wait()
		hosttest.Must(t, holder.Close())
		hosttest.Must(t, <-checked)
		hosttest.Must(t, Check(t.Context(), need))
	})
}
