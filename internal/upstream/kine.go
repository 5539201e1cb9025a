package upstream

import (
	"context"
	"errors"

	"github.com/k3s-io/kine/pkg/app"
)

// Kine runs kine and returns its exit code.
func Kine(args []string) int {
	if err := app.New().Run(append([]string{"kine"}, args...)); !errors.Is(err, context.Canceled) {
		return exitCode("Error", err)
	}
	return 0
}
