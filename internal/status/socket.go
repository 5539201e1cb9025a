//go:build linux

package status

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"strconv"
	"syscall"
	"time"

	"atoll.dev/atoll/internal/health"
)

// Listen opens the socket for the daemon's user alone. It replaces one that a killed daemon left, and nothing else.
func Listen(ctx context.Context, socket string) (net.Listener, error) {
	if info, err := os.Lstat(socket); err == nil && info.Mode().Type() == fs.ModeSocket {
		if conn, err := dial(ctx, socket); err == nil {
			return nil, errors.Join(fmt.Errorf("another program listens on %s; choose another --status-socket", socket), conn.Close())
		}
		if err := os.Remove(socket); err != nil {
			return nil, err
		}
	}
	// The file takes its mode from the socket, so it is never open to others.
	config := net.ListenConfig{Control: func(_, _ string, c syscall.RawConn) (err error) {
		return errors.Join(c.Control(func(fd uintptr) { err = syscall.Fchmod(int(fd), 0o600) }), err)
	}}
	listener, err := config.Listen(ctx, "unix", socket)
	if err != nil {
		return nil, fmt.Errorf("cannot open the status socket; choose another --status-socket: %w", err)
	}
	return listener, nil
}

// Server answers other commands for the daemon.
type Server struct {
	Current func(context.Context) Status
	Tracker *health.Tracker
	// StartOver has the daemon begin anew from what is on disk.
	StartOver func()
	// Backup takes one, and returns its path.
	Backup func(context.Context) (string, error)
}

// Serve answers on listener until ctx ends.
func (s Server) Serve(ctx context.Context, listener net.Listener) error {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /status", func(w http.ResponseWriter, r *http.Request) { respond(w, s.Current(r.Context())) })
	mux.HandleFunc("POST /start-over", func(w http.ResponseWriter, _ *http.Request) {
		respond(w, Status{})
		_ = http.NewResponseController(w).Flush()
		s.StartOver()
	})
	mux.HandleFunc("POST "+backupPath, func(w http.ResponseWriter, r *http.Request) {
		path, err := s.Backup(r.Context())
		answer := backupAnswer{Path: path}
		if err != nil {
			answer.Error = err.Error()
		}
		respond(w, answer)
	})
	mux.HandleFunc("GET /components", func(w http.ResponseWriter, r *http.Request) {
		count, err := strconv.Atoi(r.URL.Query().Get("maxCount"))
		if err != nil {
			count = 1
		}
		respond(w, s.Tracker.History(count))
	})
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

const backupPath = "/backup"

type backupAnswer struct{ Path, Error string }

type message interface {
	Status | health.History | backupAnswer
}

func respond[T message](w http.ResponseWriter, answer T) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(answer)
}

// ErrNotRunning says that no daemon listens on the socket.
var ErrNotRunning = errors.New("atoll is not running on this host")

// Get asks the daemon for its status.
func Get(ctx context.Context, socket string) (Status, error) {
	return ask[Status](ctx, socket, http.MethodGet, "/status")
}

// StartOver has the daemon stop all that it runs but the pods, and begin anew. It does not wait for that.
func StartOver(ctx context.Context, socket string) error {
	_, err := ask[Status](ctx, socket, http.MethodPost, "/start-over")
	return err
}

// Backup has a controller take one beside its scheduled backups, and returns its path.
func Backup(ctx context.Context, socket string) (string, error) {
	answer, err := ask[backupAnswer](ctx, socket, http.MethodPost, backupPath)
	if answer.Error != "" {
		return "", errors.New(answer.Error)
	}
	return answer.Path, err
}

// Components asks the daemon for each component's last probes and events.
func Components(ctx context.Context, socket string, count int) (health.History, error) {
	return ask[health.History](ctx, socket, http.MethodGet, "/components?maxCount="+strconv.Itoa(count))
}

func dial(ctx context.Context, socket string) (net.Conn, error) {
	return (&net.Dialer{}).DialContext(ctx, "unix", socket)
}

func ask[T message](ctx context.Context, socket, method, path string) (answer T, err error) {
	client := http.Client{Timeout: 15 * time.Second, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx, socket) },
	}}
	if path == backupPath {
		client.Timeout = 0
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://localhost"+path, nil)
	if err != nil {
		return answer, err
	}
	response, err := client.Do(request)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		if os.Geteuid() != 0 {
			return answer, fmt.Errorf("%w as this user: nothing listens on %s; use sudo to ask a node that runs as root", ErrNotRunning, socket)
		}
		return answer, fmt.Errorf("%w: nothing listens on %s", ErrNotRunning, socket)
	case errors.Is(err, fs.ErrPermission):
		return answer, fmt.Errorf("%s is closed to this user; use sudo", socket)
	case err != nil:
		return answer, err
	}
	defer response.Body.Close()
	return answer, json.NewDecoder(response.Body).Decode(&answer)
}
