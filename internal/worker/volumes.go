package worker

import (
	"atoll.dev/atoll/internal/localvolume"
	"atoll.dev/atoll/internal/localvolume/volumedir"
	"atoll.dev/atoll/internal/profile"
	"atoll.dev/atoll/internal/supervise"
)

func (w *Worker) keepVolumes(g *supervise.Group, s profile.Settings) {
	if s.LocalStorage.Enabled {
		(&localvolume.Keeper{Node: w.Identity.Name, Roots: volumedir.Roots{Paths: w.Paths}, Client: w.client, Watcher: w.watcher, Nodes: w.nodes}).Start(g)
	}
}
