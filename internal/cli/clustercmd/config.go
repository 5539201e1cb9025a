package clustercmd

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	k0s "atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/controlplane/clusterconfig"
	"atoll.dev/atoll/internal/rollout"
	"atoll.dev/atoll/internal/rollout/atoll"
)

func newConfig(f *sharedFlags) *cobra.Command {
	var format string
	withLiveConfig := func(do func(context.Context, *cobra.Command, *rollout.Access, atoll.LiveConfig, string) error) func(*cobra.Command, []string) error {
		return func(cmd *cobra.Command, _ []string) error {
			if err := checkFormat(format); err != nil {
				return err
			}
			return f.withEngine(cmd, func(ctx context.Context, e *rollout.Engine, d *display) error {
				if !e.File.Cluster.Spec.K0s.DynamicConfig {
					return errors.New("the file does not set spec.k0s.dynamicConfig; edit its spec.k0s.config and run apply, and see `atoll cluster status`")
				}
				return accessing(func(ctx context.Context, access *rollout.Access, d *display) error {
					live, ok := access.Node.(atoll.LiveConfig)
					if !ok {
						return errors.New("K3s has no dynamic config; change the file, and apply it")
					}
					events, err := live.ConfigEvents(ctx, format)
					if d.close(); err != nil {
						return err
					}
					return do(ctx, cmd, access, live, events)
				})(ctx, e, d)
			})
		}
	}
	status := &cobra.Command{
		Use: "status", Short: "List what the controllers made of the dynamic config", Args: cobra.NoArgs,
		RunE: withLiveConfig(func(_ context.Context, cmd *cobra.Command, _ *rollout.Access, _ atoll.LiveConfig, events string) error {
			fmt.Fprintln(cmd.OutOrStdout(), events)
			return nil
		}),
	}
	status.Flags().StringVarP(&format, "output", "o", "text", "text, json or yaml")
	edit := &cobra.Command{
		Use: "edit", Short: "Edit the dynamic config in VISUAL, EDITOR or vi, and wait until a controller runs with it", Args: cobra.NoArgs,
		RunE: withLiveConfig(func(ctx context.Context, cmd *cobra.Command, access *rollout.Access, live atoll.LiveConfig, _ string) error {
			return editConfig(ctx, cmd, access, live)
		}),
	}
	cmd := &cobra.Command{
		Use: "config", Short: "Work with the config of a cluster that has spec.k0s.dynamicConfig", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	f.register(cmd.PersistentFlags())
	cmd.AddCommand(edit, status)
	return cmd
}

func editConfig(ctx context.Context, cmd *cobra.Command, access *rollout.Access, live atoll.LiveConfig) error {
	objects := access.API.Dynamic.Resource(clusterconfig.Resource).Namespace(clusterconfig.Namespace)
	object, err := objects.Get(ctx, clusterconfig.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	object.SetManagedFields(nil)
	before, err := yaml.Marshal(object)
	if err != nil {
		return err
	}
	draft, err := os.CreateTemp("", "k0s-config-*.yaml")
	if err != nil {
		return err
	}
	_, err = draft.Write(before)
	if err = errors.Join(err, draft.Close()); err == nil {
		err = runEditor(cmd, draft.Name())
	}
	after, readErr := os.ReadFile(draft.Name())
	if err := cmp.Or(err, readErr); err != nil || bytes.Equal(before, after) {
		fmt.Fprintln(cmd.ErrOrStderr(), "The config was not changed.")
		return errors.Join(err, os.Remove(draft.Name()))
	}
	// The object's resourceVersion keeps this from undoing an edit that somebody made meanwhile.
	edited, err := checkEdit(after, access.Host.Installed.Setup.Config)
	if err == nil {
		edited.SetResourceVersion(object.GetResourceVersion())
		_, err = objects.Update(ctx, edited, metav1.UpdateOptions{FieldValidation: metav1.FieldValidationStrict})
	}
	if err != nil {
		return fmt.Errorf("%w\nthe config was not changed; your version is in %s", err, draft.Name())
	}
	verdict, err := live.ConfigVerdict(ctx)
	if err == nil {
		fmt.Fprintln(cmd.OutOrStdout(), verdict)
	}
	return errors.Join(err, os.Remove(draft.Name()))
}

// runEditor goes through the shell, since the variable may hold flags too.
func runEditor(cmd *cobra.Command, file string) error {
	editor := cmp.Or(os.Getenv("VISUAL"), os.Getenv("EDITOR"), "vi")
	process := exec.CommandContext(cmd.Context(), "sh", "-c", editor+` "$1"`, "sh", file)
	process.Stdin, process.Stdout, process.Stderr = cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr()
	if err := process.Run(); err != nil {
		return fmt.Errorf("the editor %s failed: %w", editor, err)
	}
	return nil
}

// checkEdit refuses what a controller with that k0s.yaml would.
func checkEdit(text, controllerConfig []byte) (*unstructured.Unstructured, error) {
	edited := &unstructured.Unstructured{}
	if err := yaml.UnmarshalStrict(text, edited); err != nil {
		return nil, err
	}
	local, _, err := k0s.Parse("the controller's k0s.yaml", controllerConfig, k0s.IPv6SingleStack)
	if err == nil {
		_, _, err = clusterconfig.Read(edited, local.Spec)
	}
	return edited, err
}
