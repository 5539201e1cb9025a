package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"testing/iotest"
	"time"
)

func TestCommands(t *testing.T) {
	onSite(t, func() {
		port := sshd(t)
		addUser(t, "ops", "pw")
		write(t, "/etc/sudoers.d/ops", "ops ALL=(ALL) NOPASSWD: ALL\n")
		separate := systemTarget("ops", port)
		separate.OpenSSH.DisableMultiplexing = true
		for name, target := range map[string]Target{"ssh": builtInTarget("ops", port), "openSSH": systemTarget("ops", port), "localhost": {Local: true}} {
			t.Run(name, func(t *testing.T) {
				h := dial(t, new(Dialer), target)
				wantVerbatim(t, h, strings.Join(awkward, ""), true)
				testFailures(t, h)
				testCancellation(t, h)
				testPipe(t, h)
				testForwarding(t, h)
				testHTTP2(t, h)
				together(t, 25, func(int) error { return h.Run(t.Context(), Script("sleep 0.05")) })
			})
		}
		t.Run("openSSH without multiplexing", func(t *testing.T) {
			h := dial(t, new(Dialer), separate)
			wantEqual(t, running("ControlMaster=yes"), 0)
			wantVerbatim(t, h, "'", true)
			testForwarding(t, h)
		})
	})
}

func testFailures(t *testing.T, h *Host) {
	for _, code := range []int{3, 255} {
		var stderr strings.Builder
		cmd := Script(`echo out; echo why >&2; exit "$1"`, fmt.Sprint(code))
		cmd.Stderr = &stderr
		out, err := h.Output(t.Context(), cmd)
		var exit *ExitError
		if !errors.As(err, &exit) || *exit != (ExitError{code, "why"}) || string(out) != "out\n" || stderr.String() != "why\n" {
			t.Errorf("exit %d: got %v, %q and %q", code, err, out, stderr.String())
		}
	}
	wantError(t, h.Run(t.Context(), Command{Args: []string{"no-such-program"}}), "127", "no-such-program")

	broken := errors.New("broken")
	cmd := Script("cat >/dev/null && touch /tmp/took-a-part")
	cmd.Stdin = io.MultiReader(strings.NewReader("part"), iotest.ErrReader(broken))
	wantIs(t, h.Run(t.Context(), cmd), broken)
	_, err := os.Stat("/tmp/took-a-part")
	wantIs(t, err, os.ErrNotExist)

	full := writerFunc(func([]byte) (int, error) { return 0, broken })
	wantIs(t, h.Run(t.Context(), Command{Args: []string{"yes"}, Stdout: full}), broken)
	must(t, h.Run(t.Context(), Command{Args: []string{"true"}, Stdin: strings.NewReader(strings.Repeat("unread", 1<<20))}))
}

func testCancellation(t *testing.T, h *Host) {
	ctx, cancel := context.WithCancel(t.Context())
	cmd := Script(`sleep "$1" & sleep "$1"`, "7001").AsRoot()
	cmd.Env = []string{"TOKEN=hush-hush"}
	result := make(chan error)
	go func() { result <- h.Run(ctx, cmd) }()
	eventually(t, "the command runs", func() bool { return running("sleep 7001") == 2 })
	wantEqual(t, running("hush-hush"), 0)
	cancel()
	wantIs(t, <-result, context.Canceled)
	eventually(t, "the command and its child end", func() bool { return running("sleep 7001") == 0 })
}

func TestStrictServers(t *testing.T) {
	onSite(t, func() {
		port := sshd(t, "MaxSessions 1", "AllowTcpForwarding no")
		eachClient(t, func(t *testing.T, target func(string, int) Target) {
			h := dial(t, new(Dialer), target("root", port))
			_, err := h.DialContext(t.Context(), "tcp", fmt.Sprintf("127.0.0.1:%d", port))
			wantIs(t, err, ErrNoForwarding)
			conn, err := h.Pipe(t.Context(), Command{Args: []string{"cat"}})
			must(t, err)
			together(t, 4, func(int) error { return h.Run(t.Context(), Script("sleep 0.05")) })
			wantEcho(t, conn)
		})
	})
}

func TestLoginShells(t *testing.T) {
	onSite(t, func() {
		port := sshd(t)
		addUser(t, "ops", "pw")
		write(t, "/etc/sudoers.d/ops", "ops ALL=(ALL) ALL\n")
		write(t, "/home/ops/.bashrc", "echo Welcome; printf 'no newline'; printf warning >&2\n")
		write(t, "/home/ops/.cshrc", "echo Welcome\n")
		for _, program := range []string{"tcsh", "bash"} {
			shell(t, "usermod -s /usr/bin/"+program+" ops")
			h := dial(t, (&user{answers: []string{"pw"}}).dialer(), builtInTarget("ops", port))
			wantVerbatim(t, h, strings.Join(awkward, ""), false)
			wantVerbatim(t, h, strings.Join(awkward, ""), true)
			wantError(t, h.Run(t.Context(), Script("echo why >&2; false")), "status 1: why")
			wantOutput(t, h, Script(`echo "$LC_ALL"`), "C\n")
			out, err := h.Output(t.Context(), Hook(`echo "[$0$LC_ALL]"`))
			must(t, err)
			wantText(t, string(out), map[string]string{"tcsh": "[/bin/sh]", "bash": "[/usr/bin/bash]"}[program])
		}
		shell(t, "usermod -s /usr/sbin/nologin ops")
		eachClient(t, func(t *testing.T, target func(string, int) Target) {
			dialError(t, new(Dialer), target("ops", port), "account is currently not available")
		})
	})
}

func TestSilentHosts(t *testing.T) {
	onSite(t, func() {
		server := sshd(t)
		eachClient(t, func(t *testing.T, target func(string, int) Target) {
			port, pull := cable(t, server)
			h := dial(t, &Dialer{silence: 6 * time.Second}, target("root", port))
			cmd := Script("echo begun; sleep 7002")
			cmd.Stdout = writerFunc(func(p []byte) (int, error) {
				pull()
				return len(p), nil
			})
			var exit *ExitError
			if err := h.Run(t.Context(), cmd); err == nil || errors.As(err, &exit) {
				t.Errorf("got %v, want a lost connection", err)
			}
		})
		write(t, "/root/.ssh/config", "ConnectTimeout 1\n")
		_, mute := listen(t)
		dialError(t, new(Dialer), builtInTarget("", mute), "no answer in 1s")
		dialError(t, new(Dialer), systemTarget("", mute), "timed out")
		dialError(t, new(Dialer), builtInTarget("", freePort(t)), "root@127.0.0.1:", "connection refused")
	})
}

func TestStubbornCommandsAreKilled(t *testing.T) {
	onSite(t, func() {
		h := dial(t, new(Dialer), builtInTarget("root", sshd(t)))
		conn, err := h.Pipe(t.Context(), Script(`trap '' TERM; sleep "$1"`, "7003"))
		must(t, err)
		eventually(t, "the command runs", func() bool { return running("sleep 7003") == 1 })
		must(t, conn.Close())
		eventually(t, "the command ends", func() bool { return running("sleep 7003") == 0 })
	})
}
