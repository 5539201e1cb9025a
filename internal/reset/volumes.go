package reset

import (
	"context"
	"slices"
	"strings"

	"atoll.dev/atoll/internal/localvolume/volumedir"
)

// settleVolumes deletes the local volumes if asked to, and else says that they stay. No pod may have one mounted.
func (n *node) settleVolumes(ctx context.Context) error {
	roots := volumedir.Roots{Paths: n.Paths}
	if n.PurgeVolumes {
		return roots.Purge(ctx)
	}
	volumes, _ := roots.Volumes()
	var dirs []string
	for _, v := range volumes {
		dirs = append(dirs, v.Root())
	}
	if len(dirs) > 0 {
		n.Log.Warn("Keeping the local volumes; `atoll reset --purge-volumes` deletes them", "volumes", len(volumes), "directories", strings.Join(slices.Compact(dirs), ", "))
		n.announced = append(n.announced, volumedir.Roots{Paths: n.resolved}.Default())
	}
	return nil
}
