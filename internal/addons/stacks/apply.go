package stacks

import (
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	fieldManager = "atoll-stacks"

	firstRetry, lastRetry = 250 * time.Millisecond, 30 * time.Second
	quietFailures         = 3
	// For what no watch can tell of. An apply that changes nothing writes nothing.
	reapplyInterval = 10 * time.Minute

	// So many reverts come at once. After them, something fights over a field, and the reverts slow down.
	promptReverts = 5
	slowestRevert = 5 * time.Minute
)

// retry holds a failed step back for a growing time, unless its input changes.
type retry struct {
	input    string
	failures int
	err      error
	due      time.Time
}

func (t *term) attempt(r *retry, input string, step func() error) error {
	if r.input != input {
		*r = retry{input: input}
	}
	if r.err == nil || !time.Now().Before(r.due) {
		if r.err = step(); r.err == nil {
			r.failures = 0
			return nil
		}
		r.due = time.Now().Add(min(firstRetry<<min(r.failures, 16), lastRetry))
		r.failures++
	}
	t.wakeAt(r.due)
	return r.err
}

// state is what a term knows of one object.
type state struct {
	resolving, applying, deleting retry
	// inUse is set by each pass that still cares about the object.
	inUse bool

	body      string
	appliedAt time.Time
	mark      mark

	reverts    int
	revertedAt time.Time
}

func (t *term) state(r ref) *state {
	if t.states[r] == nil {
		t.states[r] = &state{}
	}
	t.states[r].inUse = true
	return t.states[r]
}

// keep applies an object that is new, has changed in its file or has drifted. done says that it was applied as the file now states it.
func (t *term) keep(o target) (done bool, err error) {
	s := t.state(o.ref)
	err = t.attempt(&s.applying, o.body, func() error {
		if s.body != o.body {
			s.reverts = 0
			return t.apply(o, s)
		}
		if o.expires {
			return nil
		}
		return t.revert(o, s)
	})
	done = err == nil
	if done && s.reverts > promptReverts {
		err = errors.New("something keeps changing or deleting it; take the fields that an autoscaler or operator sets out of the file")
	}
	if err != nil {
		err = fmt.Errorf("%s: %s: %w", o.source, o.ref, err)
	}
	return done, err
}

func (t *term) revert(o target, s *state) error {
	if !t.watches.doubts(o, s.mark) {
		if time.Since(s.revertedAt) > slowestRevert {
			s.reverts = 0
		}
		if time.Since(s.appliedAt) > reapplyInterval {
			return t.apply(o, s)
		}
		return nil
	}
	if extra := s.reverts - promptReverts; extra >= 0 {
		if due := s.revertedAt.Add(min(time.Second<<min(extra, 16), slowestRevert)); time.Now().Before(due) {
			t.wakeAt(due)
			return nil
		}
	}
	// The watch may only be behind.
	live, err := t.objects.Resource(o.resource).Namespace(o.Namespace).Get(t.ctx, o.Name, metav1.GetOptions{})
	if err == nil && markOf(live) == s.mark || err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	if err := t.apply(o, s); err != nil {
		return err
	}
	s.reverts, s.revertedAt = s.reverts+1, time.Now()
	t.log.Info("put back what was changed or deleted", "stack", o.stack, "object", o.String())
	return nil
}

// apply takes the fields that the file states, and leaves all others to whoever set them.
func (t *term) apply(o target, s *state) error {
	client := t.objects.Resource(o.resource).Namespace(o.Namespace)
	if s.body == "" {
		if err := takeOver(t.ctx, client, o.Name); err != nil {
			return fmt.Errorf("take it over from k0s: %w", err)
		}
	}
	live, err := client.Patch(t.ctx, o.Name, types.ApplyPatchType, []byte(o.body),
		metav1.PatchOptions{FieldManager: fieldManager, Force: new(true), FieldValidation: metav1.FieldValidationStrict})
	if err != nil && o.groupKind() == secretKind {
		return withoutValues(err)
	} else if err != nil {
		return err
	}
	s.body, s.appliedAt, s.mark = o.body, time.Now(), markOf(live)
	return nil
}

// withoutValues keeps of a refusal only the names of the fields, as the API quotes the values that it does not take.
func withoutValues(err error) error {
	refusal, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return err
	}
	var fields []string
	if details := refusal.Status().Details; details != nil {
		for _, cause := range details.Causes {
			fields = append(fields, cause.Field)
		}
	}
	return fmt.Errorf("the API refuses it (%s); `kubectl apply --server-side --dry-run=server -f` on the file says why",
		strings.TrimSpace(fmt.Sprint(refusal.Status().Code, " ", strings.Join(fields, ", "))))
}
