package cli

import "github.com/spf13/cobra"

func etcdCommands() []*cobra.Command { return nil }
