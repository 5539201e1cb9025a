// Package execute runs a tree of commands as all of atoll's programs do.
package execute

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// ExitCode ends the program without a message of ours.
type ExitCode int

func (e ExitCode) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

// ExitCode is its number.
func (e ExitCode) ExitCode() int { return int(e) }

// DropUpstreamFlags forgets those that upstream packages register as they load, which cobra would offer as ours.
func DropUpstreamFlags() { pflag.CommandLine = pflag.NewFlagSet("atoll", pflag.ContinueOnError) }

// Command runs one with those arguments, prints its error, and returns the exit code.
func Command(root *cobra.Command, args []string, stdin io.Reader, stderr io.Writer) int {
	root.SilenceUsage, root.SilenceErrors = true, true
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; `%s --help` lists the flags", err, cmd.CommandPath())
	})
	root.SetArgs(append([]string{}, args...))
	root.SetIn(stdin)
	root.SetErr(stderr)
	err := root.ExecuteContext(context.Background())
	var code ExitCode
	switch {
	case err == nil:
		return 0
	case errors.As(err, &code):
		return code.ExitCode()
	}
	fmt.Fprintln(stderr, "Error:", err)
	return 1
}
