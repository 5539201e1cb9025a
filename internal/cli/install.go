package cli

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"atoll.dev/atoll/internal/cli/nodeflags"
	"atoll.dev/atoll/internal/host/datadir"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/host/service"
	"atoll.dev/atoll/internal/pki/token"
	"atoll.dev/atoll/internal/swap"
)

type installFlags struct{ nodeflags.Install }

func newInstall(logs *logFlags) *cobra.Command {
	return group("install", "Make the daemon a service of systemd or OpenRC", newInstallRole(logs, token.Controller), newInstallRole(logs, token.Worker))
}

func newInstallRole(logs *logFlags, role token.Role) *cobra.Command {
	flags := &installFlags{nodeflags.Install{Role: role}}
	name, cmd := service.Worker, &cobra.Command{
		Use:     "worker [TOKEN]",
		Example: "  atoll install worker --token-file /etc/k0s/k0stoken --start",
	}
	if role == token.Controller {
		name, cmd = service.Controller, &cobra.Command{
			Use:     "controller [TOKEN]",
			Aliases: []string{"server"},
			Example: "  atoll install controller --single --start",
		}
	}
	cmd.Short = fmt.Sprintf("Install the service %s, which runs `atoll %s` with these flags from every boot on", name, cmd.Name())
	cmd.Args = nodeflags.AtMostOneToken
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := needRoot("install a service"); err != nil {
			return err
		}
		definition, err := flags.definition(cmd, args, logs.logger(cmd))
		if err != nil {
			return err
		}
		definition.Name = name
		return flags.install(cmd, definition)
	}
	flags.Register(cmd.Flags())
	return cmd
}

// definition refuses what the daemon would, so that a mistake does not become a service that fails for ever.
func (f *installFlags) definition(cmd *cobra.Command, args []string, log *slog.Logger) (service.Definition, error) {
	var d service.Definition
	var executableErr, argsErr, environmentErr error
	d.Executable, executableErr = swap.StartedBy()
	d.Args, argsErr = nodeflags.StoredArgs(cmd, filepath.Abs)
	d.Environment, environmentErr = f.daemonEnvironment(args)
	if err := errors.Join(executableErr, argsErr, environmentErr, f.Check(cmd, args, log), d.Check()); err != nil {
		return d, err
	}
	for _, dir := range []string{"/tmp", "/run", "/dev/shm"} {
		if datadir.Within(d.Executable, dir) {
			log.Warn("the service runs " + d.Executable + ", which a reboot may delete; move it to /usr/local/bin and install again with --force")
		}
	}
	daemon := f.Controller.Daemon
	// Only a warning, as a host that has joined needs no token.
	if _, err := os.Stat(daemon.TokenFile); daemon.TokenFile != "" && err != nil {
		if _, err := readTokenFile(daemon.TokenFile, f.Role); errors.Is(err, errTokenAsPath) {
			return d, err
		}
		log.Warn("--token-file: " + err.Error())
	}
	paths, err := layout.New(daemon.Dirs.DataDir, daemon.Dirs.KubeletRoot, daemon.Dirs.StatusSocket)
	if err == nil {
		_, err = datadir.Inspect(paths)
	}
	if f.Role == token.Controller {
		_, configErr := loadConfig(f.Controller.Config, cmd, log)
		err = errors.Join(err, configErr)
	}
	return d, err
}

// daemonEnvironment also carries a token that is in no file, which every user could read among the arguments.
func (f *installFlags) daemonEnvironment(args []string) ([]string, error) {
	var pairs []string
	var problems []error
	for i, pair := range f.Environment {
		name, _, hasValue := strings.Cut(pair, "=")
		if value, set := os.LookupEnv(name); !hasValue && set {
			pair += "=" + value
		} else if !hasValue {
			problems = append(problems, fmt.Errorf("--env: variable number %d has no value, and is not set in this environment; write NAME=VALUE", i+1))
		}
		pairs = append(slices.DeleteFunc(pairs, func(earlier string) bool { return strings.HasPrefix(earlier, name+"=") }), pair)
	}

	tokens := slices.Clone(args)
	if i := slices.IndexFunc(pairs, func(pair string) bool { return strings.HasPrefix(pair, nodeflags.TokenVariable+"=") }); i >= 0 {
		tokens = append(tokens, strings.TrimPrefix(pairs[i], nodeflags.TokenVariable+"="))
		pairs = slices.Delete(pairs, i, i+1)
	} else {
		tokens = append(tokens, os.Getenv(nodeflags.TokenVariable))
	}
	switch tokens = slices.DeleteFunc(tokens, func(text string) bool { return text == "" }); {
	case len(tokens) > 1, len(tokens) == 1 && len(args) == 0 && f.Controller.Daemon.TokenFile != "":
		problems = append(problems, fmt.Errorf("the join token: %w", nodeflags.ErrTwoTokens))
	case len(tokens) == 1:
		pairs = append(pairs, nodeflags.TokenVariable+"="+tokens[0])
	}
	return pairs, errors.Join(problems...)
}

func (f *installFlags) install(cmd *cobra.Command, d service.Definition) error {
	s, err := service.Install(cmd.Context(), d, f.Force)
	if err != nil {
		return err
	}
	running, err := s.Running(cmd.Context())
	if err != nil {
		return err
	}
	switch {
	case f.Start && running:
		if err := s.Stop(cmd.Context()); err != nil {
			return err
		}
		fallthrough
	case f.Start:
		return startService(cmd.Context(), s)
	case running:
		fmt.Fprintf(cmd.ErrOrStderr(), "Replaced %s. The daemon keeps its old settings until `atoll stop` and `atoll start`.\n", s.File)
	default:
		fmt.Fprintf(cmd.ErrOrStderr(), "Installed %s. It starts at boot, or now with `atoll start`.\n", s.File)
	}
	return nil
}
