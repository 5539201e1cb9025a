package datastore

import (
	"os"
	"path/filepath"
	"testing"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/host/account"
	"atoll.dev/atoll/internal/host/hosttest"
)

func TestMoveGoesOnWhereItWasKilled(t *testing.T) {
	for _, left := range [][]string{
		{"from/snap/db"},
		{"from/snap/db", "to/"},
		{"from/snap/db", "to.restoring/half"},
		{"from.moved/snap/db", "to.restoring/snap/db"},
		{"from.moved/snap/", "to/snap/db"},
		{"to/snap/db"},
	} {
		dir := t.TempDir()
		hosttest.Touch(t, dir, left...)
		hosttest.Must(t, move(filepath.Join(dir, "from"), filepath.Join(dir, "to"), account.Account{}))
		top, _ := filepath.Glob(dir + "/*")
		inside, _ := filepath.Glob(dir + "/to/*")
		if _, err := os.Stat(dir + "/to/snap/db"); err != nil || len(top) != 1 || len(inside) != 1 {
			t.Errorf("after %q there are %q and %q: %v", left, top, inside, err)
		}
	}
}

func TestAnotherDatabasesLogIsInTheWay(t *testing.T) {
	dir := t.TempDir()
	hosttest.Touch(t, dir, "db/state.db", "own/kine.db-wal")
	kine := Kine{Dir: dir + "/db", Config: v1beta1.Kine{DataSource: "sqlite://" + dir + "/own/kine.db"}}
	hosttest.WantError(t, kine.PlaceRestored(), "kine.db-wal is in the way")
}

func TestMoveReplacesNoDatastore(t *testing.T) {
	dir := t.TempDir()
	hosttest.Touch(t, dir, "from", "to")
	hosttest.WantError(t, move(filepath.Join(dir, "from"), filepath.Join(dir, "to"), account.Account{}), "in the way")
}
