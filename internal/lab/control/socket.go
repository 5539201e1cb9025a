// Package control is how the lab's processes start and question each other.
package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// ErrGone means that the process behind a socket has ended or never started.
var ErrGone = errors.New("not running")

// callTimeout is generous because a busy machine boots hosts slowly.
const callTimeout = time.Minute

type reply[T any] struct {
	Value T
	Error string
}

func replyOf[T any](value T, err error) reply[T] {
	if err != nil {
		return reply[T]{Error: err.Error()}
	}
	return reply[T]{Value: value}
}

func (r reply[T]) result() (T, error) {
	if r.Error != "" {
		return r.Value, errors.New(r.Error)
	}
	return r.Value, nil
}

// withShortName gives fn another name for path, since a socket's may have only 107 bytes.
func withShortName(path string, fn func(*net.UnixAddr) error) error {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return fn(&net.UnixAddr{Net: "unix", Name: fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path))})
}

// Listen opens a socket at path, in place of any that a dead process left.
func Listen(path string) (listener *net.UnixListener, err error) {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	err = withShortName(path, func(addr *net.UnixAddr) error {
		listener, err = net.ListenUnix("unix", addr)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("listen on %s: %w", path, err)
	}
	listener.SetUnlinkOnClose(false)
	return listener, nil
}

// Pending is a request that waits for its answer.
type Pending[Request, Response any] struct {
	Request Request
	conn    net.Conn
}

// Answer ends the call. A caller that has left is no concern of the server's.
func (p Pending[Request, Response]) Answer(response Response, err error) {
	_ = json.NewEncoder(p.conn).Encode(replyOf(response, err))
	_ = p.conn.Close()
}

// Requests yields the calls made to listener, for one goroutine to answer in turn.
// The channel is closed when the listener fails.
func Requests[Request, Response any](listener net.Listener) <-chan Pending[Request, Response] {
	calls := make(chan Pending[Request, Response])
	go func() {
		defer close(calls)
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			call := Pending[Request, Response]{conn: conn}
			if conn.SetDeadline(time.Now().Add(callTimeout)) != nil || json.NewDecoder(conn).Decode(&call.Request) != nil {
				_ = conn.Close()
				continue
			}
			calls <- call
		}
	}()
	return calls
}

// Call sends a request to the socket at path. It also returns the ID of the process that answered.
func Call[Response, Request any](ctx context.Context, path string, request Request) (response Response, pid int, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()

	var conn *net.UnixConn
	err = withShortName(path, func(addr *net.UnixAddr) error {
		conn, err = net.DialUnix("unix", nil, addr)
		return err
	})
	if err != nil {
		return response, 0, explain(ctx, err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	if pid, err = peerPID(conn); err != nil {
		return response, 0, explain(ctx, err)
	}
	if err := json.NewEncoder(conn).Encode(request); err != nil {
		return response, 0, explain(ctx, err)
	}
	var answer reply[Response]
	if err := json.NewDecoder(conn).Decode(&answer); err != nil {
		return response, 0, explain(ctx, err)
	}
	response, err = answer.result()
	return response, pid, err
}

func explain(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	for _, gone := range []error{fs.ErrNotExist, unix.ECONNREFUSED, unix.ECONNRESET, unix.EPIPE, io.EOF} {
		if errors.Is(err, gone) {
			return ErrGone
		}
	}
	return err
}

func peerPID(conn *net.UnixConn) (int, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var peer *unix.Ucred
	controlErr := raw.Control(func(fd uintptr) {
		peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	})
	if err := errors.Join(controlErr, err); err != nil {
		return 0, err
	}
	return int(peer.Pid), nil
}
