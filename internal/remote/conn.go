package remote

import (
	"errors"
	"io"
	"net"
	"sync"
	"time"
)

// streamConn makes a net.Conn, with the deadlines that TLS and HTTP need, of two streams that have none.
type streamConn struct {
	peer    streamAddr
	in, out net.Conn
	// ended is closed when the other side has said all, after failure is set.
	ended   chan struct{}
	failure error
	// release frees what is behind the streams. Close does not wait for it.
	release func()
	closing sync.Once
}

// newStreamConn calls result at the end of r, to learn whether that was a failure.
func newStreamConn(peer string, r io.Reader, w io.WriteCloser, result func() error) *streamConn {
	in, arriving := net.Pipe()
	out, leaving := net.Pipe()
	c := &streamConn{peer: streamAddr(peer), in: in, out: out, ended: make(chan struct{})}
	go func() {
		_, _ = io.Copy(arriving, r)
		// After Close, a command must still get rid of its output to end.
		_, _ = io.Copy(io.Discard, r)
		c.failure = result()
		close(c.ended)
		_ = arriving.Close()
	}()
	go func() {
		_, _ = io.Copy(w, leaving)
		_ = w.Close()
		_ = leaving.Close()
	}()
	return c
}

func (c *streamConn) Read(p []byte) (int, error) {
	n, err := c.in.Read(p)
	switch {
	case errors.Is(err, io.EOF) && c.failure != nil:
		err = c.failure
	case errors.Is(err, io.ErrClosedPipe):
		err = net.ErrClosed
	}
	return n, err
}

func (c *streamConn) Write(p []byte) (int, error) {
	n, err := c.out.Write(p)
	if errors.Is(err, io.ErrClosedPipe) && within(grace, c.ended) && c.failure != nil {
		err = c.failure
	}
	return n, err
}

// CloseWrite ends the other side's input.
func (c *streamConn) CloseWrite() error { return c.out.Close() }

func (c *streamConn) Close() error {
	c.closing.Do(func() { go c.release() })
	return errors.Join(c.in.Close(), c.out.Close())
}

func (c *streamConn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

// A net.Pipe refuses a deadline only once it is closed, and then Read and Write know the better reason.

func (c *streamConn) SetReadDeadline(t time.Time) error {
	_ = c.in.SetReadDeadline(t)
	return nil
}

func (c *streamConn) SetWriteDeadline(t time.Time) error {
	_ = c.out.SetWriteDeadline(t)
	return nil
}

func (c *streamConn) LocalAddr() net.Addr  { return streamAddr("atoll") }
func (c *streamConn) RemoteAddr() net.Addr { return c.peer }

type streamAddr string

func (streamAddr) Network() string  { return "ssh" }
func (a streamAddr) String() string { return string(a) }
