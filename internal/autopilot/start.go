package autopilot

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"atoll.dev/atoll/api/autopilot/v1beta2"
	"atoll.dev/atoll/internal/autopilot/order"
	"atoll.dev/atoll/internal/version"
)

const applyAgain = "delete the plan, and apply a corrected one"

// start fixes a plan's commands and targets, and makes the checks that need no host.
// removed lists what a Kubernetes minor version would take away from the cluster's users.
func start(plan *v1beta2.Plan, site Site, removed func(minor int) ([]string, error)) error {
	status := &plan.Status
	status.Started = &v1beta2.Started{Generation: plan.Generation, Commands: plan.Spec.Commands}
	status.State = v1beta2.Schedulable
	if len(plan.Spec.Commands) == 0 {
		status.State, status.Description = v1beta2.Warning, "spec.commands is empty; "+applyAgain
	}
	for i, command := range plan.Spec.Commands {
		status.Commands = append(status.Commands, site.resolve(i, command, status))
	}
	entries := site.entries(status)
	for i, command := range plan.Spec.Commands {
		notices, err := command.Validate(commandPath(i))
		if status.Notices = append(status.Notices, notices...); err != nil {
			stop(status, i, v1beta2.Warning, err)
		}
	}
	for _, e := range entries {
		if err := site.checkAllowed(e); err != nil {
			stop(status, e.index, v1beta2.Restricted, err)
		}
	}
	for _, e := range entries {
		if state, err := checkPresent(e); err != nil {
			e.set(state, "", err.Error())
			stop(status, e.index, v1beta2.IncompleteTargets, fmt.Errorf("%s: %w", e.Name, err))
		}
	}
	if !status.State.Running() {
		return nil
	}
	return site.checkVersions(status, entries, removed)
}

func commandPath(index int) string { return fmt.Sprintf("spec.commands[%d]", index) }

// stop ends a plan. The first cause stands.
func stop(status *v1beta2.PlanStatus, command int, state v1beta2.State, cause error) {
	if status.State.Running() {
		status.State, status.Description = state, strings.ReplaceAll(cause.Error(), "\n", "; ")
		status.Commands[command].State, status.Commands[command].Description = state, status.Description
	}
}

func (s Site) resolve(index int, command v1beta2.Command, status *v1beta2.PlanStatus) v1beta2.CommandStatus {
	pick := func(kind string, d v1beta2.Discovery, among []Member) (picked []v1beta2.NodeStatus) {
		names := d.Names()
		for _, m := range among {
			if len(d.Names()) == 0 && d.Selector != nil {
				if matches, _ := d.Selector.Matches(m.Name, m.Labels); matches {
					names = append(names, m.Name)
				}
			}
		}
		if len(names) == 0 && d.Selector != nil && len(among) > 0 {
			status.Notices = append(status.Notices, fmt.Sprintf("%s: the selector matches none of the %s", commandPath(index), kind))
		}
		for i, name := range names {
			if !slices.Contains(names[:i], name) {
				e := entry{NodeStatus: &v1beta2.NodeStatus{Name: name}}
				e.set(v1beta2.SignalPending, "", "")
				picked = append(picked, *e.NodeStatus)
			}
		}
		return picked
	}
	c, targets := v1beta2.CommandStatus{ID: index, State: v1beta2.SchedulableWait}, command.Targets()
	if command.K0sUpdate == nil {
		c.AirgapUpdate = &v1beta2.HostsStatus{Workers: pick("nodes", targets.Workers.Discovery, s.Nodes)}
		return c
	}
	controllers := pick("controllers", targets.Controllers.Discovery, s.Controllers)
	workers := pick("workers", targets.Workers.Discovery, s.Hosts()[len(s.Controllers):])
	// A controller that runs pods may be listed as both.
	workers = slices.DeleteFunc(workers, func(w v1beta2.NodeStatus) bool {
		m := find(s.Nodes, w.Name)
		return m != nil && m.Host.Controller && slices.ContainsFunc(controllers, func(c v1beta2.NodeStatus) bool { return c.Name == m.Host.Name })
	})
	c.K0sUpdate = &v1beta2.HostsStatus{Controllers: controllers, Workers: workers}
	return c
}

