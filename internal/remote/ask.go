package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"

	"golang.org/x/term"
)

// TerminalAsker returns a Dialer's Ask: the program in SUDO_ASKPASS or SSH_ASKPASS, else the terminal, else nil.
func TerminalAsker() func(prompt string) (string, error) {
	if sudo, ssh := os.Getenv("SUDO_ASKPASS"), os.Getenv("SSH_ASKPASS"); sudo != "" || ssh != "" {
		return func(prompt string) (string, error) {
			if strings.Contains(prompt, "sudo password") {
				return askProgram(cmp.Or(sudo, ssh), prompt)
			}
			return askProgram(cmp.Or(ssh, sudo), prompt)
		}
	}
	tty, err := os.OpenFile(terminal(), os.O_RDWR, 0)
	if err != nil {
		return nil
	}
	defer tty.Close()
	return askTerminal
}

func terminal() string {
	if runtime.GOOS == "windows" {
		return "CONIN$"
	}
	return "/dev/tty"
}

func askProgram(program, prompt string) (string, error) {
	out, err := exec.Command(program, prompt).Output()
	if err != nil {
		return "", fmt.Errorf("askpass program %s: %w", program, err)
	}
	answer, _, _ := strings.Cut(string(out), "\n")
	return strings.TrimSuffix(answer, "\r"), nil
}

func askTerminal(prompt string) (string, error) {
	tty, err := os.OpenFile(terminal(), os.O_RDWR, 0)
	if err != nil {
		return "", err
	}
	defer tty.Close()
	// In raw mode Ctrl-C is read as a key, so it cannot end the program with the echo still off.
	before, err := term.MakeRaw(int(tty.Fd()))
	if err != nil {
		return "", err
	}
	var screen io.Writer = tty
	if runtime.GOOS == "windows" {
		screen = os.Stderr
	}
	answer, err := term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{tty, screen}, "").ReadPassword(prompt)
	if errors.Is(err, io.EOF) {
		fmt.Fprint(screen, "\r\n")
		err = errors.New("the question was not answered")
	}
	return answer, errors.Join(err, term.Restore(int(tty.Fd()), before))
}

func (d *Dialer) ask(ctx context.Context, prompt string) (string, error) {
	release, err := d.prompts.take(ctx)
	if err != nil {
		return "", err
	}
	return abandonable(ctx, func() (string, error) {
		defer release()
		return d.Ask(prompt)
	}, func(string) {})
}

// askUntilRight asks up to three times, while try says that the answer is wrong.
// The same answer is not tried twice: an askpass program would get the account locked.
func (d *Dialer) askUntilRight(ctx context.Context, prompt string, wrong error, try func(answer string) error) error {
	tried := map[string]bool{}
	for again := ""; len(tried) < 3; again = "That was wrong. " {
		answer, err := d.ask(ctx, again+prompt)
		if err != nil {
			return err
		}
		if tried[answer] {
			break
		}
		tried[answer] = true
		if err := try(answer); !errors.Is(err, wrong) {
			return err
		}
	}
	return wrong
}
