package worker

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	containerd "github.com/containerd/containerd/v2/client"

	"atoll.dev/atoll/internal/cmdline"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/supervise"
	"atoll.dev/atoll/internal/worker/dropins"
	"atoll.dev/atoll/internal/worker/images"
)

// The directories of drop-ins and of hosts.toml files are small, and need not exist, so they are polled.
const pollUsersFiles = 5 * time.Second

// containerdRunner keeps the managed containerd running. Its restarts leave pods alone, which belong to the shims.
type containerdRunner struct {
	*Worker
	group  *supervise.Group
	client *containerd.Client
	config containerdConfig
	keeper dropins.Keeper

	// ready waits until containerd first runs with the settings that it is to keep.
	ready    func(context.Context) error
	settings atomic.Pointer[dropins.Settings]
}

func (w *Worker) runContainerd(g *supervise.Group, client *containerd.Client, config containerdConfig) (*containerdRunner, error) {
	managed, err := writeContainerdConfig(config)
	if err != nil {
		return nil, err
	}
	r := &containerdRunner{Worker: w, group: g.Sub(), client: client, config: config}
	g.OnStop(r.group.Stop)
	if !managed {
		// containerd itself reports a file that does not parse.
		files, _ := dropins.Read(layout.ContainerdDropIns)
		r.settings.Store(new(dropins.Merged(append([]dropins.File{dropins.ReadFile(layout.ContainerdConfig)}, files...))))
		r.ready = r.start(layout.ContainerdConfig, func(string) {}).Ready
		return r, os.RemoveAll(w.composedDir())
	}
	r.keeper = dropins.Keeper{Dir: layout.ContainerdDropIns, WorkingDir: filepath.Join(w.Paths.ContainerdRoot(), "atoll-drop-ins"), Run: r.restart}
	works := make(chan struct{})
	markWorks := sync.OnceFunc(func() { close(works) })
	r.ready = untilClosed(works)
	g.Loop(supervise.Loop{Name: "containerd-drop-ins", Needs: []string{component.Containerd}, Every: pollUsersFiles, Run: func(ctx context.Context) error {
		err := r.keeper.Sync(ctx)
		if r.keeper.Works() {
			markWorks()
		}
		return err
	}})
	return r, nil
}

func (r *containerdRunner) restart(ctx context.Context, files []dropins.File) ([]string, error) {
	// Before the stop, so that a full disk does not end what works.
	if err := r.compose(r.config, files); err != nil {
		return nil, err
	}
	r.group.Stop()
	r.settings.Store(new(dropins.Merged(files)))
	var mu sync.Mutex
	var complaints []string
	process := r.start(r.composedConfig(), func(line string) {
		if strings.Contains(line, "Ignoring unknown key in TOML") {
			mu.Lock()
			defer mu.Unlock()
			complaints = append(complaints, line)
		}
	})
	// A start may take long on a slow disk, so only new drop-ins end the wait.
	for {
		slice, cancel := context.WithTimeout(ctx, pollUsersFiles)
		err := process.Trial(slice)
		if cancel(); !errors.Is(err, context.DeadlineExceeded) || r.keeper.Changed() {
			mu.Lock()
			defer mu.Unlock()
			return slices.Clone(complaints), err
		}
	}
}

func (r *containerdRunner) start(config string, see func(line string)) *supervise.Process {
	watched := make(chan struct{})
	defer close(watched)
	process := r.group.Start(supervise.Program{
		Name: component.Containerd,
		Args: cmdline.Flags{
			"config": config, "root": r.Paths.ContainerdRoot(), "state": r.Paths.ContainerdState(),
			"address": r.Paths.ContainerdSocket(), "log-level": r.LogLevels.For(component.Containerd),
		}.Args(nil),
		Env:   []string{"PATH=" + r.searchPath},
		Needs: []string{storeComponent},
		Before: func(ctx context.Context) {
			<-watched
			// It ends only with the store in order, or with the daemon.
			_ = r.group.Until(ctx, storeComponent, func(ctx context.Context) error {
				return images.RepairStore(ctx, r.group.Log, r.Paths.ContainerdRoot(), r.Paths.ContainerdState())
			})
		},
		Probe: func(ctx context.Context) error {
			_, err := r.client.Version(ctx)
			return err
		},
	})
	process.Watch(see)
	return process
}
