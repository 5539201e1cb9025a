package reset

import (
	"strings"
	"testing"

	"atoll.dev/atoll/internal/host/hosttest"
)

const scheduled = "atoll_0123abcd_c1_20250301T000000Z.tar.gz"

func TestBackupsStayUntilTheyArePurged(t *testing.T) {
	onHost(t, func(f *fixture) {
		f.installController()
		dir := f.Paths.Backups()
		hosttest.Touch(t, dir, scheduled, scheduled+".age")
		f.mustReset()
		f.wantKept(dir+"/"+scheduled, dir+"/"+scheduled+".age")
		f.wantGone(f.Paths.PKI(), f.Paths.FormatFile())
		hosttest.WantText(t, f.logged.String(), "--purge-backups", dir)
		if said := f.logged.String(); strings.Contains(said, "not atoll's") {
			t.Errorf("the backups are called foreign:\n%s", said)
		}

		// The advice must work on the host that the first reset left.
		f.PurgeBackups = true
		f.mustReset()
		f.wantGone(dir)
	})
}

func TestAHostWithKeptBackupsCanBeInstalledAgain(t *testing.T) {
	onHost(t, func(f *fixture) {
		f.installController()
		hosttest.Touch(t, f.Paths.Backups(), scheduled)
		f.mustReset()
		f.installController()
		f.wantKept(f.Paths.Backups() + "/" + scheduled)

		f.PurgeBackups = true
		f.mustReset()
		f.wantGone(f.Paths.Data)
	})
}

func TestPurgeTakesOnlyScheduledBackups(t *testing.T) {
	onHost(t, func(f *fixture) {
		f.installController()
		dir := f.Paths.Backups()
		hosttest.Touch(t, dir, scheduled, scheduled+".mine", "by-hand.tar.gz")
		f.PurgeBackups = true
		f.mustReset()
		f.wantGone(dir + "/" + scheduled)
		f.wantKept(dir+"/"+scheduled+".mine", dir+"/by-hand.tar.gz")
	})
}

// What a power cut leaves of a backup holds the cluster's keys too.
func TestPurgeTakesUnfinishedBackups(t *testing.T) {
	onHost(t, func(f *fixture) {
		f.installController()
		hosttest.Touch(t, f.Paths.Backups(), "."+scheduled+".123.tmp")
		f.PurgeBackups = true
		f.mustReset()
		f.wantGone(f.Paths.Data)
	})
}
