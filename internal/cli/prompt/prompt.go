// Package prompt asks before a command does what cannot be undone.
package prompt

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// IsTerminal reports whether output goes to one.
func IsTerminal(output io.Writer) bool {
	file, ok := output.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// Confirm has the user type answer, which what describes. The command must offer --force for use without a terminal.
func Confirm(ctx context.Context, cmd *cobra.Command, what, answer string) error {
	keyboard, isFile := cmd.InOrStdin().(*os.File)
	if !isFile || !IsTerminal(keyboard) {
		return errors.New("nothing was changed, as there is no terminal to ask on; give --force to go ahead")
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "Type %s to go ahead: ", what)
	typed := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(keyboard).ReadString('\n')
		typed <- strings.TrimSpace(line)
	}()
	select {
	case line := <-typed:
		if line != answer {
			return fmt.Errorf("nothing was changed, as that is not %s", what)
		}
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
