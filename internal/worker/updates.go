package worker

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"atoll.dev/atoll/internal/worker/images"
)

// Clients have the node's identity. The first fails at once while no controller answers, and the second waits for one.
func (w *Worker) Clients() (client, watcher kubernetes.Interface) { return w.client, w.watcher }

// Annotate sets one annotation of the node's own Node.
func (w *Worker) Annotate(ctx context.Context, key, value string) error {
	pair, err := json.Marshal(map[string]string{key: value})
	if err == nil {
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":%s}}`, pair)
		_, err = w.client.CoreV1().Nodes().Patch(ctx, w.Identity.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	return err
}

func (w *Worker) ledgerFile() string {
	return filepath.Join(w.Paths.ContainerdRoot(), "atoll-archives.json")
}

// Imported reports whether the runtime has been given the images of an archive, as that is now.
func (w *Worker) Imported(archive string) bool { return images.Imported(w.ledgerFile(), archive) }
