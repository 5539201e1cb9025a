package rollout

import (
	"context"
	"errors"

	"atoll.dev/atoll/api/k0sctl/v1beta1"
)

// Reset wipes all the file's hosts. confirm is shown those that have anything to lose, and ends the run with an error.
func (e *Engine) Reset(ctx context.Context, confirm func([]*HostFacts) error) error {
	s := e.open(ctx, e.cluster().Spec.Hosts, locked)
	defer s.close()
	return s.explain(s.reset(s.ctx, confirm))
}

func (s *session) reset(ctx context.Context, confirm func([]*HostFacts) error) error {
	hosts := s.observeHosts(ctx, s.observeInstallation)
	if err := ctx.Err(); err != nil {
		return err
	}
	problems := checkOwnership(hosts, s.cluster().Metadata.Name, s.RenamedFrom)
	for _, h := range hosts {
		switch {
		case h.Unreachable != nil:
			problems = append(problems, problem(h, "", "%v\nif the host is gone for good, take it out of the file", h.Unreachable))
		case h.Installed.State && h.Installed.Version == "":
			problems = append(problems, problem(h, "", "it has a node's data, but no atoll to wipe it with; copy one to %s", h.K0sInstallPath))
		case h.Installed.Running && !h.Installed.Service:
			problems = append(problems, problem(h, "", "%s", outsideService))
		}
	}
	if len(problems) > 0 {
		return s.refusal(problems)
	}
	hosts = filter(hosts, func(h *HostFacts) bool { return !h.blank() })
	if err := confirm(hosts); err != nil {
		return err
	}
	// Workers first: one that outlived its controllers could no longer be proved to be theirs.
	for _, controllers := range []bool{false, true} {
		if err := each(filter(hosts, func(h *HostFacts) bool { return h.holdsCluster() == controllers }), s.limit(), func(h *HostFacts) error {
			defer s.Report.Idle(h.Label(), "")
			return onHost(h, s.resetHost(ctx, h))
		}); err != nil {
			return errors.Join(err, errors.New("run `atoll cluster reset` again to finish"))
		}
	}
	return nil
}

func (s *session) resetHost(ctx context.Context, h *HostFacts) error {
	if err := s.hooks(ctx, h, v1beta1.ActionConnect, v1beta1.After); err != nil {
		return err
	}
	if err := s.hooks(ctx, h, v1beta1.ActionReset, v1beta1.Before); err != nil {
		return err
	}
	if err := s.stopForGood(ctx, h); err != nil {
		return err
	}
	if err := s.wipe(ctx, h, false); err != nil {
		return err
	}
	s.Report.Idle(h.Label(), "wiped")
	return nil
}
