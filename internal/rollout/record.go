package rollout

import (
	"context"
	"encoding/json"
	"fmt"
	"path"

	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/internal/remote"
	"atoll.dev/atoll/internal/rollout/kube"
)

const (
	// RecordPath lies outside the data directory, so that it outlasts a removal that is cut off.
	RecordPath   = "/var/lib/atoll/host.json"
	recordFormat = 1
)

// Record is the engine's note on a host. It is written before each change, so that the next run can finish one that was cut off.
type Record struct {
	Format int `json:"format"`
	// Cluster is the file's metadata.name.
	Cluster   string `json:"cluster"`
	ClusterID string `json:"clusterID,omitempty"`
	// Restored identifies the backup that this controller was made from.
	Restored string `json:"restored,omitempty"`
	// Pending is set while the daemon may be running with other files than those on disk.
	Pending *Pending `json:"pending,omitempty"`
	// ConfigUnsent is set while the API lacks a dynamic config that this controller's file has been given.
	ConfigUnsent bool `json:"configUnsent,omitempty"`
	// Removing is set once the host has been drained for good.
	Removing bool `json:"removing,omitempty"`
}

// Pending is what must be remembered until a change is complete.
type Pending struct {
	// Marks are those that were declared before.
	Marks kube.Marks `json:"marks,omitzero"`
	// Version is the one that the host ran before, and may go back to.
	Version string `json:"version,omitempty"`
	// Hooks names the actions whose after hooks are still to run.
	Hooks []v1beta1.Action `json:"hooks,omitempty"`
	// Joining is set once the cluster has forgotten the host's predecessor, so that what it has under that name is this host's.
	Joining bool `json:"joining,omitempty"`
	// Drained is set if the change has cordoned the node, and WasCordoned if somebody had done so before.
	Drained     bool `json:"drained,omitempty"`
	WasCordoned bool `json:"wasCordoned,omitempty"`
}

func readRecord(ctx context.Context, h *remote.Host) (Record, error) {
	var r Record
	data, err := h.Output(ctx, remote.Script(`[ ! -e "$1" ] || cat "$1"`, RecordPath).AsRoot())
	if err != nil || len(data) == 0 {
		return r, err
	}
	if err := json.Unmarshal(data, &r); err != nil {
		return r, fmt.Errorf("%s is damaged (%w); delete it, and the next apply writes it again", RecordPath, err)
	}
	if r.Format > recordFormat {
		return r, fmt.Errorf("%s has format %d, and this atoll knows formats up to %d; use the newer atoll that wrote it", RecordPath, r.Format, recordFormat)
	}
	return r, nil
}

func writeRecord(ctx context.Context, h *remote.Host, r Record) error {
	r.Format = recordFormat
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	_, err = h.Put(ctx, remote.File{Path: RecordPath, Content: remote.Bytes(append(data, '\n')), Mode: 0o644, DirMode: 0o755}, nil)
	return err
}

// removeTraces ends a removal. The record goes last.
func removeTraces(ctx context.Context, h *remote.Host, files ...string) error {
	const script = `cache=$1 dir=$2; shift 2; rm -rf "$cache" && rm -f "$@" && { rmdir "$dir" 2>/dev/null; sync; }`
	args := append([]string{remote.CacheDir, path.Dir(RecordPath)}, append(files, RecordPath)...)
	return h.Run(ctx, remote.Script(script, args...).AsRoot())
}