func (s Site) checkAllowed(e entry) error {
	kind := order.Workers
	if e.asController {
		kind = order.Controllers
	}
	for _, c := range s.Controllers {
		if slices.Contains(c.Report.Excludes, kind) {
			return fmt.Errorf("%s: the controller %s runs with --exclude-from-plans=%s", e.Name, c.Name, kind)
		}
	}
	return nil
}

func checkPresent(e entry) (v1beta2.NodeState, error) {
	switch m := e.member; {
	case m == nil && e.asController:
		return v1beta2.SignalMissingNode, errors.New("the cluster has no such controller; `kubectl get controlnodes` lists them")
	case m == nil:
		return v1beta2.SignalMissingNode, errors.New("the cluster has no such Node")
	case m.Report.Version == "":
		return v1beta2.SignalMissingNode, errors.New("it takes no part in plans, as it runs a version without autopilot, or has that disabled; update it with `atoll cluster apply`")
	case m.Host.Controller && !e.asController && e.command.K0sUpdate != nil:
		return v1beta2.SignalMissingNode, errors.New("it is a controller; list it under targets.controllers")
	case e.task().URL == "":
		return v1beta2.SignalMissingPlatform, fmt.Errorf("%s has no file for its platform, %.40s", commandPath(e.index), m.Report.Platform)
	}
	return "", nil
}

// checkVersions follows each host's version through the commands, and counts those as done that have it already.
func (s Site) checkVersions(status *v1beta2.PlanStatus, entries []entry, removed func(minor int) ([]string, error)) error {
	versions := map[order.Host]version.Number{}
	for _, m := range s.Hosts() {
		versions[m.Host] = m.version()
	}
	for index, command := range status.Started.Commands {
		update := command.K0sUpdate
		if update == nil {
			continue
		}
		target, err := version.Parse(update.Version)
		if err != nil {
			stop(status, index, v1beta2.Warning, fmt.Errorf("%s.k0supdate.version: %w", commandPath(index), err))
			return nil
		}
		raisesAPI := false
		for _, e := range entries {
			if e.index != index {
				continue
			}
			from := versions[e.member.Host]
			if from.Compare(target) == 0 && !update.ForceUpdate {
				e.set(v1beta2.SignalCompleted, "", "it has that version already")
			} else if err := s.checkMove(e, from, target, versions); err != nil {
				stop(status, index, v1beta2.Warning, fmt.Errorf("%s: %w", e.Name, err))
			}
			versions[e.member.Host] = target
			raisesAPI = raisesAPI || e.asController && from.Known() && target.Minor() > from.Minor()
		}
		if !raisesAPI || update.ForceUpdate || !status.State.Running() {
			continue
		}
		if inUse, err := removed(target.Minor()); err != nil {
			return err
		} else if len(inUse) > 0 {
			stop(status, index, v1beta2.Warning, fmt.Errorf("%s removes APIs that are in use: %s; write those objects with a newer API version, or set forceupdate",
				target, strings.Join(inUse, ", ")))
		}
	}
	return nil
}

func (s Site) checkMove(e entry, from, to version.Number, versions map[order.Host]version.Number) error {
	update := e.command.K0sUpdate
	if update.SkipDrain && e.member.Node != nil && from.Known() && from.Minor() != to.Minor() {
		return fmt.Errorf("it runs %s, and pods must not run on across a change of the kubelet's minor version; remove skipDrain", from)
	}
	if update.ForceUpdate {
		return nil
	}
	err := version.CheckStep(from, to)
	for _, c := range s.Controllers {
		if !e.asController {
			err = cmp.Or(err, version.CheckSkew(to, versions[c.Host], c.Name))
		}
	}
	return err
}

// Behind reports whether a host that is to get the executable, or with images alone any that the commands name, runs an older version.
func (s Site) Behind(commands []v1beta2.Command, than version.Number) bool {
	if executables := slices.DeleteFunc(slices.Clone(commands), func(c v1beta2.Command) bool { return c.K0sUpdate == nil }); len(executables) > 0 {
		commands = executables
	}
	status := &v1beta2.PlanStatus{Started: &v1beta2.Started{Commands: commands}}
	for i, command := range commands {
		status.Commands = append(status.Commands, s.resolve(i, command, status))
	}
	return slices.ContainsFunc(s.entries(status), func(e entry) bool { return e.member != nil && e.member.version().Compare(than) < 0 })
}
