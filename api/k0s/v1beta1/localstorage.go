package v1beta1

import (
	"errors"
	slashed "path"
	"slices"
	"strings"
	"unicode"
)

// LocalStorage provides volumes as directories on the nodes. k0s lacks it.
type LocalStorage struct {
	// Enabled provides the volumes and their StorageClass.
	Enabled bool `json:"enabled,omitempty"`
	// Path is where new volumes go on every node. Empty means "volumes" in the node's data directory.
	Path string `json:"path,omitempty"`
}

// LocalVolumes returns what the nodes go by, for which k0s's storage extension counts as the switch too.
func (s ClusterSpec) LocalVolumes() LocalStorage {
	if !s.LocalStorage.Enabled && s.Extensions.Storage.Type != OpenEBSLocalStorage {
		return LocalStorage{}
	}
	return LocalStorage{Enabled: true, Path: s.LocalStorage.Path}
}

// CheckVolumePath says why a directory cannot hold volumes on any host. The error completes a sentence about dir.
func CheckVolumePath(dir string) error {
	top, _, _ := strings.Cut(strings.TrimPrefix(slashed.Clean(dir), "/"), "/")
	switch {
	case !slashed.IsAbs(dir):
		return errors.New(`is not an absolute path; start it with "/"`)
	case slices.Contains(strings.Split(dir, "/"), "..") || strings.ContainsFunc(dir, unicode.IsControl):
		return errors.New(`holds ".." or a control character; write a plain path such as /srv/volumes`)
	case top == "":
		return errors.New("is the root directory; use one such as /srv/volumes")
	case slices.Contains([]string{"dev", "proc", "run", "sys", "tmp"}, top):
		return errors.New("does not outlast a reboot; use a directory on a disk, such as /srv/volumes")
	}
	return nil
}

func (c *checker) checkLocalStorage() {
	const at path = "spec.localStorage.path"
	dir := c.spec.LocalStorage.Path
	if dir == "" {
		return
	}
	if err := CheckVolumePath(dir); err != nil {
		c.invalid(at, "%s %v", quote(dir), err)
	} else if !c.spec.LocalVolumes().Enabled {
		c.notice(at, "has no effect: localStorage is not enabled")
	}
}
