package nodeflags

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"path"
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

// Install holds the daemon's flags and the installer's own.
type Install struct {
	Role token.Role
	// Controller.Daemon is all that a worker uses.
	Controller   Controller
	Environment  []string
	Force, Start bool
}

// Register adds them to a command.
func (f *Install) Register(flags *pflag.FlagSet) {
	if f.Role == token.Controller {
		f.Controller.Register(flags)
	} else {
		f.Controller.Daemon.Register(flags)
	}
	flags.VisitAll(func(flag *pflag.Flag) {
		if kind := flag.Value.Type(); kind == "stringToString" || strings.HasSuffix(kind, "Slice") || strings.HasSuffix(kind, "Array") {
			flag.Value = &listValue{Value: flag.Value}
		}
	})
	flags.StringArrayVarP(&f.Environment, "env", "e", nil, "variable for the daemon, as NAME=VALUE, or NAME to copy yours; repeatable")
	flags.BoolVar(&f.Force, "force", false, "replace the installed service; a running daemon is not restarted")
	flags.BoolVar(&f.Start, "start", false, "start the service, or restart it if it runs")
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

// Check does no I/O.
func (f *Install) Check(cmd *cobra.Command, args []string, log *slog.Logger) error {
	_, err := f.Controller.Daemon.WorkerOptions()
	problems := []error{err}
	if len(args) == 1 {
		if _, err := token.Decode(args[0], f.Role); err != nil {
			problems = append(problems, fmt.Errorf("the argument beside the flags must be a join token: %w", err))
		} else if f.Controller.Daemon.TokenFile != "" {
			problems = append(problems, fmt.Errorf("the join token: %w", ErrTwoTokens))
		}
	}
	if f.Role != token.Controller {
		return errors.Join(problems...)
	}
	_, err = f.Controller.Options(cmd, log)
	problems = append(problems, err)
	if _, err := v1beta1.ParseGates(f.Controller.Config.Gates); err != nil {
		problems = append(problems, err)
	}
	if f.Controller.Config.Path == "-" {
		problems = append(problems, errors.New("--config: a service cannot read standard input; give a file"))
	}
	if f.Controller.own.InitOnly {
		problems = append(problems, errors.New("--init-only: a service would do that over and over; run `atoll controller --init-only` instead"))
	}
	return errors.Join(problems...)
}

// StoredArgs lists the subcommand and then, sorted by name, each flag that was given as --name=value.
func StoredArgs(cmd *cobra.Command, absolute func(string) (string, error)) ([]string, error) {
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
	role, known := map[string]token.Role{"worker": token.Worker, "controller": token.Controller, "server": token.Controller}[args[0]]
	if !known {
		return nil, fmt.Errorf("cannot install %q; say controller or worker", args[0])
	}
	cmd, flags := &cobra.Command{Use: string(role), Args: AtMostOneToken}, &Install{Role: role}
	flags.Register(cmd.Flags())
	new(Log).Register(cmd.Flags())
	cmd.Flags().SetOutput(io.Discard)
	if err := cmd.Flags().Parse(args[1:]); err != nil {
		return nil, fmt.Errorf("%w; `atoll install %s --help` lists the flags", err, cmd.Name())
	}
	if err := cmd.ValidateArgs(cmd.Flags().Args()); err != nil {
		return nil, err
	}
	stored, err := StoredArgs(cmd, func(name string) (string, error) {
		if !path.IsAbs(name) && name != "-" {
			return "", errors.New("the path must be absolute")
		}
		return path.Clean(name), nil
	})
	err = errors.Join(err, flags.Check(cmd, cmd.Flags().Args(), slog.New(slog.DiscardHandler)),
		service.Definition{Args: stored, Environment: flags.Environment}.Check())
	if err != nil {
		return nil, err
	}
	return stored, nil
}
