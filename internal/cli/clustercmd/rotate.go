package clustercmd

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	certutil "k8s.io/client-go/util/cert"

	"atoll.dev/atoll/internal/cli/prompt"
	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/pki/rotation"
	"atoll.dev/atoll/internal/rollout"
)

func newRotateCA(f *sharedFlags) *cobra.Command {
	var until, certFile, keyFile string
	cmd := &cobra.Command{
		Use:   "rotate-ca",
		Short: "Replace the cluster's certificate authorities, while it keeps running",
		Long: "Replace the cluster's certificate authorities in three phases: trust, sign and retire. Each restarts every daemon in turn,\n" +
			"and no pod. Afterwards every earlier kubeconfig and join token is void. If it is cut off, run it again.",
		Example: "  atoll cluster rotate-ca\n  atoll cluster rotate-ca --until sign    # hand out new kubeconfigs, then run it again",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			last, phaseErr := parsePhase(until)
			own, ownErr := readAuthority(certFile, keyFile)
			if err := errors.Join(phaseErr, ownErr); err != nil {
				return err
			}
			return f.withEngine(cmd, func(ctx context.Context, e *rollout.Engine, d *display) error {
				name := e.File.Cluster.Metadata.Name
				reached, err := e.RotateCA(ctx, rollout.Rotation{Until: last, Own: own, Confirm: func() (err error) {
					if !f.options.Force {
						d.aside(func() {
							fmt.Fprintf(cmd.OutOrStdout(), "This replaces the authorities of %s. Every kubeconfig and join token made so far stops working at the end.\n", name)
							err = prompt.Confirm(ctx, cmd, "the cluster's name", name)
						})
					}
					return err
				}})
				switch d.close(); {
				case err != nil:
					return err
				case reached == rotation.Retire:
					d.say("%s has new authorities. Fetch a new kubeconfig with `atoll cluster kubeconfig`, and take a new backup.", name)
				default:
					d.say("%s is in the phase %s, and accepts both the old and the new authorities. Run the command again to go on.", name, reached)
				}
				return nil
			})
		},
	}
	f.register(cmd.Flags())
	offerForce(cmd.Flags(), "do not ask")
	cmd.Flags().StringVar(&until, "until", rotation.Retire.String(), "the last phase to take: trust, sign or retire")
	cmd.Flags().StringVar(&certFile, "ca-cert", "", "file with the certificate of your own new authority")
	cmd.Flags().StringVar(&keyFile, "ca-key", "", "file with its key")
	return cmd
}

func parsePhase(name string) (rotation.Phase, error) {
	for phase := rotation.Trust; phase <= rotation.Retire; phase++ {
		if phase.String() == name {
			return phase, nil
		}
	}
	return rotation.NotBegun, fmt.Errorf("there is no phase %q; give --until trust, sign or retire", name)
}

func readAuthority(certFile, keyFile string) (*rotation.KeyPair, error) {
	if certFile == "" && keyFile == "" {
		return nil, nil
	} else if certFile == "" || keyFile == "" {
		return nil, errors.New("give both --ca-cert and --ca-key, or neither")
	}
	cert, certErr := os.ReadFile(certFile)
	key, keyErr := os.ReadFile(keyFile)
	if err := errors.Join(certErr, keyErr); err != nil {
		return nil, err
	}
	// The certificate goes to workers too, so nothing else that its file may hold must.
	certs, _ := certutil.ParseCertsPEM(cert)
	own := &rotation.KeyPair{Cert: pki.EncodeCerts(certs...), Key: key}
	_, err := own.Check()
	return own, err
}
