package reset

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"atoll.dev/atoll/internal/host/wipe"
)

const (
	// podLogs holds a directory NAMESPACE_NAME_UID for each pod.
	podLogs = "/var/log/pods"
	// containerLogs holds links into those.
	containerLogs = "/var/log/containers"
)

func (n *node) removeLogs(ctx context.Context) error {
	if len(n.podUIDs) == 0 {
		return nil
	}
	ours := func(dir string) bool { return n.podUIDs[dir[strings.LastIndexByte(dir, '_')+1:]] }

	links, linksErr := list(containerLogs)
	dirs, dirsErr := list(podLogs)
	errs := []error{linksErr, dirsErr}
	for _, name := range links {
		link := filepath.Join(containerLogs, name)
		target, _ := os.Readlink(link) // what is not a link is not the kubelet's
		rest, inPodLogs := strings.CutPrefix(target, podLogs+"/")
		if dir, _, _ := strings.Cut(rest, "/"); inPodLogs && ours(dir) {
			errs = append(errs, os.Remove(link))
		}
	}
	for _, dir := range dirs {
		if ours(dir) {
			errs = append(errs, wipe.Tree(ctx, filepath.Join(podLogs, dir)))
		}
	}
	return errors.Join(errs...)
}
