package datastore

import (
	"testing"
	"testing/synctest"
	"time"

	"atoll.dev/atoll/internal/host/hosttest"
)

const badLog = `{"level":"fatal","msg":"failed to read WAL, cannot be repaired","error":"walpb: crc mismatch"}`

func TestWhichLinesTellOfDamage(t *testing.T) {
	for line, want := range map[string]bool{
		badLog: true,
		`panic: freepages: failed to get all reachable pages`:                                  true,
		`unexpected fault address 0x7f2a4c001000`:                                              true,
		`{"level":"panic","msg":"failed to open database","error":"invalid database"}`:         true,
		`{"level":"fatal","msg":"discovery failed","error":"wal: file not found"}`:             true,
		`{"level":"panic","msg":"failed to commit tx","error":"no space left on device"}`:      false,
		`{"level":"panic","msg":"failed to open database","error":"permission denied"}`:        false,
		`{"level":"fatal","msg":"failed to read WAL","error":"too many open files"}`:           false,
		`{"level":"fatal","msg":"discovery failed","error":"bind: address already in use"}`:    false,
		`{"level":"fatal","msg":"discovery failed","error":"x509: certificate has expired"}`:   false,
		`{"level":"warn","msg":"repairing","error":"walpb: crc mismatch"}`:                     false,
		`{"level":"warn","msg":"apply request took too long","request":"key:\"panic: oops\""}`: false,
	} {
		if tellsOfDamage(line) != want {
			t.Errorf("%s: want %t", line, want)
		}
	}
}

func TestDamageTakesThreeRunsInShortOrder(t *testing.T) {
	for name, tt := range map[string]struct {
		line    string
		runs    []int
		apart   time.Duration
		damaged bool
	}{
		"three runs":             {badLog, []int{0, 1, 2}, time.Second, true},
		"each soon after a last": {badLog, []int{1, 2, 3}, damageWindow, true},
		"two runs of many lines": {badLog, []int{1, 1, 1, 2, 2, 2}, time.Second, false},
		"a crash now and then":   {badLog, []int{1, 2, 3, 4}, damageWindow + time.Second, false},
		"a full disk":            {"panic: no space left on device", []int{1, 2, 3}, time.Second, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			var damage Damage
			for _, run := range tt.runs {
				time.Sleep(tt.apart)
				damage.see(run, tt.line)
			}
			if sign := damage.Sign(); (sign != nil) != tt.damaged {
				t.Errorf("%s: the sign is %v", name, sign)
			} else if tt.damaged {
				hosttest.WantError(t, sign, "crc mismatch")
			}
			if time.Sleep(damageWindow + time.Second); damage.Sign() != nil {
				t.Errorf("%s: the sign outlasts a member that has run well since", name)
			}
		})
	}
}
