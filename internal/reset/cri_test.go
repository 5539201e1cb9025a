package reset

import (
	"context"
	"net"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"atoll.dev/atoll/internal/host/hosttest"
)

// otherRuntime has a pod of ours on the host's network, one on the pod network, and a stranger's.
type otherRuntime struct {
	cri.UnimplementedRuntimeServiceServer
	pod   processID
	calls []string
}

func (*otherRuntime) ListPodSandbox(context.Context, *cri.ListPodSandboxRequest) (*cri.ListPodSandboxResponse, error) {
	return &cri.ListPodSandboxResponse{Items: []*cri.PodSandbox{
		{Id: "agent", Metadata: &cri.PodSandboxMetadata{Uid: "uid-2"}},
		{Id: "web", Metadata: &cri.PodSandboxMetadata{Uid: "uid-1"}},
		{Id: "stranger", Metadata: &cri.PodSandboxMetadata{Uid: "uid-9"}},
	}}, nil
}

func (*otherRuntime) PodSandboxStatus(_ context.Context, r *cri.PodSandboxStatusRequest) (*cri.PodSandboxStatusResponse, error) {
	options := new(cri.NamespaceOption)
	if r.GetPodSandboxId() == "agent" {
		options.Network = cri.NamespaceMode_NODE
	}
	return &cri.PodSandboxStatusResponse{Status: &cri.PodSandboxStatus{Linux: &cri.LinuxPodSandboxStatus{Namespaces: &cri.Namespace{Options: options}}}}, nil
}

func (o *otherRuntime) StopPodSandbox(ctx context.Context, r *cri.StopPodSandboxRequest) (*cri.StopPodSandboxResponse, error) {
	o.calls = append(o.calls, "stop "+r.GetPodSandboxId())
	return new(cri.StopPodSandboxResponse), killAll(ctx, func() ([]target, error) {
		return slices.DeleteFunc([]target{{o.pod.pid, o.pod.running}}, func(t target) bool { return !t.ours() }), nil
	})
}

func (o *otherRuntime) RemovePodSandbox(_ context.Context, r *cri.RemovePodSandboxRequest) (*cri.RemovePodSandboxResponse, error) {
	o.calls = append(o.calls, "remove "+r.GetPodSandboxId())
	return new(cri.RemovePodSandboxResponse), nil
}

func TestAnotherRuntimeRemovesOurPods(t *testing.T) {
	onHost(t, func(f *fixture) {
		f.installWorker()
		f.sh("mkdir $K/pods/uid-2")
		runtime := &otherRuntime{pod: f.start("kubepods.slice/kubepods-poduid_1.slice/crio-web.scope", "cat")}

		hosttest.WantError(t, f.reset(), "--cri-socket", "no data was deleted")
		f.CRISocket = "remote:unix:///run/other.sock"
		hosttest.WantError(t, f.reset(), "/run/other.sock", "start it")
		f.wantRunning(true, runtime.pod)
		f.wantKept(f.Paths.PKI())

		listener, err := net.Listen("unix", "/run/other.sock")
		hosttest.Must(t, err)
		server := grpc.NewServer()
		cri.RegisterRuntimeServiceServer(server, runtime)
		go func() { _ = server.Serve(listener) }()
		f.mustReset()
		server.GracefulStop()

		if got := strings.Join(runtime.calls, ", "); got != "stop web, remove web, stop agent, remove agent" {
			t.Errorf("calls: %s", got)
		}
		f.wantGone(f.Paths.Data, cgroupRoot+"/unified/kubepods.slice")
	})
}
