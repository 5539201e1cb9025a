package worker

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"atoll.dev/atoll/internal/host/hosttest"
)

func TestPolicyPluginJoinsTheUsersPlugins(t *testing.T) {
	hosttest.Isolated(t, func() {
		const shared = "/opt/cni/bin/atoll-policy"
		hosttest.Must(t, unix.Mount("tmpfs", "/opt", "tmpfs", 0, ""))
		w := Worker{programs: "/run/payload"}
		hosttest.Write(t, "/run/payload/cni/atoll-policy", "old")
		hosttest.Must(t, w.sharePolicyPlugin())
		if _, err := os.Stat("/opt/cni"); err == nil {
			t.Error("a host without plugins of its own has got a directory for them")
		}
		hosttest.Shell(t, "mkdir -p /opt/cni/bin; touch /opt/cni/bin/bridge; chmod +x /opt/cni/bin/bridge")
		for _, version := range []string{"old", "newer"} {
			hosttest.Write(t, "/run/payload/cni/atoll-policy", version)
			hosttest.Must(t, w.sharePolicyPlugin())
			hosttest.WantText(t, hosttest.Shell(t, "test -x "+shared+"; cat "+shared), version)
		}
		hosttest.Must(t, unix.Mount("", "/opt", "", unix.MS_REMOUNT|unix.MS_RDONLY, ""))
		hosttest.Must(t, w.sharePolicyPlugin())
		hosttest.Write(t, "/run/payload/cni/atoll-policy", "the newest")
		hosttest.WantError(t, w.sharePolicyPlugin(), "/run/payload/cni/atoll-policy is among its CNI plugins")
	})
}
