package cli

import "github.com/spf13/cobra"

func backupCommands(Tools, *logFlags) []*cobra.Command { return nil }
