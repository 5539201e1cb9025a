package reference

import (
	"fmt"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// CommandsPage returns the page of every visible command and flag under root.
func CommandsPage(root *cobra.Command) File {
	var page strings.Builder
	page.WriteString(generated + "# Command reference\n\nEvery command takes `--help`. " +
		"Under the name `k0sctl`, the commands of `atoll cluster` are the top ones.\n")
	writeCommand(&page, root)
	return File{"docs/reference/cli.md", page.String()}
}

func writeCommand(page *strings.Builder, cmd *cobra.Command) {
	path := cmd.CommandPath()
	fmt.Fprintf(page, "\n%s %s\n\n%s", strings.Repeat("#", max(2, len(strings.Fields(path)))), path, prose(sentence(cmd.Short)))
	if _, arguments, ok := strings.Cut(cmd.Use, " "); ok {
		fmt.Fprintf(page, " Arguments: %s.", code(arguments))
	}
	if len(cmd.Aliases) > 0 {
		fmt.Fprintf(page, " Also named %s.", code(strings.Join(cmd.Aliases, "`, `")))
	}
	page.WriteString("\n")
	if cmd.Example != "" {
		fmt.Fprintf(page, "\n```sh\n%s\n```\n", strings.ReplaceAll(strings.TrimSpace(cmd.Example), "\n  ", "\n"))
	}
	if rows := flagRows(cmd); rows != "" {
		page.WriteString("\n| Flag | Default | Meaning |\n|---|---|---|\n" + rows)
	}
	for _, child := range cmd.Commands() {
		if child.IsAvailableCommand() {
			writeCommand(page, child)
		}
	}
}

func flagRows(cmd *cobra.Command) string {
	var rows strings.Builder
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden {
			return
		}
		argument, usage := pflag.UnquoteUsage(flag)
		name := strings.TrimSpace("--" + flag.Name + " " + argument)
		if flag.Shorthand != "" {
			name = "-" + flag.Shorthand + ", " + name
		}
		if cmd.HasSubCommands() && cmd.PersistentFlags().Lookup(flag.Name) != nil {
			usage += "; also for the commands below"
		}
		writeRow(&rows, code(name), flagDefault(flag), prose(usage))
	})
	return rows.String()
}

func flagDefault(flag *pflag.Flag) string {
	switch {
	case slices.Contains([]string{"false", "0", "0s", "[]"}, flag.DefValue):
		return ""
	case flag.DefValue == "[linux/"+runtime.GOARCH+"]":
		return "Linux on this machine's architecture"
	}
	return code(strings.TrimSuffix(strings.TrimPrefix(flag.DefValue, "["), "]"))
}
