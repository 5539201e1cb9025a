// Package nodeflags defines and checks the flags of a node's daemon. It does no I/O, so it also serves on the operator's machine.
package nodeflags

import (
	"github.com/spf13/pflag"

	"atoll.dev/atoll/internal/host/layout"
)

// Log holds those of every command.
type Log struct {
	Debug, Verbose bool
	DebugListenOn  string
}

// Register adds them to a command.
func (f *Log) Register(flags *pflag.FlagSet) {
	flags.BoolVarP(&f.Debug, "debug", "d", false, "log in detail, and let a daemon serve Go profiles")
	flags.BoolVarP(&f.Verbose, "verbose", "v", true, "log progress as well as warnings")
	flags.StringVar(&f.DebugListenOn, "debugListenOn", "127.0.0.1:6060", "where a daemon serves Go profiles under --debug")
}

// Dirs say where a node's state is.
type Dirs struct{ DataDir, StatusSocket, KubeletRoot string }

// Register adds them to a command.
func (f *Dirs) Register(flags *pflag.FlagSet) {
	flags.StringVar(&f.DataDir, "data-dir", "", "directory of the node's state (default "+layout.DefaultDataDir+")")
	flags.StringVar(&f.StatusSocket, "status-socket", "", "socket of the daemon (default <run dir>/status.sock)")
}

// RegisterKubeletRoot adds one that only some commands take.
func (f *Dirs) RegisterKubeletRoot(flags *pflag.FlagSet) {
	flags.StringVar(&f.KubeletRoot, "kubelet-root-dir", "", "directory of the kubelet's state (default <data dir>/kubelet)")
}

// Config names the ClusterConfig.
type Config struct{ Path, Gates string }

// Register adds them to a command.
func (f *Config) Register(flags *pflag.FlagSet) {
	flags.StringVarP(&f.Path, "config", "c", layout.DefaultConfigFile, "ClusterConfig file, or - for standard input")
}

// RegisterGates adds one that only some commands take.
func (f *Config) RegisterGates(flags *pflag.FlagSet) {
	flags.StringVar(&f.Gates, "feature-gates", "", "k0s's own feature gates, as Name=true,...")
}
