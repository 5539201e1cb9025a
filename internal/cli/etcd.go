package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"atoll.dev/atoll/internal/controlplane/admin"
	"atoll.dev/atoll/internal/controlplane/membership"
)

func etcdCommands() []*cobra.Command {
	var dirs dirFlags
	etcd := group("etcd", "Manage the members of the cluster's etcd", newMemberList(&dirs), newLeave(&dirs), newRecover(&dirs), newMigrate(&dirs))
	dirs.Register(etcd.PersistentFlags())
	return []*cobra.Command{etcd, group("controller-record", "Remove controllers that share a database or an external etcd", newForget())}
}

func newMemberList(dirs *dirFlags) *cobra.Command {
	var details bool
	cmd := &cobra.Command{
		Use:   "member-list",
		Short: "Print each member's name and peer URL as JSON",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			paths, err := dirs.paths()
			if err != nil {
				return err
			}
			list, err := admin.Members(cmd.Context(), paths)
			if err != nil {
				return err
			}
			if details {
				return printAs(cmd.OutOrStdout(), formatJSON, list)
			}
			if !list.Quorum {
				return fmt.Errorf("%w; --details shows which members answer", membership.ErrNoQuorum)
			}
			urls := map[string]string{}
			for _, member := range list.Members {
				urls[cmp.Or(member.Name, member.ID)] = member.PeerURL
			}
			return json.NewEncoder(cmd.OutOrStdout()).Encode(struct {
				Members map[string]string `json:"members"`
			}{urls})
		},
	}
	cmd.Flags().BoolVar(&details, "details", false, "also print each member's ID, whether it votes and answers, and whether there is a quorum")
	return cmd
}

func newLeave(dirs *dirFlags) *cobra.Command {
	var address string
	cmd := &cobra.Command{
		Use:     "leave",
		Short:   "Remove a controller from etcd, and make the cluster forget it",
		Example: "  atoll etcd leave\n  atoll etcd leave --peer-address 192.0.2.12",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return errors.New("name the member with --peer-address ADDRESS; `atoll etcd member-list` shows the addresses")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			// An empty variable in a script must not remove this controller.
			if cmd.Flags().Changed("peer-address") && !isHost(address) {
				return fmt.Errorf("--peer-address %q is no IP address or DNS name; give the host of a URL in `atoll etcd member-list`, without a port", address)
			}
			paths, err := dirs.paths()
			if err != nil {
				return err
			}
			outcome, err := admin.Leave(cmd.Context(), paths, address)
			return printOutcome(cmd, outcome, err)
		},
	}
	cmd.Flags().StringVar(&address, "peer-address", "", "address of the member to remove (default this controller's)")
	// k0sctl spells it so.
	cmd.Flags().StringVar(&dirs.DataDir, "datadir", "", "")
	_ = cmd.Flags().MarkHidden("datadir")
	return cmd
}

func isHost(text string) bool {
	_, err := netip.ParseAddr(text)
	mistypedAddress := strings.Trim(text, "0123456789.") == ""
	return err == nil || !mistypedAddress && len(validation.IsDNS1123Subdomain(strings.ToLower(text))) == 0
}

func newForget() *cobra.Command {
	var dirs dirFlags
	cmd := &cobra.Command{
		Use:   "forget NAME",
		Short: "Make the cluster forget a controller that has been stopped for good",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			paths, err := dirs.paths()
			if err != nil {
				return err
			}
			outcome, err := admin.Forget(cmd.Context(), paths, args[0])
			return printOutcome(cmd, outcome, err)
		},
	}
	dirs.Register(cmd.Flags())
	return cmd
}

// printOutcome says what was done, even if the rest then failed.
func printOutcome(cmd *cobra.Command, outcome string, err error) error {
	if outcome != "" {
		fmt.Fprintln(cmd.OutOrStdout(), outcome)
	}
	return err
}
