package worker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"atoll.dev/atoll/internal/worker/podnet"
)

// stopStranded has the kubelet start anew the pods that nothing can reach, as a Node that was deleted returns with another range.
func (w *Worker) stopStranded(ctx context.Context, log *slog.Logger, cni podnet.CNI) error {
	sandboxes, err := cni.Stranded()
	if len(sandboxes) == 0 {
		return err
	}
	conn, err := grpc.NewClient("unix://"+w.criSocket(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	runtime := cri.NewRuntimeServiceClient(conn)
	var problems []error
	for _, id := range sandboxes {
		found, err := runtime.PodSandboxStatus(ctx, &cri.PodSandboxStatusRequest{PodSandboxId: id})
		if sandbox := found.GetStatus(); err == nil && sandbox.GetState() == cri.PodSandboxState_SANDBOX_READY {
			log.Warn("restarting a pod whose address is not in this node's range", "component", networkComponent,
				"pod", sandbox.GetMetadata().GetNamespace()+"/"+sandbox.GetMetadata().GetName(), "range", cni.Pods)
			_, err = runtime.StopPodSandbox(ctx, &cri.StopPodSandboxRequest{PodSandboxId: id})
		}
		if err != nil && status.Code(err) != codes.NotFound {
			problems = append(problems, fmt.Errorf("restart the sandbox %s, whose address is not in %s: %w", id, cni.Pods, err))
		}
	}
	return errors.Join(problems...)
}
