package worker

import (
	"atoll.dev/atoll/internal/profile"
	"atoll.dev/atoll/internal/supervise"
)

func (w *Worker) keepVolumes(*supervise.Group, profile.Settings) {}
