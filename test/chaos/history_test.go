package chaos

import (
	"testing"
	"time"
)

func read(value string, call, end time.Duration) Op {
	return Op{Key: "k", Was: value, Call: call, Return: end}
}

func write(was, now string, outcome Outcome, call, end time.Duration) Op {
	return Op{Key: "k", Write: true, Was: was, Now: now, Outcome: outcome, Call: call, Return: end}
}

func TestCheck(t *testing.T) {
	for name, c := range map[string]struct {
		ops   []Op
		sound bool
	}{
		"a write is read":                  {[]Op{write("", "a", Done, 1, 2), read("a", 3, 4)}, true},
		"a read overlaps a write":          {[]Op{write("", "a", Done, 1, 4), read("", 2, 3)}, true},
		"a timed-out write lands late":     {[]Op{write("", "a", Unknown, 1, 2), read("", 3, 4), read("a", 5, 6)}, true},
		"a timed-out write never lands":    {[]Op{write("", "a", Unknown, 1, 2), write("", "b", Done, 3, 4), read("b", 5, 6)}, true},
		"an acknowledged write is lost":    {[]Op{write("", "a", Done, 1, 2), read("", 3, 4)}, false},
		"a lost write is built over":       {[]Op{write("", "a", Done, 1, 2), write("", "b", Done, 3, 4)}, false},
		"a read goes back in time":         {[]Op{write("", "a", Unknown, 1, 2), read("a", 3, 4), read("", 5, 6)}, false},
		"a refused write shows":            {[]Op{write("", "a", Refused, 1, 2), read("a", 3, 4)}, false},
		"two brains each accept one write": {[]Op{write("", "a", Done, 1, 4), write("", "b", Done, 2, 3)}, false},
	} {
		if err := Check(c.ops, time.Minute); (err == nil) != c.sound {
			t.Errorf("%s: %v", name, err)
		}
	}
}
