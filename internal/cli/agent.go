package cli

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"

	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/controlplane/admin"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/rollout/agent"
)

// newAgent holds the commands that `cluster apply` runs on hosts. An operator's executable may be
// newer or older than a host's, so these keep their flags and output like any other command.
func newAgent() *cobra.Command {
	var dirs dirFlags
	var limit time.Duration
	var word string
	command := func(use, short string, run func(context.Context, *cobra.Command, layout.Paths, []string) error) *cobra.Command {
		return &cobra.Command{Use: use, Short: short, RunE: func(cmd *cobra.Command, args []string) error {
			// A lost connection must end a command in order, as hold has a kubelet to resume.
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
			defer stop()
			paths, err := dirs.paths()
			if err != nil {
				return err
			}
			return run(ctx, cmd, paths, args)
		}}
	}
	printLines := func(cmd *cobra.Command, lines []string) {
		for _, line := range lines {
			fmt.Fprintln(cmd.OutOrStdout(), line)
		}
	}
	cmd := group("agent", "Commands that `cluster apply` runs on hosts",
		command("await", "Wait until the daemon has come up, and print its lesser troubles", func(ctx context.Context, cmd *cobra.Command, paths layout.Paths, _ []string) error {
			troubles, err := agent.Await(ctx, paths.StatusSocket, limit)
			printLines(cmd, troubles)
			return err
		}),
		command("hold", "Pause the kubelet until the input ends", func(ctx context.Context, cmd *cobra.Command, paths layout.Paths, _ []string) error {
			return agent.Hold(ctx, paths.PIDFile(component.Kubelet), limit, cmd.InOrStdin(), cmd.OutOrStdout())
		}),
		command("listen ADDRESS:PORT...", "Answer with a word until the input ends", func(ctx context.Context, cmd *cobra.Command, _ layout.Paths, args []string) error {
			return agent.Listen(ctx, args, word, cmd.InOrStdin(), cmd.OutOrStdout())
		}),
		command("call ADDRESS:PORT...", "Print the addresses that do not answer", func(ctx context.Context, cmd *cobra.Command, _ layout.Paths, args []string) error {
			printLines(cmd, agent.Call(ctx, args, word))
			return nil
		}),
		command("verdict", "Wait until this controller runs with the dynamic config, or refuses it", func(ctx context.Context, cmd *cobra.Command, paths layout.Paths, _ []string) error {
			object, err := admin.OpenDynamicConfig(ctx, paths)
			if err != nil {
				return err
			}
			verdict, err := object.AwaitVerdict(ctx)
			printLines(cmd, []string{verdict})
			return err
		}),
		command("api", "Join the input and the output to this controller's API", func(ctx context.Context, cmd *cobra.Command, paths layout.Paths, _ []string) error {
			config, err := clientcmd.BuildConfigFromFlags("", paths.AdminKubeconfig())
			if err != nil {
				return err
			}
			server, err := url.Parse(config.Host)
			if err != nil {
				return err
			}
			return agent.Relay(ctx, server.Host, cmd.InOrStdin(), cmd.OutOrStdout())
		}),
	)
	cmd.AddCommand(append(agentUpdateCommands(&dirs, &limit), newAgentRotation(&dirs), newAgentVirtualIP())...)
	cmd.Hidden = true
	dirs.Register(cmd.PersistentFlags())
	cmd.PersistentFlags().DurationVar(&limit, "limit", 20*time.Second, "the longest to wait or to hold")
	cmd.PersistentFlags().StringVar(&word, "word", "", "the word to answer with, or to expect")
	return cmd
}
