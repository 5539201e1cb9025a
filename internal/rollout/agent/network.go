// Package agent is what `cluster apply` asks of the executable on a host, where a shell could not do it.
package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"syscall"
	"time"
)

// Ready is the line with which a command that runs until its input ends says that it has begun.
const Ready = "ready"

const callLimit = 4 * time.Second

// Listen answers every connection to the addresses with word, until the caller's input ends.
func Listen(ctx context.Context, addresses []string, word string, in io.Reader, out io.Writer) error {
	for _, address := range addresses {
		listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", address)
		if errors.Is(err, syscall.EADDRINUSE) {
			return fmt.Errorf("another program listens on %s; stop it, or choose another port in spec.k0s.config", address)
		} else if err != nil {
			return err
		}
		defer listener.Close()
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				_, _ = io.WriteString(conn, word)
				_ = conn.Close()
			}
		}()
	}
	untilInputEnds(ctx, in, out)
	return nil
}

func untilInputEnds(ctx context.Context, in io.Reader, out io.Writer) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		_, _ = in.Read(make([]byte, 1))
	}()
	fmt.Fprintln(out, Ready)
	<-ctx.Done()
}

// Call dials all the addresses at once, and returns those that fail. Unless word is empty, it must be the answer.
func Call(ctx context.Context, addresses []string, word string) (failed []string) {
	answered := make([]bool, len(addresses))
	var wait sync.WaitGroup
	for i, address := range addresses {
		wait.Go(func() {
			conn, err := (&net.Dialer{Timeout: callLimit}).DialContext(ctx, "tcp", address)
			if err != nil {
				return
			}
			defer conn.Close()
			answer := make([]byte, len(word))
			if err = conn.SetDeadline(time.Now().Add(callLimit)); err == nil {
				_, err = io.ReadFull(conn, answer)
			}
			answered[i] = err == nil && string(answer) == word
		})
	}
	wait.Wait()
	for i, address := range addresses {
		if !answered[i] {
			failed = append(failed, address)
		}
	}
	return failed
}

// Relay joins the streams to a TCP connection. It serves where sshd forwards no ports.
func Relay(ctx context.Context, address string, in io.Reader, out io.Writer) error {
	conn, err := (&net.Dialer{Timeout: callLimit}).DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	ended := make(chan struct{}, 2)
	for _, pump := range []func(){func() { _, _ = io.Copy(conn, in) }, func() { _, _ = io.Copy(out, conn) }} {
		go func() {
			pump()
			ended <- struct{}{}
		}()
	}
	select {
	case <-ended:
	case <-ctx.Done():
	}
	return nil
}
