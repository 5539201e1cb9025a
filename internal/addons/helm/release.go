package helm

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"k8s.io/client-go/rest"

	"atoll.dev/atoll/internal/addons/charts"
)

// Release is one that has no Chart object, on any cluster. Its caller decides when to try again.
type Release struct {
	Cluster         *rest.Config
	Namespace, Name string
	Timeout         time.Duration
	Log             *slog.Logger
}

func (r Release) with(ctx context.Context, work func(*session) error) error {
	c := &connection{config: r.Cluster}
	s, err := c.open(ctx, r.Namespace)
	if err != nil {
		return err
	}
	defer c.close()
	defer s.end(nil)
	s.name, s.timeout, s.force, s.log = r.Name, r.Timeout, true, r.Log.With("release", r.Namespace+"/"+r.Name)
	if err = s.readHistory(); err == nil {
		err = work(s)
	}
	if err != nil && s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	return err
}

func (h history) isOurs() bool {
	return slices.ContainsFunc(h, func(r revision) bool { return r.settings != "" })
}

// Deploy changes nothing if the release has that chart and those values. An upgrade that fails is rolled back.
func (r Release) Deploy(ctx context.Context, archive []byte, valuesYAML string) error {
	p := parcel{settings: digestOf(valuesYAML)}
	var chartErr, valuesErr, digestErr error
	p.chart, chartErr = charts.Load(archive)
	p.values, valuesErr = charts.ParseValues(valuesYAML)
	p.archive, digestErr = charts.Digest(archive)
	if err := errors.Join(chartErr, valuesErr, digestErr); err != nil {
		return err
	}
	return r.with(ctx, func(s *session) error {
		good, before := s.history.deployed(), s.history.last()
		switch matches := good.settings == p.settings && good.archive == p.archive; {
		case s.history.wasInstalled() && !s.history.isOurs():
			return fmt.Errorf("somebody else has installed the release %s; uninstall it, or choose another name", r.Name)
		case matches && good.number == before.number:
			return nil
		case matches:
			return s.rollBack(good)
		}
		if err := s.settle(); err != nil {
			return err
		}
		if !s.history.wasInstalled() {
			return s.install(p)
		}
		err := s.upgrade(p)
		if err == nil || s.ctx.Err() != nil || s.history.last().number == before.number || good.number == 0 {
			return err
		}
		return errors.Join(fmt.Errorf("the upgrade was rolled back: %w", err), s.rollBack(good))
	})
}

// Uninstall leaves a release of that name alone that Deploy did not make.
func (r Release) Uninstall(ctx context.Context) error {
	return r.with(ctx, func(s *session) error {
		if !s.history.isOurs() {
			return nil
		}
		if err := s.settle(); err != nil {
			return err
		}
		return s.uninstall()
	})
}
