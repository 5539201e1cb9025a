package remote

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// systemClient is the transport through the ssh program.
type systemClient struct {
	dialer  *Dialer
	address string
	// args are those of every call. A call's own come first, because for ssh the first value counts.
	args []string
	// interactive is set if the login took the user's help.
	interactive bool
	// socket is where master shares its connection, or "none".
	socket string
	master *process
}

var errSSHFailed = errors.New("the connection of ssh failed")

func (d *Dialer) dialOpenSSH(ctx context.Context, target *OpenSSH) (transport, error) {
	c, err := d.openClient(ctx, withKnownHostsOverride(*target), 0)
	if err != nil {
		return nil, err
	}
	return c, nil
}

func (d *Dialer) openClient(ctx context.Context, target OpenSSH, depth int) (*systemClient, error) {
	args, jumps, err := d.clientArgs(ctx, &target)
	if err != nil {
		return nil, err
	}
	c := &systemClient{dialer: d, address: target.Address, args: args, socket: "none"}
	if !target.DisableMultiplexing {
		if c.socket, err = newSocketPath(); err != nil {
			return nil, err
		}
	}
	err = c.logIn(ctx)
	if err != nil && len(jumps) > 0 && depth < maxHops && strings.Contains(err.Error(), "Host key verification failed") {
		d.meetJumpHosts(ctx, target.ConfigPath, jumps, depth)
		err = c.logIn(ctx)
	}
	if err != nil && d.Ask != nil && strings.Contains(err.Error(), "Permission denied") {
		// ssh asks by itself, so hosts take turns.
		var release func()
		if release, err = d.prompts.take(ctx); err == nil {
			c.interactive = true
			err = c.logIn(ctx)
			release()
		}
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("ssh to %s: %w", c.address, err), c.close())
	}
	return c, nil
}

// meetJumpHosts gives jump hosts their first contact, as ssh passes none of our options on to them.
// A login that fails, or a host that runs no commands, has had its key recorded all the same.
func (d *Dialer) meetJumpHosts(ctx context.Context, configPath string, jumps []string, depth int) {
	for i, spec := range jumps {
		jump, err := parseJump(spec)
		if err != nil {
			return
		}
		target := OpenSSH{Address: jump.Address, User: jump.User, Port: jump.Port, ConfigPath: configPath, DisableMultiplexing: true}
		if i > 0 {
			target.Options = []Option{{"ProxyJump", strings.Join(jumps[:i], ",")}}
		}
		_, _ = d.openClient(ctx, target, depth+1)
	}
}

func newSocketPath() (string, error) {
	parent := os.TempDir()
	// A socket's path is short, and ssh both lengthens and expands it.
	if len(parent) > 50 || strings.ContainsAny(parent, "%$~") {
		parent = "/tmp"
	}
	dir, err := os.MkdirTemp(parent, "atoll-ssh-")
	return filepath.Join(dir, "socket"), err
}

func (c *systemClient) spawn(own []string, line ...string) (*process, error) {
	if !c.interactive {
		own = append(own, "-o", "BatchMode=yes")
	}
	cmd := helper("ssh", slices.Concat(own, c.args, []string{"--", c.address}, line)...)
	// Away from the terminal, ssh survives Ctrl-C and can still carry the end of a command.
	if !c.interactive {
		cmd.SysProcAttr = ownSession(cmd.SysProcAttr)
	}
	return spawn(cmd)
}

// logIn makes the first connection. If that is to be shared, it lasts as long as its shell's input: no longer than we do.
func (c *systemClient) logIn(ctx context.Context) error {
	if !c.interactive {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, time.Minute, errors.New("no answer for a minute"))
		defer cancel()
	}
	p, err := c.spawn([]string{"-S", c.socket, "-o", "ControlMaster=yes", "-o", "LogLevel=DEBUG1"}, privilege{}.line(""))
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, p.drop)()
	var log clientLog
	m := newMarks()
	fmt.Fprintf(p.stdin, "echo %s >&2\n", m.begun())
	stderr := bufio.NewReader(p.stderr)
	go func() { _, _ = io.Copy(&log.said, p.stdout) }()
	ready := log.readUntil(stderr, m.begun())
	if log.recorded {
		c.dialer.notify("First contact with %s: ssh recorded its host key %s.", c.address, log.hostKey)
	}
	if !ready || c.socket == "none" {
		p.drop()
	} else {
		c.master = p
		go func() { _, _ = io.Copy(io.Discard, stderr) }()
	}
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case !ready:
		return withText(errSSHFailed, log.said.String())
	}
	return nil
}

func (c *systemClient) start(_ context.Context, line string) (*process, error) {
	p, err := c.spawn([]string{"-S", c.socket, "-o", "ControlMaster=no"}, line)
	if err != nil {
		return nil, err
	}
	exited := p.wait
	p.wait = func() (int, error) {
		code, err := exited()
		if code == 255 {
			err = errSSHFailed
		}
		return code, err
	}
	return p, nil
}

func (c *systemClient) dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := c.forward(ctx, c.socket, address)
	if errors.Is(err, errSSHFailed) && c.socket != "none" {
		// A master does not pass on why the host refused.
		return c.forward(ctx, "none", address)
	}
	return conn, err
}

var openFailure = regexp.MustCompile(`open failed: ([a-z ]+)(?:: (.*))?`)

func (c *systemClient) forward(ctx context.Context, socket, address string) (net.Conn, error) {
	p, err := c.spawn([]string{"-S", socket, "-o", "ControlMaster=no", "-o", "LogLevel=DEBUG2", "-W", address})
	if err != nil {
		return nil, err
	}
	keep := context.AfterFunc(ctx, p.drop)
	var log clientLog
	stderr := bufio.NewReader(p.stderr)
	// Only its log tells that ssh got through.
	open := log.readUntil(stderr, "master session id", ": open confirm")
	if !keep() {
		return nil, context.Cause(ctx)
	}
	if open {
		go func() { _, _ = io.Copy(io.Discard, stderr) }()
		conn := newStreamConn(address, p.stdout, p.stdin, func() error { return nil })
		conn.release = func() {
			within(grace, conn.ended)
			p.drop()
		}
		return conn, nil
	}
	p.drop()
	switch failure := openFailure.FindStringSubmatch(log.said.String()); {
	case failure == nil:
		return nil, withText(errSSHFailed, log.said.String())
	case failure[1] == "administratively prohibited":
		return nil, ErrNoForwarding
	default:
		return nil, connectFailure(failure[2])
	}
}

func (c *systemClient) close() error {
	if c.master != nil {
		c.master.drop()
		_, _ = c.master.wait()
	}
	if c.socket == "none" {
		return nil
	}
	return os.RemoveAll(filepath.Dir(c.socket))
}
