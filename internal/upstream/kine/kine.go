// Package kine is kine.
package kine

import (
	"context"
	"errors"

	"github.com/k3s-io/kine/pkg/app"

	"atoll.dev/atoll/internal/upstream/exit"
	"atoll.dev/atoll/internal/upstream/kine/sharedsql"
)

// Run returns the exit code.
func Run(args []string) int {
	queueSQLiteWriters()
	sharedsql.Register()
	if err := app.New().Run(append([]string{"kine"}, args...)); !errors.Is(err, context.Canceled) {
		return exit.Code("Error", err)
	}
	return 0
}
