package helm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"atoll.dev/atoll/api/helm/v1beta1"
	"atoll.dev/atoll/internal/health"
)

// pass writes the config's objects, and starts the jobs that are due, which outlive it.
// A chart's troubles are warnings: the controller works all the same.
func (t *term) pass(ctx context.Context) error {
	requests, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	all, synced := t.statements()
	if !synced {
		return health.ErrStarting
	}
	objects, err := t.load(requests)
	if err != nil {
		return err
	}
	if len(objects)+len(t.declared) > 0 {
		t.poll.Reset(pollInterval)
	}
	var troubles []error
	if current, err := t.configIsCurrent(requests, objects); err != nil {
		troubles = append(troubles, err)
	} else if current {
		held, changed, err := t.declare(requests, objects, all)
		if apierrors.IsConflict(err) {
			// That edit pulls the trigger. Until then, the objects may be half old and half new.
			return t.report(objects, held)
		} else if troubles = held; err != nil {
			troubles = append(troubles, err)
		}
		if changed {
			if objects, err = t.load(requests); err != nil {
				return err
			}
		}
	}
	t.schedule(ctx, objects, all)
	return t.report(objects, troubles)
}

func (t *term) load(ctx context.Context) ([]v1beta1.Chart, error) {
	if !t.defined {
		if err := define(ctx, t.Objects); err != nil {
			return nil, err
		}
		t.defined = true
	}
	objects, err := t.store.list(ctx)
	if apierrors.IsNotFound(err) {
		// The definition is not served yet, or was deleted.
		t.defined = false
		return nil, health.ErrStarting
	}
	return objects, err
}

// configIsCurrent is false while a controller that has just started runs with settings from before the newest.
// Once they were the newest, a change of them ends the term.
func (t *term) configIsCurrent(ctx context.Context, objects []v1beta1.Chart) (bool, error) {
	if t.Confirm == nil || t.confirmed || len(objects)+len(t.declared) == 0 {
		return true, nil
	}
	var err error
	t.confirmed, err = t.Confirm(ctx)
	return t.confirmed, err
}

func (t *term) report(objects []v1beta1.Chart, troubles []error) error {
	for _, chart := range objects {
		j := t.jobs[chart.UID]
		switch {
		case j == nil:
		case j.err != nil:
			troubles = append(troubles, about(chart, j.err))
		case j.deployed && !j.busy() && !statedSource(chart.Spec).Allows(j.version):
			troubles = append(troubles, about(chart, fmt.Errorf("its archive holds the version %s, not %s; correct the one or the other", j.version, chart.Spec.Version)))
		}
	}
	if len(troubles) == 0 {
		return nil
	}
	lines := make([]string, len(troubles))
	for i, trouble := range troubles {
		lines[i] = trouble.Error()
	}
	slices.Sort(lines)
	return health.Warning(errors.New(strings.Join(lines, "\n")))
}

// about names a chart as its owner knows it.
func about(chart v1beta1.Chart, err error) error {
	if name, fromConfig := strings.CutPrefix(chart.Name, v1beta1.ConfigPrefix); fromConfig && chart.Namespace == v1beta1.Namespace {
		return fmt.Errorf("chart %s: %w", name, err)
	}
	return fmt.Errorf("chart %s/%s: %w", chart.Namespace, chart.Name, err)
}
