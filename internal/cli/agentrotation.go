package cli

import (
	"context"
	"encoding/json"
	"errors"
	"io"

	"github.com/spf13/cobra"

	"atoll.dev/atoll/internal/controlplane/admin"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/pki/rotation"
)

// newAgentRotation holds the steps of `cluster rotate-ca`. They read and print JSON, which may hold keys.
func newAgentRotation(dirs *dirFlags) *cobra.Command {
	return group("rotation", "Steps of `cluster rotate-ca`",
		jsonCommand(dirs, "show", "Print the rotation that is under way", func(_ context.Context, paths layout.Paths, _ struct{}) (*rotation.Plan, error) {
			return rotation.Host(paths.PKI()).Stored()
		}),
		jsonCommand(dirs, "new", "Make a rotation, and store nothing", func(_ context.Context, paths layout.Paths, r rotation.Request) (rotation.Plan, error) {
			return rotation.New(paths.PKI(), r)
		}),
		jsonCommand(dirs, "reached", "Print the phase that this host has completed", func(_ context.Context, paths layout.Paths, p rotation.Plan) (rotation.Phase, error) {
			return rotation.Host(paths.PKI()).Reached(p)
		}),
		jsonCommand(dirs, "store", "Have the next start take a phase", func(_ context.Context, paths layout.Paths, p rotation.Plan) (struct{}, error) {
			return struct{}{}, rotation.Host(paths.PKI()).Store(p)
		}),
		jsonCommand(dirs, "purge", "Remove the old authority from the cluster's objects", func(ctx context.Context, paths layout.Paths, _ struct{}) (int, error) {
			return admin.ForgetOldAuthority(ctx, paths)
		}),
		jsonCommand(dirs, "end", "Forget a finished rotation", func(_ context.Context, paths layout.Paths, _ struct{}) (struct{}, error) {
			return struct{}{}, rotation.Host(paths.PKI()).End()
		}))
}

func jsonCommand[In, Out any](dirs *dirFlags, use, short string, run func(context.Context, layout.Paths, In) (Out, error)) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
		var in In
		paths, err := dirs.paths()
		if err := errors.Join(err, json.NewDecoder(io.LimitReader(cmd.InOrStdin(), 1<<20)).Decode(&in)); err != nil {
			return err
		}
		out, err := run(cmd.Context(), paths, in)
		if err != nil {
			return err
		}
		return json.NewEncoder(cmd.OutOrStdout()).Encode(out)
	}}
}
