package remote

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
)

// login is who we are on a host, and the paths of the programs that could make us root.
type login struct{ uid, user, sudo, doas string }

func (h *Host) identify(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, defaultSilence, errors.New("no answer from the login shell"))
	defer cancel()
	out, err := h.Output(ctx, Script(`printf '%s\n' "$(id -u)" "$(id -un)" "$(command -v sudo)" "$(command -v doas)"`))
	if err != nil {
		return fmt.Errorf("logged in to %s, but cannot run /bin/sh there: %w", h.name, err)
	}
	lines := strings.Split(string(out), "\n")
	if len(lines) != 5 || lines[0] == "" {
		return fmt.Errorf("logged in to %s, but id -u does not work there", h.name)
	}
	h.login = login{uid: lines[0], user: lines[1], sudo: lines[2], doas: lines[3]}
	return nil
}

// privilege says as whom a command runs. The zero value is the login user.
type privilege struct {
	program  string
	asks     bool
	password string
}

// line is all that the login shell sees. It means the same to sh, csh and fish.
func (p privilege) line(m marks) string {
	switch {
	case p.program == "":
		return "exec /bin/sh"
	case p.asks:
		return fmt.Sprintf("exec env LC_ALL=C %s -k -S -p %s /bin/sh -c 'echo %s >&2; exec /bin/sh'", quote(p.program), m.prompt(), m.admitted())
	}
	return fmt.Sprintf("exec env LC_ALL=C %s -n /bin/sh", quote(p.program))
}

func (h *Host) privilegeFor(ctx context.Context, cmd Command) (privilege, error) {
	if !cmd.Root {
		return privilege{}, nil
	}
	if err := h.Elevate(ctx); err != nil {
		return privilege{}, err
	}
	return *h.root.Load(), nil
}

// Elevate finds out how to be root on the host. The first command that needs root calls it too.
func (h *Host) Elevate(ctx context.Context) error {
	release, err := h.elevate.take(ctx)
	if err != nil {
		return err
	}
	defer release()
	if h.root.Load() != nil {
		return nil
	}
	if h.login.uid == "0" {
		h.root.Store(&privilege{})
		return nil
	}
	var refusals []string
	wantsPassword := false
	for _, program := range []string{h.login.sudo, h.login.doas} {
		if program == "" {
			continue
		}
		var refusal *startError
		if err := h.adopt(ctx, privilege{program: program}); !errors.As(err, &refusal) {
			return err
		}
		// What rc files print comes first.
		reason := refusal.said[strings.LastIndexByte(refusal.said, '\n')+1:]
		refusals = append(refusals, reason)
		wantsPassword = wantsPassword || program == h.login.sudo && strings.Contains(refusal.said, " is required")
	}
	reason, fix := strings.Join(refusals, "; "), "log in as root, or let the user run /bin/sh through sudo, or through doas with nopass"
	switch {
	case wantsPassword && h.dialer.Ask == nil:
		fix = "run this on a terminal, set SUDO_ASKPASS, or give the user sudo with NOPASSWD"
	case wantsPassword:
		err := h.elevateWithPassword(ctx)
		var refusal *startError
		if !errors.As(err, &refusal) {
			return err
		}
		reason = refusal.said
	case len(refusals) == 0:
		reason = "the host has neither sudo nor doas"
	}
	return fmt.Errorf("user %s cannot become root on %s (%s): %s", h.login.user, h.name, reason, fix)
}

// adopt keeps a privilege if it makes us root.
func (h *Host) adopt(ctx context.Context, as privilege) error {
	var uid strings.Builder
	if err := h.run(ctx, Command{Args: []string{"id", "-u"}, Stdout: &uid}, as); err != nil {
		return err
	}
	if uid.String() != "0\n" {
		return &startError{as.program + " runs commands as user " + strings.TrimSpace(uid.String())}
	}
	h.root.Store(&as)
	return nil
}

// sudoPasswords holds the passwords that some host has accepted.
type sudoPasswords struct {
	// learning is held from a question until the answer is proven, so that a typing error is not tried on every host.
	learning turns
	mu       sync.Mutex
	accepted []string
}

func (p *sudoPasswords) after(n int) []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.accepted[n:])
}

func (h *Host) elevateWithPassword(ctx context.Context) error {
	known := &h.dialer.passwords
	for tried := 0; ; {
		release, err := known.learning.take(ctx)
		if err != nil {
			return err
		}
		untried := known.after(tried)
		if len(untried) == 0 {
			defer release()
			return h.learnPassword(ctx)
		}
		release()
		for _, password := range untried {
			if err := h.adoptPassword(ctx, password); !errors.Is(err, errWrongPassword) {
				return err
			}
		}
		tried += len(untried)
	}
}

func (h *Host) adoptPassword(ctx context.Context, password string) error {
	if strings.ContainsAny(password, "\r\n") {
		return errWrongPassword
	}
	return h.adopt(ctx, privilege{program: h.login.sudo, asks: true, password: password})
}

func (h *Host) learnPassword(ctx context.Context) error {
	who := h.login.user + "@" + h.name
	err := h.dialer.askUntilRight(ctx, "sudo password for "+who+": ", errWrongPassword, func(password string) error {
		return h.adoptPassword(ctx, password)
	})
	if err != nil {
		return fmt.Errorf("become root as %s: %w", who, err)
	}
	known := &h.dialer.passwords
	known.mu.Lock()
	defer known.mu.Unlock()
	known.accepted = append(known.accepted, h.root.Load().password)
	return nil
}
