package upstream

import (
	"context"
	"errors"

	"github.com/k3s-io/kine/pkg/app"

	"atoll.dev/atoll/internal/upstream/sharedsql"
)

// Kine runs kine and returns its exit code.
func Kine(args []string) int {
	sharedsql.Register()
	if err := app.New().Run(append([]string{"kine"}, args...)); !errors.Is(err, context.Canceled) {
		return exitCode("Error", err)
	}
	return 0
}
