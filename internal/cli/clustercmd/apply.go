package clustercmd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/internal/backup"
	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/rollout"
	"atoll.dev/atoll/internal/rollout/kube"
)

type applyFlags struct {
	*sharedFlags
	uploads         int
	noWait, noDrain bool
	evictTaint      string
	kit             string
	restoreFrom     string
	identities      []string
	kubeconfigOut   string
	kubeconfig      kube.Naming
}

func newApply(shared *sharedFlags) *cobra.Command {
	f := &applyFlags{sharedFlags: shared}
	cmd := &cobra.Command{
		Use:   "apply",
		Short: "Make the hosts what the file says",
		Long: "Make the hosts what the file says. All hosts are checked before any is changed, and the command\n" +
			"returns when every node is Ready. It can be interrupted at any point, and run again.",
		Example: "  atoll cluster apply --dry-run\n  atoll cluster apply -c site.yaml --kubeconfig-out admin.conf",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := errors.Join(f.prepareRestore(), f.checkKubeconfigFlags()); err != nil {
				return err
			}
			return f.withEngine(cmd, func(ctx context.Context, e *rollout.Engine, d *display) error {
				if err := f.override(cmd, &e.File.Cluster.Spec.Options); err != nil {
					return err
				}
				if cmd.Flags().Changed("kit") {
					k, err := openKit(ctx, f.kit, e.File, d)
					if err != nil {
						return err
					}
					defer k.Close()
					e.Kit = k
				}
				if f.dryRun {
					return dryRun(ctx, cmd.OutOrStdout(), e, d)
				}
				return f.apply(ctx, cmd.OutOrStdout(), e, d)
			})
		},
	}
	flags := cmd.Flags()
	f.register(flags)
	f.registerDryRun(flags, "print the plan, and change nothing")
	offerForce(flags, "go on despite the checks of disk, clock and network, and drop hosts marked reset that do not answer")
	flags.IntVar(&f.uploads, "concurrent-uploads", 0, "how many hosts to upload to at once; 0 for all (default spec.options.concurrency.uploads)")
	flags.BoolVar(&f.noWait, "no-wait", false, "do not wait for nodes to be Ready")
	flags.BoolVar(&f.noDrain, "no-drain", false, "do not drain nodes that are upgraded or removed")
	flags.StringVar(&f.evictTaint, "evict-taint", "", "taint nodes before they are drained, as key=value:Effect")
	flags.StringVar(&f.kit, "kit", "", "take the executable, the images and the charts from this file of atoll airgap kit")
	flags.StringVar(&f.restoreFrom, "restore-from", "", "make the first controller from this backup, of atoll or k0s")
	flags.StringArrayVar(&f.identities, "identity", nil, "file with the age identity or SSH private key that decrypts the backup; repeatable")
	flags.StringVar(&f.kubeconfigOut, "kubeconfig-out", "", "write the administrator's kubeconfig to this file")
	flags.StringVar(&f.kubeconfig.Server, "kubeconfig-api-address", "", "address of the API in that kubeconfig")
	flags.StringVar(&f.kubeconfig.User, "kubeconfig-user", "", "user's name in that kubeconfig (default metadata.user)")
	flags.StringVar(&f.kubeconfig.Cluster, "kubeconfig-cluster", "", "cluster's name in that kubeconfig (default metadata.name)")
	flags.BoolVar(&f.options.AllowDowngrade, "disable-downgrade-check", false, "")
	_ = flags.MarkHidden("disable-downgrade-check")
	return cmd
}

func (f *applyFlags) checkKubeconfigFlags() error {
	if f.kubeconfigOut == "" {
		if f.kubeconfig != (kube.Naming{}) {
			return errors.New("the --kubeconfig flags shape the file of --kubeconfig-out; give that too")
		}
		return nil
	}
	if _, err := os.Stat(filepath.Dir(f.kubeconfigOut)); err != nil {
		return fmt.Errorf("--kubeconfig-out: %w", err)
	}
	return nil
}

