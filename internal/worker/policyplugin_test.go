package worker

import (
	"context"
	"net"
	"testing"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"atoll.dev/atoll/internal/host/hosttest"
)

type tellingRuntime struct {
	cri.UnimplementedRuntimeServiceServer
	info map[string]string
}

func (r tellingRuntime) Status(_ context.Context, request *cri.StatusRequest) (*cri.StatusResponse, error) {
	if !request.GetVerbose() {
		return &cri.StatusResponse{}, nil
	}
	return &cri.StatusResponse{Info: r.info}, nil
}

func TestRuntimeWithoutThePolicyPlugin(t *testing.T) {
	hosttest.Isolated(t, func() {
		hosttest.Must(t, unix.Mount("tmpfs", "/opt", "tmpfs", 0, ""))
		ctx, w := t.Context(), Worker{programs: "/run/payload"}
		if w.lacksPolicyPlugin(ctx, true) || w.advisePolicyPlugin(ctx) != nil {
			t.Error("our own runtime lacks the plugin")
		}
		w.CRISocket = "/run/other.sock"
		if w.lacksPolicyPlugin(ctx, false) || !w.lacksPolicyPlugin(ctx, true) {
			t.Error("a runtime that is away has changed the network")
		}
		// The second runtime does not look where the first one's plugin stays.
		for _, runtime := range []struct{ dir, config string }{{"/opt/cni/bin", ""}, {"/opt/other", `{"PluginDirs":["/opt/empty","/opt/other"]}`}} {
			listener, err := new(net.ListenConfig).Listen(ctx, "unix", w.CRISocket)
			hosttest.Must(t, err)
			server := grpc.NewServer()
			cri.RegisterRuntimeServiceServer(server, tellingRuntime{info: map[string]string{"cniconfig": runtime.config}})
			go func() { _ = server.Serve(listener) }()

			if !w.lacksPolicyPlugin(ctx, false) {
				t.Errorf("the plugin is taken to be in %s", runtime.dir)
			}
			hosttest.WantError(t, w.advisePolicyPlugin(ctx), "copy /run/payload/cni/atoll-policy", runtime.dir)
			hosttest.Shell(t, "mkdir -p "+runtime.dir+"; install /dev/null "+runtime.dir+"/atoll-policy")
			if w.lacksPolicyPlugin(ctx, true) || w.advisePolicyPlugin(ctx) != nil {
				t.Errorf("the plugin in %s is not found", runtime.dir)
			}
			server.Stop()
		}
	})
}
