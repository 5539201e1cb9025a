package remote

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
)

// errOutOfTries means that the server hung up before all keys were offered. A new connection goes on with the rest.
var errOutOfTries = errors.New("the server allows no more tries")

// authenticator offers a hop one credential after the other, over as many connections as MaxAuthTries makes that take.
type authenticator struct {
	ctx    context.Context
	dialer *Dialer
	to     *hop
	agent  net.Conn

	untried []credential
	tried   []credential
	// unusable says why some keys could not be offered.
	unusable  []string
	questions int

	// These are about the current connection.
	pause      func() (resume func())
	progressed bool
	verdict    error
}

type credential struct {
	name   string
	signer ssh.Signer
}

func (a *authenticator) restart(pause func() (resume func())) {
	a.pause, a.progressed, a.verdict = pause, false, nil
}

func (a *authenticator) close() {
	if a.agent != nil {
		_ = a.agent.Close()
	}
}

func (a *authenticator) mayAsk() bool { return a.dialer.Ask != nil && !a.to.BatchMode }

// next is the library's AuthCallback.
func (a *authenticator) next(state *ssh.ClientAuthContext) (ssh.AuthMethod, error) {
	allowed := func(method string) bool { return slices.Contains(state.AllowedMethods, method) }
	mayAsk := a.mayAsk() && a.questions < 3
	switch {
	case a.verdict != nil:
	case allowed("publickey") && len(a.untried) > 0:
		key := a.untried[0]
		a.untried, a.tried, a.progressed = a.untried[1:], append(a.tried, key), true
		return ssh.PublicKeys(key.signer), nil
	case mayAsk && allowed("password") && a.to.PasswordAuthentication:
		a.questions, a.progressed = a.questions+1, true
		return ssh.PasswordCallback(func() (string, error) { return a.ask("SSH password for " + a.to.String() + ": ") }), nil
	case mayAsk && allowed("keyboard-interactive") && a.to.KbdInteractiveAuthentication:
		a.questions, a.progressed = a.questions+1, true
		return ssh.KeyboardInteractive(a.converse), nil
	case !allowed("publickey"):
		a.verdict = fmt.Errorf("the login was refused: the server wants %s", strings.Join(state.AllowedMethods, " or "))
	default:
		a.verdict = a.refusal()
	}
	return nil, a.verdict
}

func (a *authenticator) ask(prompt string) (answer string, err error) {
	defer a.pause()()
	answer, a.verdict = a.dialer.ask(a.ctx, prompt)
	return answer, a.verdict
}

func (a *authenticator) converse(_, _ string, questions []string, _ []bool) (answers []string, err error) {
	for _, question := range questions {
		answer, err := a.ask(fmt.Sprintf("%s asks %q ", a.to, question))
		if err != nil {
			return nil, err
		}
		answers = append(answers, answer)
	}
	return answers, nil
}

// explain says what a failed login means.
func (a *authenticator) explain(err error) error {
	switch {
	case a.verdict != nil:
		return a.verdict
	case !a.progressed:
		return err
	case len(a.untried) > 0 || a.mayAsk() && a.questions == 0:
		return errOutOfTries
	case strings.Contains(strings.ToLower(err.Error()), "too many authentication"):
		return a.refusal()
	}
	return err
}

func (a *authenticator) refusal() error {
	var names []string
	for _, key := range a.tried {
		names = append(names, key.name)
	}
	found := "no key was found"
	if len(names) > 0 {
		found = "tried " + strings.Join(slices.Compact(names), ", ")
	}
	return fmt.Errorf("the login was refused (%s): check user and keyPath, or add the key to ssh-agent",
		strings.Join(append([]string{found}, a.unusable...), "; "))
}

// succeeded has the key that worked offered first from now on: servers count refused ones against us.
func (a *authenticator) succeeded() {
	if len(a.tried) > 0 && a.questions == 0 {
		a.dialer.keys.accepted.Store(blob(a.tried[len(a.tried)-1].signer.PublicKey()), true)
	}
}
