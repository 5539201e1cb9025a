// Package trial has the executable that is known to work guard the first run of a new one.
package trial

import (
	"os"
	"slices"
	"strings"

	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/swap"
)

// What a guard and the daemon under it agree on. They are of different versions, so none of it may change.
const (
	// variable holds the path of the host's executable, and tells a daemon that it runs under a guard.
	variable = "ATOLL_TRIAL"
	// NodeReport is the component that fails until the kubelet on trial has reported a Ready Node.
	NodeReport = "node-report"
)

// Guarded returns the host's executable if this process is a daemon on trial.
func Guarded() (swap.Executable, bool) {
	path := os.Getenv(variable)
	return swap.Executable(path), path != ""
}

// Faults lists why a daemon is not fit to stay. The rest of the cluster is no part of that, nor what failed before the update.
func Faults(now health.History, troubledBefore []string) []string {
	required := component.Vital()
	for name, former := range map[string]string{NodeReport: "node", "pod-network": "pod-network", "network-policy": "network-policy"} {
		if !slices.Contains(troubledBefore, former) {
			required = append(required, name)
		}
	}
	return now.Complaints(required)
}

// NotReady begins the complaint of the component "node" about a Node that is not Ready.
const NotReady = "is not Ready"

// excuses names what fails before a trial. A part that has given no verdict yet is none, nor is a Ready Node under pressure.
func excuses(before health.History) []string {
	return slices.DeleteFunc(before.Troubled(), func(name string) bool {
		complaint := before.Complaint(name)
		return complaint == health.ErrStarting.Error() || name == "node" && !strings.Contains(complaint, NotReady)
	})
}
