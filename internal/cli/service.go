package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/host/service"
	"atoll.dev/atoll/internal/status"
)

func serviceCommands(logs *logFlags) []*cobra.Command {
	start := &cobra.Command{
		Use: "start", Short: "Start the installed service", Args: cobra.NoArgs,
		RunE: onService("start the service", func(cmd *cobra.Command, s *service.Service) error { return startService(cmd.Context(), s) }),
	}
	stop := &cobra.Command{
		Use: "stop", Short: "Stop the installed service; pods keep running", Args: cobra.NoArgs,
		RunE: onService("stop the service", func(cmd *cobra.Command, s *service.Service) error { return s.Stop(cmd.Context()) }),
	}
	return []*cobra.Command{newInstall(logs), start, stop, group("service", "Look at the installed service", newServiceShow(), newServiceLogs())}
}

func needRoot(action string) error {
	if os.Geteuid() != 0 {
		return fmt.Errorf("only root can %s; use sudo", action)
	}
	return nil
}

func onService(action string, do func(*cobra.Command, *service.Service) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, _ []string) error {
		if err := needRoot(action); err != nil {
			return err
		}
		s, err := service.Find()
		if err != nil {
			return err
		}
		return do(cmd, s)
	}
}

func startService(ctx context.Context, s *service.Service) error {
	args, err := s.Args()
	if err != nil {
		return err
	}
	dirs := dirsIn(args)
	paths, err := layout.New(dirs.DataDir, dirs.KubeletRoot, dirs.StatusSocket)
	if err != nil {
		return err
	}
	return s.Start(ctx, func(pid int) bool {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		// A daemon that was started by hand may be the one that answers.
		answer, err := status.Get(ctx, paths.StatusSocket)
		return err == nil && (answer.Pid == pid || s.Foreign)
	})
}

func newServiceShow() *cobra.Command {
	output := formatText
	cmd := &cobra.Command{
		Use:   "show",
		Short: "Print what the service runs, and whether it is running",
		Long:  "Print what the service runs, and whether it is running. JSON and YAML include the values of its environment.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			state, err := service.Show(cmd.Context())
			if err != nil {
				return err
			}
			if output != formatText {
				return printAs(cmd.OutOrStdout(), output, state)
			}
			printService(cmd.OutOrStdout(), state)
			return nil
		},
	}
	cmd.Flags().VarP(&output, "output", "o", "text, json or yaml")
	return cmd
}

func printService(w io.Writer, s service.State) {
	if !s.Installed {
		fmt.Fprintln(w, "No service is installed.")
		return
	}
	var names []string
	for _, pair := range s.Environment {
		name, _, _ := strings.Cut(pair, "=")
		names = append(names, name)
	}
	fmt.Fprintf(w, "Service: %s (%s)\nExecutable: %s\nArguments: %q\nEnvironment: %s\n", s.Name, s.Init, s.Executable, s.Args, strings.Join(names, " "))
	fmt.Fprintf(w, "Running: %t\nStarts at boot: %t\nWritten by atoll: %t\n", s.Running, s.Enabled, !s.Foreign)
}

func newServiceLogs() *cobra.Command {
	var lines int32
	cmd := &cobra.Command{
		Use: "logs", Short: "Print the daemon's last lines", Args: cobra.NoArgs,
		RunE: onService("read the service's log", func(cmd *cobra.Command, s *service.Service) error {
			if lines < 1 {
				return errors.New("--lines must be 1 or more")
			}
			log, err := s.Log(cmd.Context(), int(lines))
			if err == nil {
				_, err = io.WriteString(cmd.OutOrStdout(), log)
			}
			return err
		}),
	}
	cmd.Flags().Int32VarP(&lines, "lines", "n", 100, "how many lines")
	return cmd
}
