package rollout

import (
	"context"
	"fmt"
	"path"

	"atoll.dev/atoll/internal/remote"
)

// uploadExecutable leaves the file beside its place, where nothing starts it.
func (r *run) uploadExecutable(ctx context.Context, h *HostPlan) error {
	return r.put(ctx, h, "the executable", remote.File{Path: h.stagingPath(), Content: h.Executable.Content, Mode: 0o755, DirMode: 0o755})
}

func (r *run) uploadFiles(ctx context.Context, h *HostPlan) error {
	// Once the files are there, only the record shows that the daemon has not read them.
	if h.Action != Keep {
		if err := r.begin(ctx, h); err != nil {
			return err
		}
	}
	for _, file := range h.Send {
		if err := r.put(ctx, h, path.Base(file.Path), file.File); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) put(ctx context.Context, h *HostPlan, name string, file remote.File) error {
	r.Report.Doing(h.Label(), fmt.Sprintf("uploading %s (%s)", name, Size(file.Content.Size())))
	_, err := r.link(h.HostFacts).conn.Put(ctx, file, func(sent, total int64) { r.Report.Sent(h.Label(), sent, total) })
	if err != nil {
		return fmt.Errorf("cannot upload %s: %w", file.Path, err)
	}
	return nil
}

// swap puts the executable in its place without a trial. A running daemon goes on with the old one.
func (r *run) swap(ctx context.Context, h *HostPlan) error {
	if !h.Upload {
		return nil
	}
	l := r.link(h.HostFacts)
	if err := l.conn.Rename(ctx, h.stagingPath(), h.K0sInstallPath); err != nil {
		return err
	}
	l.Use(h.K0sInstallPath)
	return nil
}
