// Package cli holds atoll's commands. Each parses its flags, calls one package, and prints.
package cli

import (
	"context"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"atoll.dev/atoll/internal/cli/airgapcmd"
	"atoll.dev/atoll/internal/cli/clustercmd"
	"atoll.dev/atoll/internal/cli/execute"
	"atoll.dev/atoll/internal/cli/fleetcmd"
	"atoll.dev/atoll/internal/cli/labcmd"
	"atoll.dev/atoll/internal/cli/nodeflags"
)

// Tools are the parts of upstream that commands call.
type Tools struct {
	// Kubectl and Ctr run as subcommands, and return their exit code.
	Kubectl func(args []string) int
	Ctr     func(args []string) int
	// RestoreEtcd makes the data directory of a one-member etcd from a snapshot.
	RestoreEtcd func(snapshot, dataDir string, revisionBump uint64) error
}

// Run executes a command line, without the program's name, and returns the exit code.
func Run(args []string, tools Tools, stdin io.Reader, stdout, stderr io.Writer) int {
	execute.DropUpstreamFlags()
	return execute.Command(newRoot(tools, stdout), args, stdin, stderr)
}

func newRoot(tools Tools, stdout io.Writer) *cobra.Command {
	root := &cobra.Command{
		Use:   "atoll",
		Short: "Turn Linux machines into Kubernetes clusters, from one file and with no internet",
	}
	logs := &logFlags{}
	logs.Register(root.PersistentFlags())
	root.AddCommand(
		newController(logs), newWorker(logs), newToken(), newKubeconfig(), newConfig(), newStatus(), newSysinfo(),
		newReset(logs), newVersion(), newKubectl(tools), newCtr(tools), labcmd.New(), newAgent(), newCerts(), newSupportBundle(),
		clustercmd.New(nodeflags.NormalInstallArgs), airgapcmd.New(), newUpdate(logs), fleetcmd.New(),
	)
	root.AddCommand(slices.Concat(serviceCommands(logs), backupCommands(tools, logs), etcdCommands(), formerConfigNames())...)
	// The completion commands take their output when they are made.
	root.SetOut(stdout)
	root.InitDefaultCompletionCmd()
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		completion.RunE = showHelp
	}
	return root
}

// group returns a command that only holds others, and fails on a name that it does not know.
func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: showHelp}
	cmd.AddCommand(commands...)
	return cmd
}

// showHelp makes a command runnable: only then does cobra check its arguments.
func showHelp(cmd *cobra.Command, _ []string) error { return cmd.Help() }

// untilSignalled ends at the first SIGINT or SIGTERM. A second one kills the process.
func untilSignalled(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}
