package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/grpclog"
	"k8s.io/klog/v2"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/cli/nodeflags"
	"atoll.dev/atoll/internal/cmdline"
	"atoll.dev/atoll/internal/host/datadir"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/host/service"
	"atoll.dev/atoll/internal/quiet"
	"atoll.dev/atoll/internal/status"
)

type (
	logFlags    struct{ nodeflags.Log }
	dirFlags    struct{ nodeflags.Dirs }
	configFlags struct{ nodeflags.Config }
)

// logger also takes over the logging of the Kubernetes libraries.
func (f *logFlags) logger(cmd *cobra.Command) *slog.Logger {
	level := slog.LevelWarn
	if f.Debug {
		level = slog.LevelDebug
	} else if f.Verbose {
		level = slog.LevelInfo
	}
	log := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: level}))
	klog.SetSlogLogger(slog.New(quiet.NewHandler(log.Handler())))
	// gRPC would log every attempt to reach a server that is starting. What matters comes back as an error.
	if !f.Debug {
		grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, io.Discard))
	}
	return log
}

// showLibraryLogs raises the verbosity of the upstream code inside the daemon, most of which is the tunnel.
func showLibraryLogs(cmd *cobra.Command, level string) error {
	verbosity, err := strconv.Atoi(level)
	if err != nil || verbosity == 0 {
		return err
	}
	klog.SetSlogLogger(slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: slog.Level(-verbosity)})))
	return new(klog.Level).Set(level)
}

func (f *logFlags) serveProfiles(ctx context.Context) error {
	if !f.Debug {
		return nil
	}
	listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", f.DebugListenOn)
	if err != nil {
		return fmt.Errorf("--debugListenOn: %w", err)
	}
	// Without pprof's cmdline handler: a token may stand on the command line.
	mux := http.NewServeMux()
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	go func() { _ = (&http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}).Serve(listener) }()
	return nil
}

// paths is for commands beside the daemon. What the flags leave open is taken from
// the daemon that runs or was killed, or else from the installed service.
func (f *dirFlags) paths() (layout.Paths, error) {
	paths, err := status.Paths(f.DataDir, f.KubeletRoot, f.StatusSocket)
	if _, statErr := os.Stat(paths.RuntimeConfig()); err != nil || statErr == nil {
		return paths, err
	}
	// A service that cannot be read must not keep the other commands from working.
	var args []string
	if s, err := service.Find(); err == nil {
		args, _ = s.Args()
	}
	stored := dirsIn(args)
	if f.DataDir != "" && !stored.uses(paths.Data) {
		return paths, nil
	}
	return layout.New(cmp.Or(f.DataDir, stored.DataDir), cmp.Or(f.KubeletRoot, stored.KubeletRoot), cmp.Or(f.StatusSocket, stored.StatusSocket))
}

// dirsIn picks the flags out of a service's arguments.
func dirsIn(args []string) (f dirFlags) {
	f.DataDir, _ = cmdline.Value(args, "data-dir")
	f.KubeletRoot, _ = cmdline.Value(args, "kubelet-root-dir")
	f.StatusSocket, _ = cmdline.Value(args, "status-socket")
	return f
}

func (f *dirFlags) uses(dataDir string) bool {
	return datadir.Resolve(cmp.Or(f.DataDir, layout.DefaultDataDir)) == datadir.Resolve(dataDir)
}

// load reads the config. Only the default file may be absent, and only if optional is set.
func (f *configFlags) load(cmd *cobra.Command, optional bool) (*v1beta1.ClusterConfig, []v1beta1.Finding, error) {
	gates, err := v1beta1.ParseGates(f.Gates)
	if err != nil {
		return nil, nil, err
	}
	name, source := "standard input", cmd.InOrStdin()
	if f.Path != "-" {
		file, err := os.Open(f.Path)
		if errors.Is(err, fs.ErrNotExist) && f.Path == layout.DefaultConfigFile && optional {
			config := v1beta1.Default()
			config.NoFile = true
			return config, nil, nil
		} else if err != nil {
			return nil, nil, fmt.Errorf("cannot read the config; check the path given with -c, or write one with `atoll config create`: %w", err)
		}
		defer file.Close()
		name, source = f.Path, file
	}
	// One byte more than is allowed, so that Parse can refuse it.
	data, err := io.ReadAll(io.LimitReader(source, v1beta1.MaxSize+1))
	if err != nil {
		return nil, nil, fmt.Errorf("cannot read the config: %w", err)
	}
	config, findings, err := v1beta1.Parse(name, data, gates...)
	if config != nil {
		// A power cut or a failed redirection leaves an empty file.
		config.NoFile = strings.TrimSpace(string(data)) == ""
	}
	return config, findings, err
}
