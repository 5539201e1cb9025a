package cli

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"atoll.dev/atoll/internal/cli/clustercmd"
	"atoll.dev/atoll/internal/cli/execute"
	"atoll.dev/atoll/internal/cli/nodeflags"
	"atoll.dev/atoll/internal/version"
)

// RunK0sctl is Run for the program name k0sctl, under which the commands of `atoll cluster` are the top ones.
func RunK0sctl(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	execute.DropUpstreamFlags()
	root := clustercmd.New(nodeflags.NormalInstallArgs)
	root.Use = "k0sctl"
	root.CompletionOptions.DisableDefaultCmd = true
	root.PersistentFlags().BoolP("debug", "d", false, "print every step as a line, with its time")
	root.AddCommand(newK0sctlVersion(), newK0sctlCompletion())
	root.SetOut(stdout)
	return execute.Command(root, args, stdin, stderr)
}

func newK0sctlVersion() *cobra.Command {
	var ofK0s, ofK0sctl bool
	cmd := &cobra.Command{
		Use: "version", Short: "Print the version", Args: cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) {
			if !ofK0s && !ofK0sctl {
				fmt.Fprint(cmd.OutOrStdout(), "version: ")
			}
			fmt.Fprintln(cmd.OutOrStdout(), version.Atoll())
		},
	}
	cmd.Flags().BoolVar(&ofK0s, "k0s", false, "print only the version that hosts get, which is this one")
	cmd.Flags().BoolVar(&ofK0sctl, "k0sctl", false, "print only this program's version")
	cmd.Flags().Bool("pre", false, "")
	_ = cmd.Flags().MarkDeprecated("pre", "it has no effect: no release is looked up")
	return cmd
}

func newK0sctlCompletion() *cobra.Command {
	var shell string
	cmd := &cobra.Command{
		Use: "completion", Short: "Print completion for a shell", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			root, out := cmd.Root(), cmd.OutOrStdout()
			switch name := filepath.Base(cmp.Or(shell, os.Getenv("SHELL"), "bash")); name {
			case "bash":
				return root.GenBashCompletionV2(out, true)
			case "zsh":
				return root.GenZshCompletion(out)
			case "fish":
				return root.GenFishCompletion(out, true)
			default:
				return fmt.Errorf("there is no completion for %s; give --shell bash, zsh or fish", name)
			}
		},
	}
	cmd.Flags().StringVarP(&shell, "shell", "s", "", "bash, zsh or fish (default SHELL)")
	return cmd
}
