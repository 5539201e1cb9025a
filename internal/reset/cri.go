package reset

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// criTimeout is the kubelet's own limit for one request.
const criTimeout = 2 * time.Minute

// criSocketPath takes the forms of --cri-socket, and returns "" for none.
func criSocketPath(flag string) (string, error) {
	path := flag
	for _, prefix := range []string{"remote:", "docker:", "unix://"} {
		path = strings.TrimPrefix(path, prefix)
	}
	if flag != "" && !filepath.IsAbs(path) {
		return "", fmt.Errorf("--cri-socket %q names no socket; write it like remote:unix:///run/containerd/containerd.sock", flag)
	}
	return path, nil
}

// removeSandboxes has another runtime remove the pods that our kubelet gave it.
func (n *node) removeSandboxes(ctx context.Context, socket string) error {
	conn, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	runtime := cri.NewRuntimeServiceClient(conn)

	listCtx, cancel := context.WithTimeout(ctx, criTimeout)
	defer cancel()
	listed, err := runtime.ListPodSandbox(listCtx, &cri.ListPodSandboxRequest{})
	if err != nil {
		return fmt.Errorf("the runtime at %s does not list its pods; start it, or leave out --cri-socket if it is gone: %w", socket, err)
	}
	// Pods on the host's network go last, since a network plugin's agent among them must see the others off.
	var first, last []string
	for _, sandbox := range listed.GetItems() {
		pod := sandbox.GetMetadata()
		switch {
		case !n.podUIDs[pod.GetUid()]:
			n.Log.Warn("Leaving a pod that this node's kubelet does not know", "namespace", pod.GetNamespace(), "name", pod.GetName())
		case onHostNetwork(listCtx, runtime, sandbox.GetId()):
			last = append(last, sandbox.GetId())
		default:
			first = append(first, sandbox.GetId())
		}
	}
	var errs []error
	for _, id := range slices.Concat(first, last) {
		if err := removeSandbox(ctx, runtime, id); err != nil {
			errs = append(errs, fmt.Errorf("sandbox %s: %w", id, err))
		}
	}
	return errors.Join(errs...)
}

func onHostNetwork(ctx context.Context, runtime cri.RuntimeServiceClient, id string) bool {
	reply, err := runtime.PodSandboxStatus(ctx, &cri.PodSandboxStatusRequest{PodSandboxId: id})
	return err == nil && reply.GetStatus().GetLinux().GetNamespaces().GetOptions().GetNetwork() == cri.NamespaceMode_NODE
}

func removeSandbox(ctx context.Context, runtime cri.RuntimeServiceClient, id string) error {
	ctx, cancel := context.WithTimeout(ctx, criTimeout)
	defer cancel()
	if _, err := runtime.StopPodSandbox(ctx, &cri.StopPodSandboxRequest{PodSandboxId: id}); err != nil {
		return err
	}
	_, err := runtime.RemovePodSandbox(ctx, &cri.RemovePodSandboxRequest{PodSandboxId: id})
	return err
}
