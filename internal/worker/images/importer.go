package images

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/errdefs"
	"k8s.io/apimachinery/pkg/util/sets"

	"atoll.dev/atoll/internal/host/bounded"
	"atoll.dev/atoll/internal/host/durable"
)

// An archive that failed is read again after this long even if it has not changed: the disk may have been full.
const retryFailedAfter = 5 * time.Minute

// Importer keeps containerd's images in step with a directory of archives. It is for one goroutine.
type Importer struct {
	// Snapshotter tells where the runtime keeps layers now. Empty means containerd's default.
	Snapshotter func() string

	client *containerd.Client
	log    *slog.Logger
	pause  Pause
	dir    string

	// ledgerFile remembers what each archive held, so that a restart reads none of them.
	ledgerFile string
	ledger     map[string]imported
	failed     map[string]failure
}

// stamp tells one version of a file from the next.
type stamp struct {
	Size     int64 `json:"size"`
	Modified int64 `json:"modified"`
}

type imported struct {
	stamp
	Images []string `json:"images"`
}

type failure struct {
	stamp
	at  time.Time
	err error
}

// NewImporter returns an importer for the archives in dir.
func NewImporter(client *containerd.Client, log *slog.Logger, pause Pause, dir, ledgerFile string) *Importer {
	return &Importer{client: client, log: log, pause: pause, dir: dir, ledgerFile: ledgerFile, ledger: readLedger(ledgerFile), failed: map[string]failure{}}
}

// The ledger is derived: without it, every archive is imported again.
func readLedger(file string) (ledger map[string]imported) {
	if data, err := os.ReadFile(file); err != nil || json.Unmarshal(data, &ledger) != nil || ledger == nil {
		return map[string]imported{}
	}
	return ledger
}

// Imported reports whether the ledger has an archive as it is now.
func Imported(ledgerFile, archive string) bool {
	info, err := os.Stat(archive)
	return err == nil && readLedger(ledgerFile)[filepath.Base(archive)].stamp == stamp{info.Size(), info.ModTime().UnixNano()}
}

// EnsurePause imports the pause image if it is missing.
func (im *Importer) EnsurePause(ctx context.Context) error {
	return im.pause.ensure(namespaces.WithNamespace(ctx, Namespace), im.client, im.Snapshotter())
}

// Sync imports each archive that is new, has changed, or has lost an image, and
// unpins the images of archives that are gone. It names each archive that failed.
func (im *Importer) Sync(ctx context.Context) error {
	if err := im.EnsurePause(ctx); err != nil {
		return fmt.Errorf("import the pause image: %w", err)
	}
	ctx = namespaces.WithNamespace(ctx, Namespace)
	archives, err := Archives(im.dir)
	if err != nil {
		return err
	}
	list, err := im.client.ImageService().List(ctx)
	if err != nil {
		return err
	}
	present := sets.New[string]()
	for _, image := range list {
		present.Insert(image.Name)
	}
	var problems []error
	for _, name := range archives {
		problems = append(problems, im.syncArchive(ctx, name, present))
	}
	return errors.Join(append(problems, im.forget(ctx, archives))...)
}

// forget lets go of the archives that are gone. They stay in the ledger until their images are unpinned.
func (im *Importer) forget(ctx context.Context, archives []string) error {
	gone, kept := sets.New[string](), map[string]imported{}
	for name, archive := range im.ledger {
		if slices.Contains(archives, name) {
			kept[name] = archive
		} else {
			gone.Insert(archive.Images...)
		}
	}
	for name, archive := range kept {
		// A tag that two archives had may stand for the image of the one that is gone.
		if gone.HasAny(archive.Images...) {
			kept[name] = imported{Images: archive.Images}
		}
	}
	if err := im.unpin(ctx, gone.Difference(bundled(kept))); err != nil {
		return err
	}
	im.ledger = kept
	return im.saveLedger()
}

// Archives lists the files in dir. Hidden ones are copies in progress.
func Archives(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	var names []string
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), ".") && entry.Name() != "lost+found" {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

func (im *Importer) syncArchive(ctx context.Context, name string, present sets.Set[string]) error {
	path := filepath.Join(im.dir, name)
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return fmt.Errorf("%s is no file, so it is not imported; put archives directly in %s", path, im.dir)
	}
	now := stamp{info.Size(), info.ModTime().UnixNano()}
	if done := im.ledger[name]; done.stamp == now && present.HasAll(done.Images...) {
		return nil
	}
	if f := im.failed[name]; f.stamp == now && time.Since(f.at) < retryFailedAfter {
		return f.err
	}
	im.log.Info("importing an image archive", "file", path, "bytes", now.Size)
	names, err := im.loadFile(ctx, path)
	if err != nil {
		err = describe(path, err)
		if _, down := im.client.Version(ctx); down == nil && !errdefs.IsUnavailable(err) {
			im.failed[name] = failure{now, time.Now(), err}
		}
		return err
	}
	im.log.Info("imported an image archive", "file", path, "images", names)
	delete(im.failed, name)
	next := maps.Clone(im.ledger)
	next[name] = imported{now, names}
	if err := im.unpin(ctx, bundled(im.ledger).Difference(bundled(next))); err != nil {
		return err
	}
	im.ledger = next
	return im.saveLedger()
}

func (im *Importer) loadFile(ctx context.Context, path string) ([]string, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	return load(ctx, im.client, im.Snapshotter(), bounded.Until(ctx, f))
}

func describe(path string, err error) error {
	switch text := err.Error(); {
	case errors.Is(err, errUnnamed), errors.Is(err, errOtherPlatform):
		return fmt.Errorf("%s was not imported: %w", path, err)
	case errors.Is(err, io.ErrUnexpectedEOF), strings.Contains(text, "unexpected EOF"), strings.Contains(text, "missing index.json"):
		return fmt.Errorf("%s is truncated, so none of its images were imported; copy it again (%w)", path, err)
	}
	return fmt.Errorf("%s was not imported (%w); it must be a whole OCI or `docker save` archive, plain, gzip or zstd, and the disk must have room", path, err)
}

func bundled(ledger map[string]imported) sets.Set[string] {
	names := sets.New[string]()
	for _, archive := range ledger {
		names.Insert(archive.Images...)
	}
	return names
}

// unpin leaves images to the kubelet, which removes them once they are unused and space is short.
func (im *Importer) unpin(ctx context.Context, names sets.Set[string]) error {
	for name := range names {
		if _, err := im.client.ImageService().Update(ctx, images.Image{Name: name}, "labels."+pinnedLabel); err != nil && !errdefs.IsNotFound(err) {
			return fmt.Errorf("unpin %s: %w", name, err)
		}
	}
	return nil
}

func (im *Importer) saveLedger() error {
	data, err := json.Marshal(im.ledger)
	if err != nil {
		return err
	}
	return durable.WriteFile(im.ledgerFile, data, 0o600)
}
