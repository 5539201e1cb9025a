package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	certutil "k8s.io/client-go/util/cert"
	"sigs.k8s.io/yaml"

	"atoll.dev/atoll/internal/controlplane/admin"
	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/pki/token"
)

func newToken() *cobra.Command {
	var dirs dirFlags
	cmd := group("token", "Manage the tokens that let hosts join",
		newTokenCreate(&dirs), newTokenList(&dirs), newTokenInvalidate(&dirs), newTokenPreShared())
	dirs.Register(cmd.PersistentFlags())
	return cmd
}

func checkLifetime(flag string, lifetime time.Duration) error {
	if lifetime < 0 {
		return fmt.Errorf("%s %s lies in the past; give a duration such as 1h, or 0 for never", flag, lifetime)
	}
	return nil
}

func newTokenCreate(dirs *dirFlags) *cobra.Command {
	var roleName string
	var lifetime time.Duration
	var wait bool
	cmd := &cobra.Command{
		Use:     "create",
		Short:   "Make a token and print it",
		Example: "  atoll token create --role worker --expiry 1h > token",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			role, err := token.ParseRole(roleName)
			if err := errors.Join(err, checkLifetime("--expiry", lifetime)); err != nil {
				return err
			}
			var text string
			err = retryIf(cmd.Context(), wait, func() error {
				// Anew each time: a daemon that is just starting has not said where its files are.
				paths, err := dirs.paths()
				if err == nil {
					text, err = admin.CreateToken(cmd.Context(), paths, role, lifetime)
				}
				return err
			})
			if err == nil {
				fmt.Fprintln(cmd.OutOrStdout(), text)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&roleName, "role", string(token.Worker), "worker or controller")
	cmd.Flags().DurationVar(&lifetime, "expiry", 0, "how long the token is valid; 0s for ever")
	cmd.Flags().BoolVar(&wait, "wait", false, "wait up to two minutes for the controller to start")
	return cmd
}

func retryIf(ctx context.Context, wait bool, attempt func() error) error {
	for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(200 * time.Millisecond) {
		if err := attempt(); err == nil || !wait || errors.Is(err, admin.ErrRefused) || ctx.Err() != nil || time.Now().After(deadline) {
			return err
		}
	}
}

func tokenStore(dirs *dirFlags) (token.Store, error) {
	paths, err := dirs.paths()
	if err != nil {
		return token.Store{}, err
	}
	return admin.Tokens(paths)
}

func newTokenList(dirs *dirFlags) *cobra.Command {
	var roleName string
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the tokens",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if _, err := token.ParseRole(roleName); err != nil && roleName != "" {
				return err
			}
			store, err := tokenStore(dirs)
			if err != nil {
				return err
			}
			tokens, err := store.List(cmd.Context())
			if err != nil {
				return admin.Explain(err)
			}
			tokens = slices.DeleteFunc(tokens, func(t token.Info) bool { return roleName != "" && string(t.Role) != roleName })
			if len(tokens) == 0 {
				fmt.Fprintln(cmd.OutOrStdout(), "No k0s join tokens found")
				return nil
			}
			table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 3, ' ', 0)
			fmt.Fprintln(table, "ID\tROLE\tEXPIRES AT")
			for _, t := range tokens {
				fmt.Fprintf(table, "%s\t%s\t%s\n", t.ID, t.Role, t.Expires)
			}
			return table.Flush()
		},
	}
	cmd.Flags().StringVar(&roleName, "role", "", "only those of worker or controller")
	return cmd
}

func newTokenInvalidate(dirs *dirFlags) *cobra.Command {
	return &cobra.Command{
		Use:   "invalidate ID...",
		Short: "End tokens; the hosts that joined with them stay",
		Args:  cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, ids []string) error {
			store, err := tokenStore(dirs)
			if err != nil {
				return err
			}
			for _, id := range ids {
				existed, err := store.Invalidate(cmd.Context(), id)
				if err != nil {
					return admin.Explain(err)
				}
				if !existed {
					fmt.Fprintf(cmd.ErrOrStderr(), "there was no token %s\n", id)
				}
				fmt.Fprintf(cmd.OutOrStdout(), "token %s deleted successfully\n", id)
			}
			return nil
		},
	}
}

func newTokenPreShared() *cobra.Command {
	var caFile, url, roleName, dir string
	var lifetime time.Duration
	cmd := &cobra.Command{
		Use:     "pre-shared",
		Short:   "Make a token before its cluster runs, and the Secret that will make it valid",
		Example: "  atoll token pre-shared --cert ca.crt --url https://192.0.2.3:6443",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			role, roleErr := token.ParseRole(roleName)
			_, urlErr := token.HostPort(url)
			ca, caErr := readCertificates(caFile)
			if err := errors.Join(roleErr, urlErr, caErr, checkLifetime("--valid", lifetime)); err != nil {
				return err
			}
			t, err := token.New(role, url, ca)
			if err != nil {
				return err
			}
			text, tokenErr := t.Encode()
			secret, secretErr := yaml.Marshal(t.Secret(lifetime))
			if err := errors.Join(tokenErr, secretErr, os.MkdirAll(dir, 0o750)); err != nil {
				return err
			}
			secretFile, tokenFile := filepath.Join(dir, "bootstrap-token-"+t.ID()+".yaml"), filepath.Join(dir, "token_"+t.ID())
			if err := errors.Join(durable.WriteFile(secretFile, secret, 0o640), durable.WriteFile(tokenFile, []byte(text), 0o640)); err != nil {
				return err
			}
			fmt.Fprintf(cmd.ErrOrStderr(), "Apply %s to the cluster, and give %s to the %s.\n", secretFile, tokenFile, role)
			return nil
		},
	}
	cmd.Flags().StringVar(&caFile, "cert", "", "the cluster's CA certificate")
	cmd.Flags().StringVar(&url, "url", "", "URL of the API for a worker, of the join API for a controller")
	cmd.Flags().StringVar(&roleName, "role", string(token.Worker), "worker or controller")
	cmd.Flags().StringVar(&dir, "out", ".", "directory for the two files")
	cmd.Flags().DurationVar(&lifetime, "valid", 0, "how long the token is valid; 0s for ever")
	_ = cmd.MarkFlagRequired("cert")
	_ = cmd.MarkFlagRequired("url")
	return cmd
}

// readCertificates leaves out whatever else is in the file: a key must never get into a token.
func readCertificates(path string) ([]byte, error) {
	certs, err := certutil.CertsFromFile(path)
	if err != nil {
		return nil, fmt.Errorf("--cert must name the cluster's pki/ca.crt: %w", err)
	}
	return certutil.EncodeCertificates(certs...)
}
