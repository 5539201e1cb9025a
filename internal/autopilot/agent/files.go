package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"atoll.dev/atoll/internal/airgap/bundle"
	"atoll.dev/atoll/internal/autopilot/order"
	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/swap"
)

// stagingPrefix begins the path of each file that waits for its task. Each lies hidden on the file system where it will be used.
func (a *Agent) stagingPrefix(executable bool) string {
	if executable {
		return a.Executable.Beside("plan.")
	}
	return filepath.Join(a.Paths.Images(), ".atoll-plan.")
}

// stagedPath exists only once the file has been verified.
func (a *Agent) stagedPath(o order.Order, t order.Task) string {
	return a.stagingPrefix(t.Version != "") + url.PathEscape(o.ID(t))
}

// placedPath exists once an archive has begun to take its place.
func (a *Agent) placedPath(o order.Order, t order.Task) string { return a.stagedPath(o, t) + ".placed" }

// clearAway deletes what was staged for tasks that the order lacks.
func (a *Agent) clearAway(o order.Order) error {
	var wanted []string
	for _, t := range o.Tasks {
		wanted = append(wanted, a.stagedPath(o, t), a.stagedPath(o, t)+partial, a.placedPath(o, t))
	}
	if a.download != nil && !slices.Contains(wanted, a.download.path) {
		a.stopDownload()
	}
	if len(o.Tasks) == 0 {
		a.hold.end()
	}
	var problems []error
	for _, prefix := range []string{a.stagingPrefix(true), a.stagingPrefix(false)} {
		entries, _ := os.ReadDir(filepath.Dir(prefix))
		for _, entry := range entries {
			if file := filepath.Join(filepath.Dir(prefix), entry.Name()); filepath.IsAbs(file) && strings.HasPrefix(file, prefix) && !slices.Contains(wanted, file) {
				problems = append(problems, durable.Remove(file))
			}
		}
	}
	return errors.Join(problems...)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// stage reports whether a task's file is there, and otherwise sees to it that it comes.
func (a *Agent) stage(o order.Order, t order.Task) (done bool, message string, err error) {
	staged, verify := a.stagedPath(o, t), verifyArchive
	switch {
	case t.Version == "" && a.Imported == nil:
		return false, "", errors.New("atoll imports no images into a runtime given by --cri-socket; leave this node out")
	case t.Version != "" && a.Executable == "":
		return false, "", errors.New("its daemon has read its config from standard input, and cannot be started again; give it a file")
	case t.Version != "":
		verify = func(ctx context.Context, path string) error {
			_, err := swap.Prove(ctx, path, t.Version)
			return err
		}
	}
	if a.download != nil && a.download.path == staged {
		if done, message, err = a.download.state(); done {
			a.stopDownload()
		}
		return done, message, err
	}
	if _, err := os.Stat(staged); err == nil {
		return true, "", nil
	}
	a.stopDownload()
	a.download = startDownload(t.Download, staged, verify, a.wake)
	return false, "", nil
}

func (a *Agent) stopDownload() {
	if a.download != nil {
		a.download.stop()
		a.download = nil
	}
}

func verifyArchive(ctx context.Context, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	images, err := bundle.Verify(file)
	if err != nil {
		return fmt.Errorf("the image archive is not whole: %w", err)
	}
	// An archive for several platforms need not have each image for all.
	native := func(platform string) bool {
		return strings.HasPrefix(platform+"/", runtime.GOOS+"/"+runtime.GOARCH+"/")
	}
	if slices.ContainsFunc(images, func(i bundle.Image) bool { return len(i.Platforms) == 0 || slices.ContainsFunc(i.Platforms, native) }) {
		return nil
	}
	return fmt.Errorf("the image archive has no image for %s", Platform)
}

// archivePath takes the URL's last name, as k0s does.
func (a *Agent) archivePath(t order.Task) string {
	var name string
	if parsed, err := url.Parse(t.URL); err == nil {
		name = strings.TrimLeft(path.Base(parsed.Path), "./")
	}
	return filepath.Join(a.Paths.Images(), cmp.Or(name, "update.tar"))
}

func (a *Agent) placeArchive(o order.Order, t order.Task) error {
	staged := a.stagedPath(o, t)
	if err := errors.Join(os.Chmod(staged, 0o600), os.WriteFile(a.placedPath(o, t), nil, 0o600), durable.SyncDir(a.Paths.Images())); err != nil {
		return err
	}
	if err := os.Rename(staged, a.archivePath(t)); err != nil {
		return err
	}
	return durable.SyncDir(a.Paths.Images())
}

func (a *Agent) archiveOutcome(o order.Order, t order.Task) (phase order.Phase, message string, begun bool) {
	archive := a.archivePath(t)
	switch complaint := a.group.Health.History(1).Complaint("images"); {
	case a.Imported == nil || exists(a.stagedPath(o, t)) || !exists(a.placedPath(o, t)) || !exists(archive):
		return "", "", false
	case a.Imported(archive):
		return order.Done, "", true
	case strings.Contains(complaint, archive+" "):
		// The importer tries again, and the cause may be one that passes, such as a full disk.
		return order.Working, complaint, true
	}
	return order.Working, "importing the images", true
}
