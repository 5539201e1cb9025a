// Package kubescheduler is kube-scheduler.
package kubescheduler

import (
	"k8s.io/kubernetes/cmd/kube-scheduler/app"

	"atoll.dev/atoll/internal/upstream/command"
)

// Run returns the exit code.
func Run(args []string) int { return command.Run(app.NewSchedulerCommand(), args) }
