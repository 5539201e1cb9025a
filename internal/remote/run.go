package remote

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
)

// Run runs a command to its end. An *ExitError means that the command failed, any other
// error that it could not be run or followed. When ctx ends, so does the command.
func (h *Host) Run(ctx context.Context, cmd Command) error {
	as, err := h.privilegeFor(ctx, cmd)
	if err != nil {
		return err
	}
	return h.run(ctx, cmd, as)
}

// Output is Run that returns the standard output, also of a command that failed.
func (h *Host) Output(ctx context.Context, cmd Command) ([]byte, error) {
	var out bytes.Buffer
	if cmd.Stdout == nil {
		cmd.Stdout = &out
	} else {
		cmd.Stdout = io.MultiWriter(&out, cmd.Stdout)
	}
	err := h.Run(ctx, cmd)
	return out.Bytes(), err
}

func (h *Host) run(ctx context.Context, cmd Command, as privilege) error {
	release, err := h.commands.take(ctx)
	if err != nil {
		return err
	}
	defer release()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	defer context.AfterFunc(h.open, func() { fail(errClosed) })()
	var writers gate
	defer writers.shut()
	unwritable := func(err error) { fail(fmt.Errorf("keep the command's output: %w", err)) }

	s, err := h.begin(ctx, cmd, as, writers.writer(cmd.Stderr, unwritable))
	if err != nil {
		return err
	}
	go func() {
		if err := feed(s.stdin, cmd.Stdin); err != nil {
			fail(fmt.Errorf("read the command's input: %w", err))
		}
	}()
	ended := make(chan struct{})
	var result error
	go func() {
		defer close(ended)
		_, _ = io.Copy(writers.writer(cmd.Stdout, unwritable), s.out)
		result = s.result()
	}()
	select {
	case <-ended:
		s.drop()
	case <-ctx.Done():
		h.interrupt(s, as, ended)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return result
}

// feed copies a command's input. If from fails, to stays open: the command must not take a part for the whole.
func feed(to io.WriteCloser, from io.Reader) error {
	if from != nil {
		unwanted := false
		_, err := io.Copy(writerFunc(func(p []byte) (int, error) {
			n, err := to.Write(p)
			unwanted = err != nil
			return n, err
		}), from)
		if err != nil && !unwanted {
			return err
		}
	}
	_ = to.Close()
	return nil
}

// Pipe starts a command and returns its standard input and output as a connection, which outlives ctx.
// If the command fails, reads and writes return its *ExitError. Closing the connection ends the command.
func (h *Host) Pipe(ctx context.Context, cmd Command) (net.Conn, error) {
	if cmd.Stdin != nil || cmd.Stdout != nil {
		return nil, errors.New("a pipe is its command's Stdin and Stdout")
	}
	as, err := h.privilegeFor(ctx, cmd)
	if err != nil {
		return nil, err
	}
	var writers gate
	s, err := h.begin(ctx, cmd, as, writers.writer(cmd.Stderr, func(error) {}))
	if err != nil {
		return nil, err
	}
	conn := newStreamConn(h.name, s.out, s.stdin, s.result)
	forget := context.AfterFunc(h.open, s.drop)
	conn.release = func() {
		defer forget()
		writers.shut()
		// Most commands end with their input.
		if within(grace, conn.ended) {
			s.drop()
		} else {
			h.interrupt(s, as, conn.ended)
		}
	}
	return conn, nil
}
