package cli

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"atoll.dev/atoll/internal/autopilot/server"
	"atoll.dev/atoll/internal/pki"
)

func newUpdateServe(logs *logFlags) *cobra.Command {
	var listen string
	var pair pki.Pair
	cmd := &cobra.Command{
		Use:   "serve DIR",
		Short: "Offer the executables and kits in a directory to clusters",
		Long: "Offer the executables and kits in a directory to clusters. Those directly in DIR are the channel stable,\n" +
			"and each directory below it is a channel of its name. Files may be added at any time. No other file is served.",
		Example: "  atoll update serve /srv/atoll",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, stop := untilSignalled(cmd.Context())
			defer stop()
			if info, err := os.Stat(args[0]); err != nil || !info.IsDir() {
				return fmt.Errorf("%s is no directory; give the one that holds the executables or kits", args[0])
			}
			listener, err := listenForUpdates(ctx, listen, pair)
			if err != nil {
				return err
			}
			defer listener.Close()
			updates := &server.Server{Dir: args[0], Log: logs.logger(cmd)}
			items, err := updates.Items(ctx)
			if err == nil {
				err = printItems(cmd.OutOrStdout(), items)
			}
			if err != nil {
				return err
			}
			fmt.Fprintf(cmd.ErrOrStderr(), "Serving %d files of %s on %s.\n", len(items), args[0], listener.Addr())
			web := &http.Server{Handler: updates, ReadHeaderTimeout: 30 * time.Second, IdleTimeout: time.Minute}
			context.AfterFunc(ctx, func() { _ = web.Close() })
			if err := web.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
				return err
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&listen, "listen", ":8180", "where to serve, as ADDRESS:PORT")
	cmd.Flags().StringVar(&pair.Cert, "tls-cert", "", "serve HTTPS with this certificate")
	cmd.Flags().StringVar(&pair.Key, "tls-key", "", "the certificate's key")
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	return cmd
}

func listenForUpdates(ctx context.Context, address string, pair pki.Pair) (net.Listener, error) {
	if _, err := tls.LoadX509KeyPair(pair.Cert, pair.Key); pair != (pki.Pair{}) && err != nil {
		return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
	}
	listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another --listen", err)
	} else if pair.Cert != "" {
		listener = tls.NewListener(listener, pair.ServerTLS())
	}
	return listener, nil
}

func printItems(w io.Writer, items []server.Item) error {
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "CHANNEL\tVERSION\tPLATFORM\tPATH\tSHA256")
	for _, item := range items {
		fmt.Fprintf(table, "%s\t%s\tlinux-%s\t%s\t%s\n", item.Channel, item.Version, item.Arch, item.Path, item.SHA256)
	}
	return table.Flush()
}
