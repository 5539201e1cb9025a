package v1beta2

import (
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"
)

func TestWindows(t *testing.T) {
	zone := time.FixedZone("site", 2*60*60)
	// The 6th is a Tuesday.
	at := func(day, hour, minute int) time.Time {
		return time.Date(2026, time.January, day, hour, minute, 0, 0, zone)
	}
	for name, c := range map[string]struct {
		Strategy
		open, shut []time.Time
	}{
		"a plural": {Strategy{Type: Periodic, Periodic: Window{[]string{"Tuesdays", "wed"}, "13:00", "2h"}},
			[]time.Time{at(6, 13, 0), at(6, 14, 59), at(7, 14, 0)}, []time.Time{at(6, 12, 59), at(6, 15, 0), at(8, 14, 0)}},
		"over midnight": {Strategy{Periodic: Window{[]string{"Saturday"}, "23:00", "3h"}},
			[]time.Time{at(10, 23, 30), at(11, 1, 59)}, []time.Time{at(10, 1, 0), at(11, 23, 30)}},
		"whole days":  {Strategy{Periodic: Window{Days: []string{"Sunday"}}}, []time.Time{at(11, 0, 0), at(11, 23, 59)}, []time.Time{at(12, 0, 0)}},
		"always":      {Strategy{Type: Periodic}, []time.Time{at(5, 0, 0), at(9, 23, 59)}, nil},
		"cron":        {Strategy{Cron: "0 3 * * TUE"}, []time.Time{at(6, 3, 0), at(6, 3, 9)}, []time.Time{at(6, 2, 59), at(6, 12, 0)}},
		"an interval": {Strategy{Cron: "@every 6h"}, []time.Time{at(6, 7, 30)}, nil},
		"by default":  {Strategy{}, []time.Time{at(6, 7, 0)}, []time.Time{at(6, 7, 30)}},
	} {
		s, err := c.Schedule()
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		for want, times := range map[bool][]time.Time{true: c.open, false: c.shut} {
			for _, now := range times {
				if s.Open(now) != want {
					t.Errorf("%s: at %s, open is %t", name, now, !want)
				}
			}
		}
	}
}

func TestWhatIsNotUnderstoodIsAnError(t *testing.T) {
	for want, s := range map[string]Strategy{
		`days[1]: "Tuesdy" is no day`: {Periodic: Window{Days: []string{"Monday", "Tuesdy"}}},
		`startTime: "25:00"`:          {Periodic: Window{StartTime: "25:00", Length: "1h"}},
		`length: ""`:                  {Periodic: Window{StartTime: "13:00"}},
		`length: "-2h"`:               {Periodic: Window{Length: "-2h"}},
		"never comes":                 {Cron: "0 0 30 2 *"},
		"only a time zone":            {Cron: "TZ=UTC"},
		"cron: expected":              {Cron: "nightly"},
		"neither":                     {Type: "weekly"},
	} {
		if _, err := s.Schedule(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if s, _ := (Strategy{Type: Cron, Periodic: Window{Length: "2h"}}).Schedule(); len(s.Notices) != 1 {
		t.Errorf("a window that takes no effect gets the notices %q", s.Notices)
	}
}

func TestTheAPIAdmitsTheDaysThatAreUnderstood(t *testing.T) {
	field, _ := reflect.TypeFor[Window]().FieldByName("Days")
	admitted := regexp.MustCompile(field.Tag.Get("pattern"))
	names := []string{"", "Dienstag", "Tues", "Tuesdayss", "mons", "Monday,Tuesday"}
	for day := time.Sunday; day <= time.Saturday; day++ {
		names = append(names, day.String(), day.String()+"s", strings.ToUpper(day.String()[:3]))
	}
	for i, name := range names {
		if _, understood := weekday(name); understood != admitted.MatchString(name) || understood != (i > 5) {
			t.Errorf("%q: understood is %t, and admitted %t", name, understood, admitted.MatchString(name))
		}
	}
}
