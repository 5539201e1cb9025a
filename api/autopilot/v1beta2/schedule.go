package v1beta2

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
)

// A cron time that the controllers have missed by more than this is passed over: it may be the middle of the day by now.
const cronGrace = 10 * time.Minute

// Schedule is a Strategy that has been understood.
type Schedule struct {
	// Type is Periodic or Cron.
	Type string
	// Notices name the settings that the type has no use for.
	Notices []string

	openings cron.Schedule
	length   time.Duration
}

// Schedule fails for anything that it does not understand, and for a window that would never open.
func (s Strategy) Schedule() (Schedule, error) {
	const at = "spec.upgradeStrategy."
	w := s.Periodic
	hasWindow := len(w.Days) > 0 || w.StartTime != "" || w.Length != ""
	if s.Type == Periodic || s.Type == "" && hasWindow {
		schedule, err := w.schedule(at + "periodic.")
		if s.Cron != "" {
			schedule.Notices = []string{at + "cron has no effect, as the type is periodic"}
		}
		return schedule, err
	} else if s.Type != Cron && s.Type != "" {
		return Schedule{}, fmt.Errorf("%stype: %q is neither periodic nor cron", at, s.Type)
	}
	openings, err := parseCron(cmp.Or(s.Cron, "@hourly"))
	if err != nil {
		return Schedule{}, fmt.Errorf("%scron: %w; write it like \"0 3 * * SUN\" or @daily", at, err)
	}
	schedule := Schedule{Type: Cron, openings: openings, length: cronGrace}
	// An interval names no time of day that could be missed.
	if interval, ok := openings.(cron.ConstantDelaySchedule); ok {
		schedule.length += interval.Delay
	}
	if hasWindow {
		schedule.Notices = []string{at + "periodic has no effect, as the type is cron"}
	}
	return schedule, nil
}

func parseCron(text string) (cron.Schedule, error) {
	// The library panics at a time zone with nothing after it.
	if strings.Contains(text, "TZ=") && !strings.Contains(text, " ") {
		return nil, errors.New("it has only a time zone")
	}
	parser := cron.NewParser(cron.SecondOptional | cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor)
	schedule, err := parser.Parse(text)
	if err == nil && schedule.Next(time.Unix(0, 0)).IsZero() {
		return nil, errors.New("that time never comes")
	}
	return schedule, err
}

func (w Window) schedule(at string) (Schedule, error) {
	var problems []error
	var days []string
	for i, name := range w.Days {
		day, known := weekday(name)
		if days = append(days, fmt.Sprint(int(day))); !known {
			problems = append(problems, fmt.Errorf("%sdays[%d]: %q is no day; write its English name, such as Tuesday", at, i, name))
		}
	}
	start, err := time.Parse("15:04", cmp.Or(w.StartTime, "00:00"))
	if err != nil {
		problems = append(problems, fmt.Errorf("%sstartTime: %q is no time of day; write it like \"13:00\"", at, w.StartTime))
	}
	if w.StartTime == "" {
		w.Length = cmp.Or(w.Length, "24h")
	}
	length, err := time.ParseDuration(w.Length)
	if err != nil || length < time.Minute {
		problems = append(problems, fmt.Errorf("%slength: %q is not a minute or more; write it like 2h or 90m", at, w.Length))
	}
	if len(problems) > 0 {
		return Schedule{}, errors.Join(problems...)
	}
	openings, err := parseCron(fmt.Sprint(start.Minute(), " ", start.Hour(), " * * ", cmp.Or(strings.Join(days, ","), "*")))
	return Schedule{Type: Periodic, openings: openings, length: length}, err
}

func weekday(name string) (time.Weekday, bool) {
	for day := time.Sunday; day <= time.Saturday; day++ {
		if full := strings.ToLower(day.String()); slices.Contains([]string{full, full + "s", full[:3]}, strings.ToLower(name)) {
			return day, true
		}
	}
	return 0, false
}

// Open reports whether an update may begin now. It goes by now's time zone.
func (s Schedule) Open(now time.Time) bool { return s.OpenedSince(time.Time{}, now) }

// OpenedSince reports whether a window is open now that opened after then.
func (s Schedule) OpenedSince(then, now time.Time) bool {
	if earliest := now.Add(-s.length); then.Before(earliest) {
		then = earliest
	}
	return !s.Next(then.In(now.Location())).After(now)
}

// Next is the first opening after then.
func (s Schedule) Next(then time.Time) time.Time { return s.openings.Next(then) }
