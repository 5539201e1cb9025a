package cli

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/host/service"
	"atoll.dev/atoll/internal/pki/token"
)

var (
	// installersOwn are the flags that the daemon does not get.
	installersOwn = []string{"env", "force", "start", "help"}
	// pathFlags are stored as absolute paths, since a service starts in /.
	pathFlags = []string{"config", "data-dir", "kubelet-root-dir", "status-socket", "token-file"}
)

// installFlags are the daemon's flags and the installer's own.
type installFlags struct {
	role token.Role
	// controller.daemon is all that a worker uses.
	controller   controllerFlags
	environment  []string
	force, start bool
}

func (f *installFlags) register(flags *pflag.FlagSet) {
	if f.role == token.Controller {
		f.controller.register(flags)
	} else {
		f.controller.daemon.register(flags)
	}
	flags.VisitAll(func(flag *pflag.Flag) {
		if kind := flag.Value.Type(); kind == "stringToString" || strings.HasSuffix(kind, "Slice") || strings.HasSuffix(kind, "Array") {
			flag.Value = &listValue{Value: flag.Value}
		}
	})
	flags.StringArrayVarP(&f.environment, "env", "e", nil, "variable for the daemon, as NAME=VALUE, or NAME to copy yours; repeatable")
	flags.BoolVar(&f.force, "force", false, "replace the installed service; a running daemon is not restarted")
	flags.BoolVar(&f.start, "start", false, "start the service, or restart it if it runs")
}

// listValue keeps the texts of a flag that adds up, whose String cannot be parsed again.
type listValue struct {
	pflag.Value
	given []string
}

func (v *listValue) Set(text string) error {
	v.given = append(v.given, text)
	return v.Value.Set(text)
}

// String keeps an empty list out of the help.
func (v *listValue) String() string { return strings.Join(v.given, ",") }

// check does no I/O.
func (f *installFlags) check(cmd *cobra.Command, args []string, log *slog.Logger) error {
	_, err := f.controller.daemon.workerOptions()
	problems := []error{err}
	if len(args) == 1 {
		if _, err := token.Decode(args[0], f.role); err != nil {
			problems = append(problems, fmt.Errorf("the argument beside the flags must be a join token: %w", err))
		} else if f.controller.daemon.tokenFile != "" {
			problems = append(problems, fmt.Errorf("the join token: %w", errTwoTokens))
		}
	}
	if f.role != token.Controller {
		return errors.Join(problems...)
	}
	_, err = f.controller.flagOptions(cmd, log)
	problems = append(problems, err)
	if _, err := v1beta1.ParseGates(f.controller.config.gates); err != nil {
		problems = append(problems, err)
	}
	if f.controller.config.path == "-" {
		problems = append(problems, errors.New("--config: a service cannot read standard input; give a file"))
	}
	if f.controller.own.InitOnly {
		problems = append(problems, errors.New("--init-only: a service would do that over and over; run `atoll controller --init-only` instead"))
	}
	return errors.Join(problems...)
}

// storedArgs lists the subcommand and then, sorted by name, each flag that was given as --name=value.
func storedArgs(cmd *cobra.Command, absolute func(string) (string, error)) ([]string, error) {
	args := []string{cmd.Name()}
	var problems []error
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if !flag.Changed || slices.Contains(installersOwn, flag.Name) {
			return
		}
		values := []string{flag.Value.String()}
		if list, ok := flag.Value.(*listValue); ok {
			values = list.given
		} else if slices.Contains(pathFlags, flag.Name) && values[0] != "" {
			var err error
			if values[0], err = absolute(values[0]); err != nil {
				problems = append(problems, fmt.Errorf("--%s: %w", flag.Name, err))
			}
		}
		for _, value := range values {
			args = append(args, "--"+flag.Name+"="+value)
		}
	})
	return args, errors.Join(problems...)
}

// NormalInstallArgs checks the arguments of `atoll install`, such as ["worker", "--labels", "a=b"], and returns
// those that it would store for the daemon. It does no I/O, so it reads no config and refuses relative paths.
func NormalInstallArgs(args []string) ([]string, error) {
	if len(args) == 0 {
		return nil, errors.New("say what to install: controller or worker")
	}
	logs := &logFlags{}
	cmd, flags := newInstallRole(logs, token.Worker)
	if cmd.Name() != args[0] {
		if cmd, flags = newInstallRole(logs, token.Controller); cmd.Name() != args[0] && !cmd.HasAlias(args[0]) {
			return nil, fmt.Errorf("cannot install %q; say controller or worker", args[0])
		}
	}
	logs.register(cmd.Flags())
	cmd.Flags().SetOutput(io.Discard)
	if err := cmd.Flags().Parse(args[1:]); err != nil {
		return nil, fmt.Errorf("%w; `atoll install %s --help` lists the flags", err, cmd.Name())
	}
	if err := cmd.ValidateArgs(cmd.Flags().Args()); err != nil {
		return nil, err
	}
	stored, err := storedArgs(cmd, func(path string) (string, error) {
		if !filepath.IsAbs(path) && path != "-" {
			return "", errors.New("the path must be absolute")
		}
		return filepath.Clean(path), nil
	})
	err = errors.Join(err, flags.check(cmd, cmd.Flags().Args(), slog.New(slog.DiscardHandler)),
		service.Definition{Args: stored, Environment: flags.environment}.Check())
	if err != nil {
		return nil, err
	}
	return stored, nil
}
