// Package volumedir makes and deletes the directories of local volumes.
//
// A volume is ROOT/NAME, which only root may enter. In it, "data" is what pods get, and the
// file "atoll-volume" names the claim and proves the directory to be atoll's.
package volumedir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/host/wipe"
)

const dataName, markName = "data", "atoll-volume"

var volumeName = regexp.MustCompile(`^pvc-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// Volume is the path ROOT/NAME.
type Volume string

// In returns the volume of a name below root.
func In(root, name string) (Volume, error) { return At(filepath.Join(root, name, dataName), name) }

// At returns the volume of a name whose data is at path, and fails unless such a volume could have it there.
func At(path, name string) (Volume, error) {
	if !volumeName.MatchString(name) || !filepath.IsAbs(path) || path != filepath.Clean(path) || !strings.HasSuffix(path, "/"+name+"/"+dataName) {
		return "", fmt.Errorf("%.200q is not where atoll would put the volume %s", path, name)
	}
	return Volume(filepath.Dir(path)), nil
}

// Data is the directory that pods get.
func (v Volume) Data() string { return filepath.Join(string(v), dataName) }

// Root is the directory that holds the volume.
func (v Volume) Root() string { return filepath.Dir(string(v)) }

func (v Volume) mark() string { return filepath.Join(string(v), markName) }

func (v Volume) marked() bool {
	info, err := os.Lstat(v.mark())
	return err == nil && info.Mode().IsRegular()
}

// Make makes the volume for a claim, or finishes one that was begun. Its root must exist.
func (v Volume) Make(claim string) error {
	if err := os.Mkdir(string(v), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if err := v.checkOwn(); err != nil {
		return err
	}
	if v.marked() && v.Check() == nil {
		return nil
	}
	// A pod may run as any user. The directory around this one keeps the host's users out.
	if err := durable.MkdirAll(v.Data(), 0o777); err != nil {
		return err
	}
	return errors.Join(durable.WriteFile(v.mark(), []byte(claim+"\n"), 0o600), durable.SyncDir(v.Root()))
}

// checkOwn refuses what another user could have put in a root that is open to all.
func (v Volume) checkOwn() error {
	info, err := os.Lstat(string(v))
	if err != nil {
		return err
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); !ok || !info.IsDir() || int(stat.Uid) != os.Geteuid() {
		return fmt.Errorf("%s is a link, a file or another user's, so atoll leaves it alone", v)
	}
	return nil
}

// Check fails unless pods can be given the volume.
func (v Volume) Check() error {
	_, err := os.Stat(v.Data() + "/.")
	return err
}

// Delete deletes the volume and all its data, but follows no link and enters no mount. One that is gone is no error.
func (v Volume) Delete(ctx context.Context) error {
	if err := v.checkOwn(); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if !v.marked() {
		// The mark goes last, so a deletion that was cut off leaves nothing beside it.
		if unix.Rmdir(string(v)) != nil {
			return fmt.Errorf("%s lacks the file %s, so it may not be atoll's; delete it yourself", v, markName)
		}
		return durable.SyncDir(v.Root())
	}
	if err := v.checkUnused(); err != nil {
		return err
	}
	if err := wipe.Contents(ctx, string(v), markName); err != nil {
		return err
	}
	if err := errors.Join(durable.SyncDir(string(v)), ctx.Err()); err != nil {
		return err
	}
	return errors.Join(wipe.Tree(context.WithoutCancel(ctx), string(v)), durable.SyncDir(v.Root()))
}

// checkUnused finds a pod that was deleted by force and runs on, and anything mounted inside the volume.
func (v Volume) checkUnused() error {
	name := filepath.Base(string(v))
	mounts, err := mountinfo.GetMounts(nil)
	for _, m := range mounts {
		if slices.Contains(strings.Split(m.Root, "/"), name) {
			return fmt.Errorf("%s is still in use at %s", v, m.Mountpoint)
		}
		if strings.Contains(m.Mountpoint+"/", "/"+name+"/"+dataName+"/") {
			return &fs.PathError{Op: "delete", Path: m.Mountpoint, Err: wipe.ErrMounted}
		}
	}
	return err
}
