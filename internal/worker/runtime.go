package worker

import (
	"context"
	"fmt"
	"os"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/pkg/dialer"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"

	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/supervise"
	"atoll.dev/atoll/internal/worker/images"
)

const (
	imagesComponent = "images"
	storeComponent  = "image-store"
)

func (w *Worker) criSocket() string {
	if w.CRISocket != "" {
		return w.CRISocket
	}
	return w.Paths.ContainerdSocket()
}

func (w *Worker) startRuntime(g *supervise.Group) error {
	if err := os.MkdirAll(w.Paths.Images(), 0o755); err != nil {
		return err
	}
	if w.CRISocket != "" {
		w.runtimeReady = func(context.Context) error { return nil }
		g.Loop(supervise.Loop{Name: imagesComponent, Every: time.Minute, Run: w.checkNoArchives})
		return nil
	}
	pause, err := images.NewPause(w.programs.Pause())
	if err != nil {
		return err
	}
	if err := durable.MkdirAll(w.Paths.ContainerdRoot(), 0o711); err != nil {
		return err
	}
	client, err := w.connectContainerd()
	if err != nil {
		return err
	}
	g.OnStop(func() { _ = client.Close() })
	runner, err := w.runContainerd(g, client, w.ownContainerdConfig(pause.Name))
	if err != nil {
		return err
	}
	importer := images.NewImporter(client, g.Log.With("component", imagesComponent), pause, w.Paths.Images(), w.ledgerFile())
	importer.Snapshotter = func() string { return runner.settings.Load().Snapshotter }
	importing, ready := g.Sub(), make(chan struct{})
	g.OnStop(importing.Stop)
	g.Go(func(ctx context.Context) {
		// Only the pause image holds the kubelet up: an archive may take minutes.
		if runner.ready(ctx) == nil && g.Until(ctx, "pause-image", importer.EnsurePause) == nil {
			w.importArchives(importing, importer)
			close(ready)
		}
	})
	w.runtimeReady = untilClosed(ready)
	return nil
}

func untilClosed(done <-chan struct{}) func(context.Context) error {
	return func(ctx context.Context) error {
		select {
		case <-done:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (w *Worker) connectContainerd() (*containerd.Client, error) {
	// containerd's own dialling waits up to ten seconds between attempts, and for a socket that is not there yet.
	conn, err := grpc.NewClient(dialer.DialAddress(w.Paths.ContainerdSocket()),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 25 * time.Millisecond, Multiplier: 1.2, MaxDelay: time.Second},
			MinConnectTimeout: 10 * time.Second,
		}))
	if err != nil {
		return nil, err
	}
	return containerd.NewWithConn(conn)
}

func (w *Worker) importArchives(g *supervise.Group, importer *images.Importer) {
	changed := supervise.NewTrigger()
	g.Go(func(ctx context.Context) {
		if err := images.Watch(ctx, w.Paths.Images(), changed.Pull); err != nil {
			g.Log.Warn("new image archives will be noticed a little later", "error", err)
		}
	})
	g.Loop(supervise.Loop{Name: imagesComponent, Needs: []string{component.Containerd}, Every: 20 * time.Second, Trigger: changed, Run: importer.Sync})
}

func (w *Worker) checkNoArchives(context.Context) error {
	archives, err := images.Archives(w.Paths.Images())
	if len(archives) > 0 {
		return fmt.Errorf("the archives in %s are not imported into a runtime given by --cri-socket; import them with that runtime's tool, and remove them", w.Paths.Images())
	}
	return err
}
