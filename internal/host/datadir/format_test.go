package datadir

import (
	"errors"
	"os"
	"testing"

	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/host/layout"
)

func TestOnlyMigrateRaisesTheFormat(t *testing.T) {
	p := tempPaths(t)
	claim(t, p).Release()
	first, ran, failure := Format(), "", errors.New("the disk is full")
	defer func(own []func(layout.Paths) error) { Migrations = own }(Migrations)
	Migrations = append(Migrations,
		func(layout.Paths) error { ran += "a"; return nil },
		func(layout.Paths) error { ran += "b"; return failure })
	stands := func(p layout.Paths, format int, migrations string) {
		t.Helper()
		if _, err := os.Stat(p.FormatFile()); err != nil || storedFormat(p) != format || ran != migrations {
			t.Fatalf("the format is %d (%v) after %q, want %d after %q", storedFormat(p), err, ran, format, migrations)
		}
	}
	lock := claim(t, p)
	stands(p, first, "")
	hosttest.WantError(t, lock.Migrate(p), "the disk is full")
	stands(p, first+1, "ab")
	failure = nil
	hosttest.Must(t, errors.Join(lock.Migrate(p), lock.Migrate(p)))
	stands(p, first+2, "abb")

	fresh := tempPaths(t)
	hosttest.Must(t, claim(t, fresh).Migrate(fresh))
	stands(fresh, first+2, "abb")
}
