package worker

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/profile"
	"atoll.dev/atoll/internal/supervise"
	"atoll.dev/atoll/internal/worker/nodecert"
)

// APIInReach reports whether a controller is ready for the worker with those paths. It needs no daemon.
func APIInReach(ctx context.Context, paths layout.Paths) bool {
	files := nodecert.FilesIn(paths.PKI())
	roots, err := pki.ReadPool(files.CA)
	if err != nil {
		return false
	}
	config := files.Client.ClientTLS(roots)
	config.ServerName = apiServiceName
	client := &http.Client{Timeout: 3 * time.Second, Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
	data, _ := os.ReadFile(paths.WorkerProfile())
	cached, _ := profile.Decode(data)
	return slices.ContainsFunc(cached.APIServers, func(server string) bool {
		return supervise.ClientProbe(client, "https://"+server+"/readyz")(ctx) == nil
	})
}

// CheckReported fails unless the kubelet has reported a Ready Node since then.
func (w *Worker) CheckReported(ctx context.Context, since time.Time) error {
	node, err := w.ownNode(ctx)
	if err != nil {
		return err
	}
	for _, c := range node.Status.Conditions {
		if c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue {
			return fmt.Errorf("the Node is not Ready: %s", c.Message)
		} else if c.Type == corev1.NodeReady && !c.LastHeartbeatTime.Time.Before(since.Truncate(time.Second)) {
			return nil
		}
	}
	return errors.New("the kubelet has not reported to the API")
}
