package support

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"atoll.dev/atoll/internal/controlplane/admin"
)

// clusterParts are what a controller can ask the API. They are tables as kubectl prints them: whole objects may hold secrets.
func (n *node) clusterParts() []part {
	if !n.isController() {
		return nil
	}
	table := func(path string) func(context.Context) (string, error) {
		return func(ctx context.Context) (string, error) {
			table, err := admin.Table(ctx, n.Paths, path)
			if err != nil {
				return "", err
			}
			return printTable(table)
		}
	}
	parts := []part{{"nodes.txt", table("/api/v1/nodes")}, {"pods.txt", table("/api/v1/pods")}, {"events.txt", table("/api/v1/events")}}
	if _, err := os.Stat(n.Paths.Etcd()); err == nil {
		parts = append(parts, part{"etcd-members.yaml", func(ctx context.Context) (string, error) { return asYAML(admin.Members(ctx, n.Paths)) }})
	}
	return parts
}

func printTable(table *metav1.Table) (string, error) {
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprint(columns, "NAMESPACE")
	for _, column := range table.ColumnDefinitions {
		fmt.Fprint(columns, "\t", strings.ToUpper(column.Name))
	}
	for _, row := range table.Rows {
		var object metav1.PartialObjectMetadata
		if err := json.Unmarshal(row.Object.Raw, &object); err != nil {
			return "", err
		}
		fmt.Fprint(columns, "\n", cmp.Or(object.Namespace, "-"))
		for _, cell := range row.Cells {
			fmt.Fprintf(columns, "\t%v", cell)
		}
	}
	fmt.Fprintln(columns)
	err := columns.Flush()
	return text.String(), err
}
