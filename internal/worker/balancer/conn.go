package balancer

import (
	"errors"
	"net"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// How long a connection may be silent, with data on its way or without, before it is dead. With no
// other server to go to, a poor link is better waited out.
const (
	deadAmongOthers, deadAlone = 3 * time.Second, 11 * time.Second
)

// conn is a connection that the balancer can find.
type conn struct {
	net.Conn
	balancer *Balancer
	server   string
}

// tune leaves the watch to the kernel, which answers for a server that is merely busy.
func (c *conn) tune(amongOthers bool) {
	tcp, ok := c.Conn.(*net.TCPConn)
	if !ok {
		return
	}
	limit, keepAlive := deadAlone, net.KeepAliveConfig{Enable: true, Idle: 5 * time.Second, Interval: 2 * time.Second, Count: 3}
	if amongOthers {
		limit, keepAlive = deadAmongOthers, net.KeepAliveConfig{Enable: true, Idle: time.Second, Interval: time.Second, Count: 2}
	}
	// Without these, only the client's slower pings end the connection.
	_ = tcp.SetKeepAliveConfig(keepAlive)
	if raw, err := tcp.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(limit.Milliseconds()))
		})
	}
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	return n, c.judge(err)
}

func (c *conn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	return n, c.judge(err)
}

// judge spares the other connections to a silent server their own wait.
func (c *conn) judge(err error) error {
	if errors.Is(err, syscall.ETIMEDOUT) || errors.Is(err, syscall.EHOSTUNREACH) {
		c.balancer.abandon(c.server)
	}
	return err
}

func (c *conn) Close() error {
	c.balancer.mu.Lock()
	delete(c.balancer.open, c)
	c.balancer.mu.Unlock()
	return c.Conn.Close()
}

// abandon ends the connections to a server, if there is another.
func (b *Balancer) abandon(server string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.failedAt[server] = time.Now()
	for c := range b.open {
		if c.server == server && b.hasOtherThan(server) {
			_ = c.Conn.Close()
		}
	}
}

func (b *Balancer) hasOtherThan(server string) bool {
	return slices.ContainsFunc(b.servers, func(other string) bool { return other != server })
}
