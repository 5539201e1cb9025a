package e2e

import (
	"os/exec"
	"strings"
	"testing"

	"atoll.dev/atoll/internal/component"
)

// TestProgramsInitialiseTheirOwn fails with a release of Go whose layout package leaninit does not know yet.
func TestProgramsInitialiseTheirOwn(t *testing.T) {
	const etcd, kubelet, kubectl, commands = "go.etcd.io/etcd/server/v3/etcdserver", "k8s.io/kubernetes/pkg/kubelet", "k8s.io/kubectl/pkg/cmd/options", "atoll.dev/atoll/internal/clusterfile"
	for _, tt := range []struct{ argv, want string }{
		{component.Etcd, etcd},
		{component.Kubelet, kubelet},
		{component.Scheduler, ""},
		{"k0s worker", commands},
		{"k0s restore", strings.Join([]string{etcd, kubelet, kubectl, commands}, " ")},
	} {
		cmd := exec.CommandContext(t.Context(), setting(t, "ATOLL_BINARY"))
		cmd.Args, cmd.Env = append(strings.Fields(tt.argv), "--help"), []string{"GODEBUG=inittrace=1"}
		trace, err := cmd.CombinedOutput()
		must(t, wrap(tt.argv, err))
		var got []string
		for _, path := range []string{etcd, kubelet, kubectl, commands} {
			if strings.Contains(string(trace), "init "+path+" @") {
				got = append(got, path)
			}
		}
		equal(t, "what "+tt.argv+" initialises", strings.Join(got, " "), tt.want)
	}
}
