package reset

import (
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/payload"
)

// hostPIDContainer forks a process that would outlive its first one, and writes both PIDs to /out/pids.
const hostPIDContainer = `{
	"ociVersion": "1.0.2",
	"root": {"path": "rootfs"},
	"process": {"cwd": "/", "env": ["PATH=/usr/bin"], "args": ["sh", "-c", "sleep 999 & echo $$ $! >/out/pids; wait"]},
	"mounts": [
		{"destination": "/proc", "type": "proc"},
		{"destination": "/dev", "type": "tmpfs"},
		{"destination": "/usr", "source": "/usr", "options": ["bind", "ro"]},
		{"destination": "/out", "source": "/run/out", "options": ["bind"]}
	],
	"linux": {"cgroupsPath": "/k8s.io/web", "namespaces": [{"type": "mount"}]}
}`

func TestARealContainerEndsOnCgroupV2(t *testing.T) {
	onHost(t, func(f *fixture) {
		f.installWorker()
		programs, err := payload.Unpack(f.Paths.Bin())
		if errors.Is(err, payload.ErrNotBuilt) {
			hosttest.Unavailable(t, err.Error())
		}
		hosttest.Must(t, err)
		bundle := filepath.Join(f.Paths.ContainerdState(), tasksDir, "k8s.io/web")
		hosttest.Write(t, bundle+"/config.json", hostPIDContainer)
		pids := f.sh(fmt.Sprintf(`mount --bind /sys/fs/cgroup/unified /sys/fs/cgroup
			cd %s; mkdir rootfs /run/out; mount -t tmpfs none rootfs; ln -s usr/lib usr/lib64 rootfs; mkfifo /run/out/pids
			%s --root $R/runc/k8s.io run --no-new-keyring --detach web </dev/null >/run/out/log 2>&1 || { cat /run/out/log; false; }
			cat /run/out/pids`, bundle, programs.Runc()))
		first, stray, _ := strings.Cut(strings.TrimSpace(pids), " ")
		var processes []processID
		for _, text := range []string{first, stray} {
			pid, err := strconv.Atoi(text)
			hosttest.Must(t, err)
			processes = append(processes, f.process(pid))
		}
		f.wantRunning(true, processes...)

		f.mustReset()
		f.wantRunning(false, processes...)
		f.wantGone(f.Paths.Data, f.Paths.Run, cgroupRoot+"/k8s.io/web")
	})
}
