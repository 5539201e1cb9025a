package cli

import "github.com/spf13/cobra"

func serviceCommands(*logFlags) []*cobra.Command { return nil }
