package component

import (
	"testing"

	"atoll.dev/atoll/internal/host/hosttest"
)

func TestEveryNameOfK0sCanBeDisabled(t *testing.T) {
	hosttest.Must(t, Disabled{
		"applier-manager", "autopilot", "control-api", "coredns", "csr-approver", "endpoint-reconciler", "helm", "konnectivity-server",
		"kube-controller-manager", "kube-proxy", "kube-scheduler", "metrics-server", "network-provider", "node-role", "system-rbac",
		"update-prober", "windows-node", "worker-config",
	}.Validate())
	hosttest.WantError(t, Disabled{CoreDNS, APIServer}.Validate(), `no component "kube-apiserver"`, "coredns")
}

func TestLogLevels(t *testing.T) {
	levels := LogLevels{Containerd: "trace", Kubelet: "4"}
	hosttest.Must(t, levels.Validate())
	if got := [3]string{levels.For(Kubelet), levels.For(APIServer), levels.For(Etcd)}; got != [3]string{"4", "0", "info"} {
		t.Errorf("got %q", got)
	}
	for want, levels := range map[string]LogLevels{
		`no component "kublet"`:     {"kublet": "1"},
		`etcd has no level "trace"`: {Etcd: "trace"},
		`not "debug"`:               {Kubelet: "debug"},
		`not "-1"`:                  {Kubelet: "-1"},
	} {
		hosttest.WantError(t, levels.Validate(), want)
	}
}
