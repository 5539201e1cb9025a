// Command atollctl is the operator's tool: the commands of atoll that need no Linux.
package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"atoll.dev/atoll/internal/cli/airgapcmd"
	"atoll.dev/atoll/internal/cli/clustercmd"
	"atoll.dev/atoll/internal/cli/execute"
	"atoll.dev/atoll/internal/cli/nodeflags"
	"atoll.dev/atoll/internal/version"
)

func main() {
	execute.DropUpstreamFlags()
	root := &cobra.Command{Use: "atollctl", Short: "Make clusters of atoll over SSH, and kits for them"}
	root.PersistentFlags().BoolP("debug", "d", false, "print every step as a line, with its time")
	root.AddCommand(clustercmd.New(nodeflags.NormalInstallArgs), airgapcmd.New(), &cobra.Command{
		Use: "version", Short: "Print the version", Args: cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) { fmt.Fprintln(cmd.OutOrStdout(), version.Atoll()) },
	})
	root.SetOut(os.Stdout)
	os.Exit(execute.Command(root, os.Args[1:], os.Stdin, os.Stderr))
}
