package worker

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/netpolicy/attach"
)

const runtimeStatusLimit = 5 * time.Second

// lacksPolicyPlugin reports whether the runtime would fail every pod of a network that names
// our plugin. While the runtime does not answer, it returns what was thought before.
func (w *Worker) lacksPolicyPlugin(ctx context.Context, before bool) bool {
	if w.CRISocket == "" {
		return false
	}
	dirs, err := w.runtimePluginDirs(ctx)
	if err != nil {
		return before
	}
	return !holdPolicyPlugin(dirs)
}

// advisePolicyPlugin leaves it to the kubelet to report a runtime that does not answer.
func (w *Worker) advisePolicyPlugin(ctx context.Context) error {
	if w.CRISocket == "" {
		return nil
	}
	if dirs, err := w.runtimePluginDirs(ctx); err == nil && !holdPolicyPlugin(dirs) {
		return fmt.Errorf("new pods do not wait for their network policies; copy %s to %s, where the runtime behind --cri-socket must look for CNI plugins",
			filepath.Join(w.programs.CNIPlugins(), attach.Plugin), strings.Join(dirs, " or "))
	}
	return nil
}

func holdPolicyPlugin(dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return lookPath(dir, attach.Plugin) != "" })
}

// runtimePluginDirs returns the usual directory for a runtime that, unlike containerd, does not tell.
func (w *Worker) runtimePluginDirs(ctx context.Context) ([]string, error) {
	conn, err := grpc.NewClient("unix://"+w.CRISocket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	ctx, cancel := context.WithTimeout(ctx, runtimeStatusLimit)
	defer cancel()
	status, err := cri.NewRuntimeServiceClient(conn).Status(ctx, &cri.StatusRequest{Verbose: true})
	if err != nil {
		return nil, err
	}
	var config struct{ PluginDirs []string }
	if json.Unmarshal([]byte(status.GetInfo()["cniconfig"]), &config) == nil && len(config.PluginDirs) > 0 {
		return config.PluginDirs, nil
	}
	return []string{layout.CNIPluginDir}, nil
}
