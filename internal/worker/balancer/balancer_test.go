package balancer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"atoll.dev/atoll/internal/host/hosttest"
)

var must = hosttest.Must

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// running returns the address of a server that echoes.
func running(t *testing.T) string {
	listener := listen(t)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn)
			}()
		}
	}()
	return listener.Addr().String()
}

// stopped returns an address that refuses connections. It stays bound, so that no other program gets it.
func stopped(t *testing.T) string {
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	must(t, err)
	t.Cleanup(func() { _ = syscall.Close(fd) })
	must(t, syscall.Bind(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	name, err := syscall.Getsockname(fd)
	must(t, err)
	return fmt.Sprint("127.0.0.1:", name.(*syscall.SockaddrInet4).Port)
}

func TestDial(t *testing.T) {
	a, b, spare, down, alsoDown := running(t), running(t), running(t), stopped(t), stopped(t)
	for _, tt := range []struct {
		name    string
		servers []string
		want    []string
	}{
		{"all that answer share the load", []string{a, down, b}, []string{a, b}},
		{"the fallback before a list is known", nil, []string{spare}},
		{"the fallback when none answers", []string{down, alsoDown}, []string{spare}},
	} {
		balancer, reached, want := New(spare), map[string]bool{}, map[string]bool{}
		balancer.Set(tt.servers)
		for range 64 {
			conn, err := balancer.Dial(t.Context())
			must(t, err)
			reached[conn.RemoteAddr().String()] = true
			must(t, conn.Close())
		}
		for _, server := range tt.want {
			want[server] = true
		}
		if fmt.Sprint(reached) != fmt.Sprint(want) {
			t.Errorf("%s: reached %v, want %v", tt.name, reached, want)
		}
	}
}

func TestFailedServerComesLastForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		down := stopped(t)
		balancer := New("")
		balancer.Set([]string{down})
		_, err := balancer.Dial(t.Context())
		hosttest.WantError(t, err, "no controller answers", down)

		// But for the penalty, the fallback is always last.
		balancer.fallback = "fallback"
		hosttest.WantText(t, fmt.Sprint(balancer.order()), "[fallback "+down+"]")
		time.Sleep(penalty)
		hosttest.WantText(t, fmt.Sprint(balancer.order()), "["+down+" fallback]")
	})
}

func TestConnectionsOutliveAChangeOfServersButNotTheBalancer(t *testing.T) {
	balancer, listener := New(""), listen(t)
	balancer.Set([]string{running(t)})
	balancer.patience = time.Second
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	go balancer.Serve(ctx, listener)
	connect := func() net.Conn {
		conn, err := net.Dial("tcp", listener.Addr().String())
		must(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		must(t, conn.SetDeadline(time.Now().Add(time.Minute)))
		return conn
	}
	read := func(conn net.Conn) error {
		_, err := conn.Read(make([]byte, 1))
		return err
	}

	open := connect()
	for range 2 {
		_, err := open.Write([]byte("x"))
		must(t, errors.Join(err, read(open)))
		balancer.Set(nil)
	}
	hosttest.WantError(t, read(connect()), "EOF")
	stop()
	hosttest.WantError(t, read(open), "EOF")
}

func TestCancelledDialBlamesNoServer(t *testing.T) {
	balancer := New(running(t))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := balancer.Dial(ctx); err == nil || len(balancer.failedAt) > 0 {
		t.Errorf("%v; penalised: %v", err, balancer.failedAt)
	}
}

func TestAwaitReachesAServerThatComesLater(t *testing.T) {
	down, up := stopped(t), running(t)
	balancer := New(down)
	go func() {
		for failed := false; !failed; time.Sleep(time.Millisecond) {
			balancer.mu.Lock()
			failed = len(balancer.failedAt) > 0
			balancer.mu.Unlock()
		}
		balancer.Set([]string{up})
	}()
	conn, err := balancer.Await(t.Context())
	must(t, err)
	defer conn.Close()
	hosttest.WantText(t, conn.RemoteAddr().String(), up)
}

func TestAwaitEndsInATimeout(t *testing.T) {
	balancer := New(stopped(t))
	balancer.patience = time.Millisecond
	if _, err := balancer.Await(t.Context()); !os.IsTimeout(err) {
		t.Errorf("Await = %v", err)
	}
}

func TestRepointLeavesTheFormerServer(t *testing.T) {
	former, restored := running(t), running(t)
	balancer := New(former)
	before, err := balancer.Dial(t.Context())
	must(t, err)
	balancer.Repoint(restored, nil)
	if _, err := before.Write([]byte("x")); !errors.Is(err, net.ErrClosed) {
		t.Errorf("writing to the former server gives %v", err)
	}
	after, err := balancer.Dial(t.Context())
	must(t, err)
	defer after.Close()
	hosttest.WantText(t, after.RemoteAddr().String(), restored)
	balancer.Repoint(restored, nil)
	_, err = after.Write([]byte("x"))
	must(t, err)
}
