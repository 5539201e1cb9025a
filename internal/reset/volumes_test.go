package reset

import (
	"testing"

	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/localvolume/volumedir"
)

func (f *fixture) makeVolume(root, id string) volumedir.Volume {
	v, err := volumedir.In(root, "pvc-0123abcd-0123-4567-89ab-0123456789a"+id)
	hosttest.Must(f.T, err)
	hosttest.Must(f.T, volumedir.Roots{Paths: f.Paths}.Prepare(root))
	hosttest.Must(f.T, v.Make("default/rows"))
	hosttest.Touch(f.T, v.Data(), "file")
	return v
}

func TestVolumesStayUntilTheyArePurged(t *testing.T) {
	onHost(t, func(f *fixture) {
		const disk, theirs = "/var/lib/disk", "/var/lib/disk/pvc-ffffffff-0123-4567-89ab-0123456789ab/data/file"
		f.installWorker()
		near, far := f.makeVolume(f.Paths.Data+"/volumes", "1"), f.makeVolume(disk, "2")
		hosttest.Write(f.T, theirs, "another provisioner's")
		f.PurgeBackups = true
		f.mustReset()
		f.wantKept(near.Data()+"/file", far.Data()+"/file")
		f.wantGone(f.Paths.FormatFile())
		hosttest.WantText(t, f.logged.String(), "--purge-volumes", near.Root(), disk)

		// The advice must work on the host that the first reset left.
		f.PurgeVolumes = true
		f.mustReset()
		f.wantGone(near.Root(), string(far))
		f.wantKept(theirs)
	})
}

func TestAPurgeOfVolumesStopsAtAMount(t *testing.T) {
	onHost(t, func(f *fixture) {
		f.installWorker()
		v := f.makeVolume(f.Paths.Data+"/volumes", "1")
		f.sh("mkdir " + v.Data() + "/share; mount -t tmpfs share " + v.Data() + "/share; touch " + v.Data() + "/share/file")
		f.PurgeVolumes = true
		hosttest.WantError(t, f.reset(), "incomplete", v.Data()+"/share")
		f.wantKept(v.Data() + "/share/file")

		f.sh("umount " + v.Data() + "/share")
		f.mustReset()
		f.wantGone(f.Paths.Data)
	})
}
