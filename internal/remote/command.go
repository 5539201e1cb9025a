package remote

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
)

// Command is a program to run on a host. No shell interprets any of its values.
type Command struct {
	Args []string
	// Env holds NAME=value entries. They appear on no command line.
	Env            []string
	Root           bool
	Stdin          io.Reader
	Stdout, Stderr io.Writer

	plainLocale bool
}

// Script runs script in sh with LC_ALL=C, and with args as its positional parameters.
func Script(script string, args ...string) Command {
	return Command{Args: append([]string{"/bin/sh", "-c", "--", script, "sh"}, args...), plainLocale: true}
}

// Hook runs a user's command line as ssh would: in their locale, and in their login shell if that speaks POSIX.
func Hook(line string) Command {
	const choose = `case $SHELL in */bash | */ksh | */zsh) exec "$SHELL" -c -- "$1" ;; esac; exec /bin/sh -c -- "$1"`
	c := Script(choose, line)
	c.plainLocale = false
	return c
}

// AsRoot returns the command with Root set.
func (c Command) AsRoot() Command {
	c.Root = true
	return c
}

// ExitError is a command's failure, as opposed to the connection's.
type ExitError struct {
	Code int
	// Stderr is the end of what the command wrote there.
	Stderr string
}

func (e *ExitError) Error() string {
	if e.Stderr == "" {
		return fmt.Sprintf("exit status %d", e.Code)
	}
	return fmt.Sprintf("exit status %d: %s", e.Code, e.Stderr)
}

var assignment = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*=`)

func (c Command) check() error {
	if len(c.Args) == 0 || c.Args[0] == "" || c.Args[0][0] == '-' {
		return errors.New("a command must start with the name of a program")
	}
	for i, entry := range c.Env {
		if !assignment.MatchString(entry) {
			return fmt.Errorf("environment entry %d is not NAME=value with a name of letters, digits and _", i+1)
		}
	}
	if slices.ContainsFunc(slices.Concat(c.Args, c.Env), func(s string) bool { return strings.ContainsRune(s, 0) }) {
		return errors.New("an argument or a variable holds a NUL byte, which no program can be given")
	}
	return nil
}

func quote(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return strings.Join(quoted, " ")
}

// wrapper is what sh reads from its standard input, so the login shell, sudo and its log see none of the values.
// sh reads all that is in the braces before it runs any: a cut text does nothing, and
// once the mark is out, the rest of the input is the command's. The mark names what to signal
// to end the command: the process group, if sshd or sudo made one for it.
const wrapper = `{
for atoll_dir in /usr/local/sbin /usr/local/bin /usr/sbin /usr/bin /sbin /bin; do
	case :$PATH: in *:$atoll_dir:*) ;; *) PATH=${PATH:+$PATH:}$atoll_dir ;; esac
done
export PATH
read -r atoll_skip atoll_skip atoll_skip atoll_skip atoll_group atoll_skip </proc/$$/stat
case $atoll_group in "$$" | "$PPID") atoll_group=-$atoll_group ;; *) atoll_group=$$ ;; esac
echo "%[1]s$atoll_group"
echo "%[1]s" >&2
(%[3]s exec %[4]s)
atoll_status=$?
[ $atoll_status != 255 ] || printf %%s %[2]s >&2
exit $atoll_status
}
`

func (c Command) wrap(m marks) string {
	env, exports := c.Env, ""
	if c.plainLocale {
		env = append([]string{"LC_ALL=C"}, env...)
	}
	if len(env) > 0 {
		exports = "export " + quote(env...) + " &&"
	}
	return fmt.Sprintf(wrapper, m.begun(), quote(m.status255()), exports, quote(c.Args...))
}
