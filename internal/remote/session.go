package remote

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
)

// session is a command that has begun.
type session struct {
	*process
	marks    marks
	out, err *bufio.Reader
	// group is the argument with which kill reaches the command and its children.
	group  string
	errors tail
	// drained is closed at the end of the standard error, after own255 is set.
	drained chan struct{}
	own255  bool
}

// startError means that the host was reached, but the login shell or sudo never ran the command.
type startError struct{ said string }

func (e *startError) Error() string { return e.said }

var errWrongPassword = errors.New("sudo refused the password")

// grace is how long a command that is given up gets for each step of ending.
const grace = 2 * time.Second

// begin starts cmd and returns once its streams are its own. Its standard error goes to stderr.
func (h *Host) begin(ctx context.Context, cmd Command, as privilege, stderr io.Writer) (*session, error) {
	if err := cmd.check(); err != nil {
		return nil, err
	}
	if h.open.Err() != nil {
		return nil, errClosed
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	m := newMarks()
	p, err := h.via.start(ctx, as.line(m))
	if err != nil {
		return nil, err
	}
	s := &session{process: p, marks: m, out: bufio.NewReader(p.stdout), err: bufio.NewReader(p.stderr), drained: make(chan struct{})}
	greeted := make(chan struct{})
	var failure error
	go func() {
		defer close(greeted)
		failure = s.greet(cmd.wrap(m), as)
	}()
	select {
	case <-greeted:
	case <-ctx.Done():
		// The command may be on its way. Only once it has begun can it be ended.
		if !within(grace, greeted) {
			s.drop()
			return nil, context.Cause(ctx)
		}
	}
	if failure != nil {
		s.drop()
		return nil, failure
	}
	go func() {
		defer close(s.drained)
		filter := trailerFilter{to: io.MultiWriter(&s.errors, stderr), trailer: m.status255()}
		_, _ = io.Copy(&filter, s.err)
		s.own255 = filter.finish()
	}()
	return s, nil
}

// greet hands the wrapper over, and skips what rc files and sudo print before it runs.
func (s *session) greet(wrapper string, as privilege) error {
	var said tail
	stdout := make(chan error, 1)
	go func() {
		_, err := skipTo(s.out, &said, s.marks.begun())
		if err == nil {
			s.group, err = s.out.ReadString('\n')
			s.group = strings.TrimSpace(s.group)
		}
		stdout <- err
	}()
	err := s.givePassword(as, &said)
	if errors.Is(err, errWrongPassword) {
		return err
	}
	if err == nil {
		// If this fails, the output says why.
		_, _ = io.WriteString(s.stdin, wrapper)
		_, err = skipTo(s.err, &said, s.marks.begun()+"\n")
	}
	if errors.Join(err, <-stdout) == nil {
		return nil
	}
	code, err := s.wait()
	switch {
	case err != nil:
		return withText(err, said.String())
	case said.String() == "":
		return &startError{fmt.Sprintf("the login shell ended with status %d before it ran the command", code)}
	}
	return &startError{said.String()}
}

// givePassword answers sudo only if it asks, so that nothing else can ever read the password.
func (s *session) givePassword(as privilege, said io.Writer) error {
	for answered := false; as.asks; answered = true {
		mark, err := skipTo(s.err, said, s.marks.prompt(), s.marks.admitted())
		if err != nil || mark == s.marks.admitted() {
			return err
		}
		if answered {
			return errWrongPassword
		}
		_, _ = io.WriteString(s.stdin, as.password+"\n")
	}
	return nil
}

// result waits for the command's end. Its standard output has been read.
func (s *session) result() error {
	<-s.drained
	code, err := s.wait()
	switch {
	case s.own255:
		return &ExitError{Code: 255, Stderr: s.errors.String()}
	case err != nil:
		return withText(err, s.errors.String())
	case code != 0:
		return &ExitError{Code: code, Stderr: s.errors.String()}
	}
	return nil
}

// interrupt ends a command that has not closed ended yet. sshd does not
// when a session closes, and its signals would not reach past sudo.
func (h *Host) interrupt(s *session, as privilege, ended <-chan struct{}) {
	defer s.drop()
	for _, signal := range []string{"-TERM", "-KILL"} {
		ctx, cancel := context.WithTimeout(context.Background(), grace)
		killer, err := h.begin(ctx, Script(`kill "$1" "$2"`, signal, s.group), as, io.Discard)
		cancel()
		if err != nil {
			return
		}
		within(grace, killer.drained)
		killer.drop()
		if within(grace, ended) {
			return
		}
	}
}

func withText(err error, text string) error {
	if text == "" {
		return err
	}
	return fmt.Errorf("%w: %s", err, text)
}
