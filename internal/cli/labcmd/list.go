package labcmd

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"atoll.dev/atoll/internal/lab"
)

func list() *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "List the hosts of all labs",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			names, err := lab.List()
			if err != nil {
				return err
			}
			if only := cmd.Flag("name"); only.Changed {
				names = slices.DeleteFunc(names, func(name string) bool { return name != only.Value.String() })
			}
			table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 3, ' ', 0)
			fmt.Fprintln(table, "LAB\tHOST\tADDRESS\tSTATE\tPORTS")
			for _, name := range names {
				printHosts(table, name)
			}
			return table.Flush()
		},
	}
}

func printHosts(table io.Writer, name string) {
	l, err := lab.Open(name)
	if err != nil || len(l.Hosts()) == 0 {
		fmt.Fprintf(table, "%s\t-\t-\tincomplete\t\n", name)
		return
	}
	for _, host := range l.Hosts() {
		state := "stopped"
		if host.Running() {
			state = "running"
		}
		var ports []string
		for _, forward := range l.Forwards() {
			if slices.Contains(forward.Hosts, host.Name()) {
				ports = append(ports, fmt.Sprintf("%s->%d", forward.Address(), forward.HostPort))
			}
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", name, host.Name(), host.Address(), state, strings.Join(ports, ", "))
	}
}
