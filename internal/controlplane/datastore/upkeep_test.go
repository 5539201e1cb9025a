package datastore

import (
	"math"
	"testing"
)

func TestWhenAMemberIsTightOrFragmented(t *testing.T) {
	const mib = 1 << 20
	for name, tt := range map[string]struct {
		usage
		tight, fragmented bool
	}{
		"small and mostly free":        {usage{90 * mib, 5 * mib, defaultQuota}, false, false},
		"large and mostly free":        {usage{300 * mib, 100 * mib, defaultQuota}, false, true},
		"large and mostly in use":      {usage{1000 * mib, 600 * mib, defaultQuota}, false, false},
		"mostly free in a small quota": {usage{10 * mib, 2 * mib, 16 * mib}, false, true},
		"at four fifths":               {usage{800 * mib, 650 * mib, 1000 * mib}, false, false},
		"beyond, with a tenth to gain": {usage{801 * mib, 650 * mib, 1000 * mib}, true, true},
		"beyond, with little to gain":  {usage{950 * mib, 900 * mib, 1000 * mib}, true, false},
		"no quota":                     {usage{8000 * mib, 7000 * mib, math.MaxInt64}, false, false},
	} {
		if u := tt.usage; u.tight() != tt.tight || u.fragmented() != tt.fragmented {
			t.Errorf("%s: tight is %t, and fragmented is %t", name, u.tight(), u.fragmented())
		}
	}
}
