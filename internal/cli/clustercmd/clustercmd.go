// Package clustercmd holds `atoll cluster`, which is also the program k0sctl.
package clustercmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"os/user"
	"strconv"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/internal/cli/schemacmd"
	"atoll.dev/atoll/internal/clusterfile"
	"atoll.dev/atoll/internal/remote"
	"atoll.dev/atoll/internal/rollout"
	"atoll.dev/atoll/internal/rollout/atoll"
	"atoll.dev/atoll/internal/rollout/k3s"
	"atoll.dev/atoll/schemas"
)

// New returns the command. normalArgs checks the arguments of `atoll install`, and returns those that it would store.
func New(normalArgs func([]string) ([]string, error)) *cobra.Command {
	driver := atoll.Driver{NormalArgs: normalArgs}
	shared := func() *sharedFlags { return &sharedFlags{driver: driver} }
	cmd := &cobra.Command{
		Use: "cluster", Short: "Keep a cluster as one file declares it, over SSH", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newInit(), newValidate(shared().checkArgs), newApply(shared()), newStatus(shared()), newKubeconfig(shared()),
		newBackup(shared()), newReset(shared()), newConfig(shared()), newExport(shared()), newRotateCA(shared()), schemacmd.New("cluster", "k0sctl", schemas.K0sctl))
	return cmd
}

// sharedFlags are those of every command that reaches hosts.
type sharedFlags struct {
	driver  atoll.Driver
	source  sourceFlags
	options rollout.Options

	timeout     time.Duration
	concurrency int
	trace       bool
	dryRun      bool
}

func (f *sharedFlags) register(flags *pflag.FlagSet) {
	f.source.register(flags)
	flags.DurationVar(&f.timeout, "timeout", 0, "give up after this long; 0 for never")
	flags.DurationVar(&f.options.WaitLimit, "default-timeout", 2*time.Minute, "the longest wait for one daemon or node")
	flags.IntVar(&f.concurrency, "concurrency", 0, "how many hosts to work on at once; 0 for all (default spec.options.concurrency.limit)")
	flags.StringVar(&f.options.RenamedFrom, "renamed-from", "", "the metadata.name that the cluster had before")
	flags.BoolVar(&f.trace, "trace", false, "as --debug: print every step as a line, with its time")
	flags.BoolVar(&f.options.Force, "force", false, "")
	flags.Bool("no-redact", false, "")
	flags.Duration("retry-interval", 0, "")
	_ = flags.MarkHidden("force")
	_ = flags.MarkDeprecated("no-redact", "it has no effect: secrets are never printed")
	_ = flags.MarkDeprecated("retry-interval", "it has no effect: waits end as soon as they can")
}

// offerForce shows --force on a command for which it means something.
func offerForce(flags *pflag.FlagSet, usage string) {
	force := flags.Lookup("force")
	force.Hidden, force.Usage = false, usage
}

func (f *sharedFlags) registerDryRun(flags *pflag.FlagSet, usage string) {
	flags.BoolVar(&f.dryRun, "dry-run", switchedOn("DRY_RUN"), usage+"; also with DRY_RUN=true")
}

// switchedOn takes any value that is not plainly false for true, as the safe reading of DRY_RUN=yes.
func switchedOn(variable string) bool {
	on, err := strconv.ParseBool(cmp.Or(os.Getenv(variable), "false"))
	return on || err != nil
}

func (f *sharedFlags) checkArgs(args []string) error {
	_, err := f.driver.NormalArgs(args)
	return err
}

// withEngine loads the file, and calls do until it ends, the time is up or the user interrupts.
func (f *sharedFlags) withEngine(cmd *cobra.Command, do func(context.Context, *rollout.Engine, *display) error) error {
	file, err := f.source.load(cmd, f.checkArgs)
	if err != nil {
		return err
	}
	return f.withFile(cmd, file, do)
}

func (f *sharedFlags) withFile(cmd *cobra.Command, file *clusterfile.File, do func(context.Context, *rollout.Engine, *display) error) error {
	if f.timeout < 0 || f.options.WaitLimit <= 0 || f.concurrency < 0 {
		return errors.New("--timeout and --concurrency cannot be negative, and --default-timeout must be more than 0")
	}
	if cmd.Flags().Changed("concurrency") {
		file.Cluster.Spec.Options.Concurrency.Limit = f.concurrency
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// A second signal ends the process at once.
	context.AfterFunc(ctx, stop)
	if f.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, f.timeout, fmt.Errorf("the --timeout of %s has passed", f.timeout))
		defer cancel()
	}
	debug, _ := cmd.Flags().GetBool("debug")
	d := newDisplay(cmd.ErrOrStderr(), debug || f.trace || switchedOn("DEBUG") || switchedOn("TRACE"))
	defer d.close()
	dialer := &remote.Dialer{Notice: func(text string) { d.Notice("", text) }}
	if ask := remote.TerminalAsker(); ask != nil {
		dialer.Ask = func(prompt string) (answer string, err error) {
			d.aside(func() { answer, err = ask(prompt) })
			return answer, err
		}
	}
	f.options.Operator = operator()
	var driver rollout.Driver = f.driver
	if file.Cluster.Spec.Distribution == v1beta1.K3s {
		driver = k3s.Driver{}
	}
	err := do(ctx, &rollout.Engine{File: file, Driver: driver, Dialer: dialer, Report: d, Options: f.options}, d)
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("%w; run the command again to go on", context.Cause(ctx))
	}
	return err
}

// withAccess is withEngine for the commands that need only one controller.
func (f *sharedFlags) withAccess(cmd *cobra.Command, do func(context.Context, *rollout.Access, *display) error) error {
	return f.withEngine(cmd, accessing(do))
}

func accessing(do func(context.Context, *rollout.Access, *display) error) func(context.Context, *rollout.Engine, *display) error {
	return func(ctx context.Context, e *rollout.Engine, d *display) error {
		access, err := e.Access(ctx)
		if err != nil {
			return err
		}
		defer access.Close()
		return do(ctx, access, d)
	}
}

func operator() string {
	name := os.Getenv("SUDO_USER")
	if current, err := user.Current(); name == "" && err == nil {
		name = current.Username
	}
	host, _ := os.Hostname()
	return cmp.Or(name, "somebody") + "@" + host
}
