package reset

import (
	"errors"
	"testing"

	"atoll.dev/atoll/internal/host/datadir"
	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/host/wipe"
)

func TestVolumesKeepTheirDataAndMounts(t *testing.T) {
	onHost(t, func(f *fixture) {
		f.sh(`mount --make-shared /var/lib; mkdir -p busy tree/disk covered trap/real; touch busy/data file
			mount -t tmpfs none tree/disk; touch tree/disk/data; ln -s /var/lib/tree trap/link
			mount -t tmpfs none covered`)
		f.installWorker()
		f.sh(`V=$K/pods/uid-1; mkdir -p $V/busy $V/tree $V/covered $V/twice "$V/with space" $V/hidden/link/disk; touch $V/file
			mount --bind busy $V/busy; mount --bind file $V/file; mount --rbind tree $V/tree
			mount -t tmpfs none $V/twice; mount -t tmpfs none $V/twice; mount -t tmpfs none "$V/with space"
			mount -t tmpfs none $V/hidden/link/disk; mount --bind trap $V/hidden
			mount --bind covered $V/covered; mount -t tmpfs none covered; touch covered/data
			ln -s /var/lib/busy $V/link`)
		f.occupy(f.Paths.KubeletRoot + "/pods/uid-1/busy")
		f.mustReset()
		f.wantGone(f.Paths.Data)
		f.wantKept("/var/lib/busy/data", "/var/lib/file", "/var/lib/tree/disk/data", "/var/lib/covered/data", "/var/lib/trap/real")
	})
}

func TestDeletionStopsAtABindMountOfTheSameDevice(t *testing.T) {
	onHost(t, func(f *fixture) {
		f.sh("mkdir -p volume tree/a/mounted; touch volume/data tree/a/file; mount --bind volume tree/a/mounted")
		for _, path := range []string{"/var/lib/tree", "/var/lib/tree/a/mounted"} {
			if err := wipe.Tree(t.Context(), path); !errors.Is(err, wipe.ErrMounted) {
				t.Errorf("wipe.Tree(%s) = %v", path, err)
			}
		}
		f.wantKept("/var/lib/volume/data")
		f.wantGone("/var/lib/tree/a/file")
	})
}

func TestDisksAndUsersFilesStay(t *testing.T) {
	onHost(t, func(f *fixture) {
		f.sh(`mkdir -p $D library elsewhere; mount -t tmpfs none $D; mkdir -p $D/etcd/old $D/images $D/kubelet $D/volumes/pv
			mount -t tmpfs none $D/etcd/old; mount -t tmpfs none $D/etcd; mkdir $D/etcd/lost+found
			mkdir $D/manifests; touch library/a.yaml; mount --bind -o ro library $D/manifests
			mount --bind library $D/images; mount -t tmpfs none $D/volumes/pv
			touch $D/volumes/pv/data $D/backup.tar.gz $D/.notes.1.tmp`)
		mounts := f.sh("cat /proc/self/mountinfo")
		f.installWorker()
		f.sh("mount --bind $K $K; mount --make-rshared $K; mount -t tmpfs none $K/pods/uid-1; touch elsewhere/state.db; ln -s /var/lib/elsewhere $D/db")
		hosttest.Write(t, layout.ContainerdConfig, "version = 3\n")
		f.mustReset()

		d := f.Paths.Data
		f.wantKept(d+"/etcd/lost+found", d+"/volumes/pv/data", d+"/backup.tar.gz", d+"/.notes.1.tmp",
			"/var/lib/library/a.tar", "/var/lib/elsewhere/state.db", layout.ContainerdConfig)
		f.wantGone(d+"/etcd/member", d+"/kubelet", d+"/db", d+"/.address.123.tmp", f.Paths.FormatFile())
		hosttest.WantText(t, f.logged.String(), "backup.tar.gz", "volumes", "/var/lib/elsewhere")
		if now := f.sh("cat /proc/self/mountinfo"); now != mounts {
			t.Errorf("the mounts were:\n%s\nand are now:\n%s", mounts, now)
		}
		lock, err := datadir.Claim(f.Paths)
		hosttest.Must(t, err)
		lock.Release()
	})
}

func TestALinkedDataDirectoryIsEmptied(t *testing.T) {
	onHost(t, func(f *fixture) {
		f.sh("mkdir big; ln -s big $D")
		f.installWorker()
		ours := []processID{f.runPod(1), f.start("", f.shimCommand(f.Paths.Bin()+"/1", f.Paths.ContainerdSocket())...)}
		f.mustReset()
		f.wantRunning(false, ours...)
		if left := f.sh("ls -A $D/"); left != "" {
			t.Errorf("left: %s", left)
		}
	})
}

func TestKubeletDirectoryElsewhere(t *testing.T) {
	onHost(t, func(f *fixture) {
		f.usePaths("", "/var/lib/shared")
		f.installWorker()
		f.runPod(1)
		f.sh("mkdir $K/photos; mount -t tmpfs none $K/photos; touch $K/photos/cat")
		f.mustReset()
		f.wantKept("/var/lib/shared/photos/cat")
		f.wantGone("/var/lib/shared/pods", "/var/lib/shared/cpu_manager_state", "/var/lib/shared/"+kubeletProof)

		// Not a kubelet's directory.
		f.installWorker()
		f.sh("rmdir $K/" + kubeletProof)
		f.mustReset()
		f.wantKept("/var/lib/shared/pods/uid-1")

		// Another kubelet's.
		f.installController()
		f.sh("mkdir $K/" + kubeletProof)
		f.mustReset()
		f.wantKept("/var/lib/shared/pods/uid-1")

		// Reached only through a link in the data directory.
		f.usePaths("", "")
		f.installController()
		f.sh("ln -s /var/lib/shared $K; touch $D/kubelet.conf; mount -t tmpfs none $K/pods/uid-1; touch $K/pods/uid-1/token")
		f.mustReset()
		f.wantKept("/var/lib/shared/pods/uid-1")
		f.wantGone("/var/lib/shared/pods/uid-1/token", f.Paths.Data)
	})
}
