package worker

import (
	"atoll.dev/atoll/internal/profile"
)

func (w *Worker) useRepository(profile.Settings) error { return nil }
