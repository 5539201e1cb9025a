package controlplane

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/controlplane/identity"
	"atoll.dev/atoll/internal/host/hosttest"
)

// hasRun returns a controller whose API has answered, and which has those files.
func hasRun(t *testing.T, spec string, files ...string) *Plane {
	p := newPlane(t, t.TempDir(), spec)
	must(t, checkDisk(p))
	must(t, p.recordClusterID("id"))
	for _, name := range files {
		hosttest.Write(t, filepath.Join(p.Paths.Data, name), "x")
	}
	return p
}

func TestOnlyAnSQLiteClusterIsOrderedToMove(t *testing.T) {
	for name, tt := range map[string]struct {
		plane   *Plane
		ordered bool
		refusal string
	}{
		"SQLite":           {hasRun(t, sqliteSpec, "db/state.db"), true, ""},
		"etcd already":     {hasRun(t, etcdSpec), false, ""},
		"database server":  {hasRun(t, postgresSpec), false, "only SQLite moves"},
		"the file is lost": {hasRun(t, sqliteSpec), false, "there is no database"},
		"a new host":       {newPlane(t, t.TempDir(), sqliteSpec), false, "no cluster that has started"},
	} {
		t.Run(name, func(t *testing.T) {
			ordered, err := OrderMigration(tt.plane.Paths, v1beta1.Kine{})
			if wantVerdict(t, err, tt.refusal); ordered != tt.ordered {
				t.Errorf("ordered is %t", ordered)
			}
		})
	}
}

func TestAnOrderLetsNothingChangeButSQLiteToEtcd(t *testing.T) {
	paths := hasRun(t, sqliteSpec, "db/state.db").Paths
	hosttest.WantError(t, checkDisk(newPlane(t, paths.Data, etcdSpec)), "atoll etcd migrate")
	_, err := OrderMigration(paths, v1beta1.Kine{})
	must(t, err)
	for spec, refusal := range map[string]string{
		etcdSpec: "", sqliteSpec: "", postgresSpec: "cannot change", externalSpec: "cannot change", "network: {podCIDR: 10.1.0.0/16}": "podCIDR is 10.1.0.0/16 here",
	} {
		p := newPlane(t, paths.Data, spec)
		if wantVerdict(t, checkDisk(p), refusal); refusal == "" && p.migrating() != (spec == etcdSpec) {
			t.Errorf("%s: migrating is %t", spec, p.migrating())
		}
	}

	// The database has been renamed if the move was cut off near its end, and apply then orders it again.
	must(t, os.Remove(filepath.Join(paths.DB(), "state.db")))
	if ordered, err := OrderMigration(paths, v1beta1.Kine{}); !ordered || err != nil {
		t.Errorf("the second order: %t, %v", ordered, err)
	}
	must(t, checkDisk(newPlane(t, paths.Data, etcdSpec)))
}

func TestLostFilesAreFetchedOnlyFromAMajority(t *testing.T) {
	for name, tt := range map[string]struct {
		controllers int
		files       []string
		refusal     string
	}{
		"one of three":               {3, []string{"etcd/member/snap/db"}, ""},
		"one of two":                 {2, []string{"etcd/member/snap/db"}, "holds no log"},
		"a disk that is not mounted": {3, nil, "holds no log"},
	} {
		t.Run(name, func(t *testing.T) {
			p, known := hasRun(t, etcdSpec, tt.files...), knownControllers{Self: "c1"}
			for i := range tt.controllers {
				known.All = append(known.All, identity.Controller{Name: fmt.Sprint("c", i+1), EtcdMember: fmt.Sprint(i + 1)})
			}
			data, err := json.Marshal(known)
			must(t, err)
			hosttest.Write(t, p.Paths.ControllersFile(), string(data))
			if wantVerdict(t, checkDisk(p), tt.refusal); (p.lostFiles != nil) != (tt.refusal == "") {
				t.Errorf("the lost files are %v", p.lostFiles)
			}
		})
	}
}
