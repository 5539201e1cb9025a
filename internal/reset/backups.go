package reset

import (
	"errors"
	"io/fs"
	"os"
	"regexp"
	"slices"

	"golang.org/x/sys/unix"

	"atoll.dev/atoll/internal/backup/series"
)

// unfinished matches what a power cut leaves of a file, and captures its name.
var unfinished = regexp.MustCompile(`^\.(.+)\.\d+\.tmp$`)

// settleBackups deletes the scheduled backups if asked to, and else says that they stay. Their names prove them to be atoll's.
func (n *node) settleBackups() error {
	dir := series.Dir(n.Paths.Backups())
	entries, _ := os.ReadDir(string(dir))
	entries = slices.DeleteFunc(entries, func(entry fs.DirEntry) bool {
		_, scheduled := series.Parse(unfinished.ReplaceAllString(entry.Name(), "$1"))
		return !scheduled
	})
	if len(entries) > 0 && !n.PurgeBackups {
		n.Log.Warn("Keeping the scheduled backups, which hold the cluster's keys; `atoll reset --purge-backups` deletes them", "directory", dir)
		n.announced = append(n.announced, n.resolved.Backups())
		return nil
	}
	var errs []error
	for _, entry := range entries {
		errs = append(errs, os.Remove(dir.Path(entry.Name())))
	}
	// It stays if it holds anything else, or is a link or a mount.
	_ = unix.Rmdir(string(dir))
	return errors.Join(errs...)
}
