package v1beta2

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
)

// DrainLimit is DrainTimeout, or its default.
func (o UpdateOptions) DrainLimit() time.Duration { return durationOr(o.DrainTimeout, 2*time.Minute) }

// TrialLimit is TrialTimeout, or its default.
func (o UpdateOptions) TrialLimit() time.Duration { return durationOr(o.TrialTimeout, 5*time.Minute) }

func durationOr(text string, fallback time.Duration) time.Duration {
	if d, err := time.ParseDuration(text); err == nil {
		return d
	}
	return fallback
}

// Names lists the static hosts. Where there are any, the selector does not count.
func (d Discovery) Names() []string {
	if d.Static == nil {
		return nil
	}
	return d.Static.Nodes
}

// Empty reports whether the discovery can find no host.
func (d Discovery) Empty() bool { return len(d.Names()) == 0 && d.Selector == nil }

// Matches reports whether a selector picks an object.
func (s Selector) Matches(name string, has labels.Set) (bool, error) {
	byLabel, err := labels.Parse(s.Labels)
	if err != nil {
		return false, fmt.Errorf("labels: %w", err)
	}
	byField, err := fields.ParseSelector(s.Fields)
	if err != nil {
		return false, fmt.Errorf("fields: %w", err)
	}
	for _, requirement := range byField.Requirements() {
		if requirement.Field != metav1.ObjectNameField {
			return false, fmt.Errorf("fields: %s cannot be selected; use metadata.name, or labels", requirement.Field)
		}
	}
	return byLabel.Matches(has) && byField.Matches(fields.Set{metav1.ObjectNameField: name}), nil
}

type findings struct {
	problems []error
	notices  []string
}

func (f *findings) fail(at, format string, args ...any) {
	f.problems = append(f.problems, fmt.Errorf("%s: %s", at, fmt.Sprintf(format, args...)))
}

// Validate checks all of a command but its version. at is its path.
func (c Command) Validate(at string) (notices []string, err error) {
	f := &findings{}
	switch {
	case (c.K0sUpdate == nil) == (c.AirgapUpdate == nil):
		f.fail(at, "give it either k0supdate or airgapupdate")
	case c.K0sUpdate != nil:
		f.checkPayload(at+".k0supdate", c.K0sUpdate.Payload)
		f.checkOptions(at+".k0supdate", c.K0sUpdate.UpdateOptions)
	default:
		f.checkPayload(at+".airgapupdate", c.AirgapUpdate.Payload)
		f.checkTarget(at+".airgapupdate.workers", c.AirgapUpdate.Workers)
	}
	if t := c.Targets(); len(f.problems) == 0 && t.Controllers.Discovery.Empty() && t.Workers.Discovery.Empty() {
		f.fail(at, "it names no host; `discovery: {selector: {}}` takes all")
	}
	return f.notices, errors.Join(f.problems...)
}

// Validate checks all that does not need the server.
func (s UpdateSpec) Validate() (Schedule, error) {
	schedule, err := s.UpgradeStrategy.Schedule()
	f := &findings{problems: []error{err}}
	if s.UpdateServer == "" {
		f.fail("spec.updateServer", "there is no default, so no server is contacted; name one, such as `atoll update serve` runs")
	} else {
		f.checkURL("spec.updateServer", s.UpdateServer)
	}
	for i, c := range s.PlanSpec.Commands {
		at := fmt.Sprintf("spec.planSpec.commands[%d]", i)
		if c.K0sUpdate != nil {
			f.checkOptions(at+".k0supdate", *c.K0sUpdate)
		}
		if c.AirgapUpdate != nil {
			f.checkTarget(at+".airgapupdate.workers", c.AirgapUpdate.Workers)
		} else if c.K0sUpdate == nil {
			f.fail(at, "give it k0supdate or airgapupdate")
		}
	}
	schedule.Notices = append(schedule.Notices, f.notices...)
	return schedule, errors.Join(f.problems...)
}

var checksumForm = regexp.MustCompile(`^([0-9a-fA-F]{64})?$`)

func (f *findings) checkPayload(at string, p Payload) {
	for _, platform := range slices.Sorted(maps.Keys(p.Platforms)) {
		at, download := at+".platforms."+platform, p.Platforms[platform]
		if f.checkURL(at+".url", download.URL); !checksumForm.MatchString(download.SHA256) {
			f.fail(at+".sha256", "it must be 64 hexadecimal digits, as sha256sum prints them")
		}
	}
}

// checkURL does not quote the text, which may hold a password.
func (f *findings) checkURL(at, text string) {
	if parsed, err := url.Parse(text); err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
		f.fail(at, "it must be a URL that begins with http:// or https://")
	}
}

func (f *findings) checkOptions(at string, o UpdateOptions) {
	f.checkTarget(at+".targets.controllers", o.Targets.Controllers)
	f.checkTarget(at+".targets.workers", o.Targets.Workers)
	if o.Targets.Controllers.Limits.Concurrent > 1 {
		f.notices = append(f.notices, at+".targets.controllers.limits.concurrent has no effect, as controllers go one at a time")
	}
	if o.SkipDrain && o.DrainTimeout != "" {
		f.notices = append(f.notices, at+".drainTimeout has no effect, as skipDrain is set")
	}
	f.checkDuration(at+".drainTimeout", o.DrainTimeout)
	f.checkDuration(at+".trialTimeout", o.TrialTimeout)
}

func (f *findings) checkDuration(at, text string) {
	if text != "" && durationOr(text, 0) < time.Second {
		f.fail(at, "%q is not a second or more; write it like 90s or 10m", text)
	}
}

func (f *findings) checkTarget(at string, t Target) {
	if t.Limits.Concurrent < 0 {
		f.fail(at+".limits.concurrent", "it must be 1 or more")
	}
	if t.Discovery.Selector == nil {
		return
	}
	if _, err := t.Discovery.Selector.Matches("", nil); err != nil {
		f.problems = append(f.problems, fmt.Errorf("%s.discovery.selector.%w", at, err))
	} else if len(t.Discovery.Names()) > 0 {
		f.notices = append(f.notices, at+".discovery.selector has no effect, as static lists nodes")
	}
}