// prepareRestore decrypts on this machine, so that the identity never reaches a host.
func (f *applyFlags) prepareRestore() error {
	if f.restoreFrom == "" {
		if len(f.identities) > 0 {
			return errors.New("--identity decrypts the backup of --restore-from; give that too")
		}
		return nil
	}
	identities, err := backup.ReadIdentities(f.identities)
	if info, statErr := os.Stat(f.restoreFrom); statErr != nil {
		err = errors.Join(err, fmt.Errorf("--restore-from: %w", statErr))
	} else if !info.Mode().IsRegular() {
		err = errors.Join(err, fmt.Errorf("--restore-from: %s is no file; the backup is read twice, so save it first", f.restoreFrom))
	}
	f.options.Restore = func() (io.ReadCloser, error) {
		file, err := os.Open(f.restoreFrom)
		if err != nil {
			return nil, err
		}
		archive, err := identities.Decrypt(file)
		if err != nil {
			return nil, errors.Join(err, file.Close())
		}
		return struct {
			io.Reader
			io.Closer
		}{archive, file}, nil
	}
	return err
}

// override lets the flags win over the file.
func (f *applyFlags) override(cmd *cobra.Command, o *v1beta1.Options) error {
	if f.uploads < 0 {
		return errors.New("--concurrent-uploads cannot be negative; give 0 for no limit")
	}
	if cmd.Flags().Changed("concurrent-uploads") {
		o.Concurrency.Uploads = f.uploads
	}
	o.Wait.Enabled, o.Drain.Enabled = o.Wait.Enabled && !f.noWait, o.Drain.Enabled && !f.noDrain
	if f.evictTaint == "" {
		return nil
	}
	taint, effect, _ := strings.Cut(f.evictTaint, ":")
	key, value, _ := strings.Cut(taint, "=")
	if !slices.Contains([]string{"NoExecute", "NoSchedule", "PreferNoSchedule"}, effect) || len(validation.IsQualifiedName(key))+len(validation.IsValidLabelValue(value)) > 0 {
		return fmt.Errorf("--evict-taint %q is not key=value:Effect, with the effect NoExecute, NoSchedule or PreferNoSchedule", f.evictTaint)
	}
	o.EvictTaint.Enabled, o.EvictTaint.Taint, o.EvictTaint.Effect = true, taint, effect
	return nil
}

func dryRun(ctx context.Context, out io.Writer, e *rollout.Engine, d *display) error {
	plan, err := e.Plan(ctx)
	if d.close(); err != nil {
		return err
	}
	for _, notice := range plan.Notices {
		d.Notice(notice.Host, notice.Message)
	}
	if len(plan.Problems) > 0 {
		return &rollout.Refusal{Problems: plan.Problems}
	}
	printPlan(out, plan, e.File.Cluster)
	return nil
}

func (f *applyFlags) apply(ctx context.Context, out io.Writer, e *rollout.Engine, d *display) error {
	started := time.Now()
	plan, err := e.Apply(ctx)
	if err != nil {
		return err
	}
	if f.kubeconfigOut != "" {
		if err := accessing(func(ctx context.Context, access *rollout.Access, _ *display) error {
			kubeconfig, err := access.Kubeconfig(ctx, f.kubeconfig)
			if err != nil {
				return err
			}
			return writePrivate(f.kubeconfigOut, out, bytes.NewReader(kubeconfig))
		})(ctx, e, d); err != nil {
			return fmt.Errorf("the cluster is applied, but its kubeconfig was not written: %w", err)
		}
	}
	d.close()
	cluster := e.File.Cluster
	if !plan.Changed() {
		d.say("%s is as declared; nothing was changed.", cluster.Metadata.Name)
		return nil
	}
	d.say("%s is as declared, after %s. %s", cluster.Metadata.Name, time.Since(started).Round(100*time.Millisecond), tolerance(cluster))
	return nil
}

// writePrivate writes a file that only its owner can read. "-" is standard output, and a device or pipe is written to and not replaced.
func writePrivate(path string, stdout io.Writer, content io.Reader) error {
	if path == "-" {
		_, err := io.Copy(stdout, content)
		return err
	}
	// A rename would replace a link, such as /dev/stdout.
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if info, err := os.Lstat(path); err != nil || info.Mode().IsRegular() {
		return durable.Copy(path, content, 0o600)
	}
	stream, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = io.Copy(stream, content)
	return errors.Join(err, stream.Close())
}
