package remote

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"
)

func wantEcho(t *testing.T, conn net.Conn) {
	t.Helper()
	must(t, conn.SetReadDeadline(time.Now()))
	_, err := conn.Read(make([]byte, 1))
	wantIs(t, err, os.ErrDeadlineExceeded)
	must(t, conn.SetDeadline(time.Time{}))
	sent := strings.Repeat("\x00\xff\n~.", 100_000)
	go func() { _, _ = io.WriteString(conn, sent) }()
	got := make([]byte, len(sent))
	_, err = io.ReadFull(conn, got)
	must(t, err)
	wantEqual(t, string(got) == sent, true)
	must(t, conn.Close())
}

func testPipe(t *testing.T, h *Host) {
	ctx, cancel := context.WithCancel(t.Context())
	conn, err := h.Pipe(ctx, Command{Args: []string{"cat", "-u"}, Root: true})
	cancel()
	must(t, err)
	wantEcho(t, conn)
	eventually(t, "the command ends", func() bool { return running("cat -u") == 0 })

	conn, err = h.Pipe(t.Context(), Script("echo no socket >&2; exit 4"))
	must(t, err)
	defer conn.Close()
	_, err = io.ReadAll(conn)
	wantError(t, err, "exit status 4: no socket")
}

func testForwarding(t *testing.T, h *Host) {
	listener, _ := listen(t)
	go func() {
		if conn, err := listener.Accept(); err == nil {
			defer conn.Close()
			_, _ = io.Copy(conn, conn)
		}
	}()
	ctx, cancel := context.WithCancel(t.Context())
	conn, err := h.DialContext(ctx, "tcp", listener.Addr().String())
	cancel()
	must(t, err)
	wantEcho(t, conn)
	_, err = h.DialContext(t.Context(), "tcp", fmt.Sprintf("127.0.0.1:%d", freePort(t)))
	wantIs(t, err, ErrRefused)
	// The site has no route anywhere.
	_, err = h.DialContext(t.Context(), "tcp", "192.0.2.1:6443")
	wantIs(t, err, ErrUnreachable)
	expired, cancel := context.WithDeadline(t.Context(), time.Now())
	defer cancel()
	_, err = h.DialContext(expired, "tcp", listener.Addr().String())
	wantIs(t, err, ErrUnreachable)
}

func testHTTP2(t *testing.T, h *Host) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		n, _ := io.Copy(io.Discard, r.Body)
		fmt.Fprint(w, r.Proto, " ", n)
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	client := server.Client()
	client.Transport.(*http.Transport).DialContext = func(ctx context.Context, _, address string) (net.Conn, error) {
		host, port, _ := net.SplitHostPort(address)
		return h.Pipe(ctx, Command{Args: []string{"busybox", "nc", host, port}})
	}
	together(t, 3, func(int) error {
		response, err := client.Post(server.URL, "text/plain", strings.NewReader(strings.Repeat("x", 200_000)))
		if err != nil {
			return err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		wantEqual(t, string(body), "HTTP/2.0 200000")
		return err
	})
}
