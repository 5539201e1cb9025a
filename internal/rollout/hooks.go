package rollout

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/internal/clusterfile"
	"atoll.dev/atoll/internal/remote"
)

// hooks runs a host's commands for one stage of an action, as the login user, and stops at the first that fails.
func (s *session) hooks(ctx context.Context, h *HostFacts, action v1beta1.Action, stage v1beta1.Stage) error {
	commands := h.Hooks.Get(action, stage)
	for i, command := range commands {
		// The command itself may hold a substituted secret.
		name := fmt.Sprintf("the hook %s.%s[%d]", action, stage, i)
		s.Report.Doing(h.Label(), "running "+name)
		var output bytes.Buffer
		script := remote.Hook(command)
		script.Env, script.Stdout = Environment(h.Environment), &output
		err := s.link(h).conn.Run(ctx, script)
		if text := strings.TrimSpace(output.String()); text != "" {
			s.Report.Notice(h.Label(), name+" says: "+text)
		}
		if err != nil {
			return fmt.Errorf("%s failed: %w", name, err)
		}
	}
	return nil
}

// around runs do between an action's hooks.
func (s *session) around(ctx context.Context, h *HostFacts, action v1beta1.Action, do func() error) error {
	if err := s.hooks(ctx, h, action, v1beta1.Before); err != nil {
		return err
	}
	if err := do(); err != nil {
		return err
	}
	return s.hooks(ctx, h, action, v1beta1.After)
}

// runConnectHooks comes before the checks, which such hooks prepare for. It runs none while a host may be another cluster's.
func (s *session) runConnectHooks(ctx context.Context) error {
	if !slices.ContainsFunc(s.hosts, func(h v1beta1.Host) bool { return len(h.Hooks.Get(v1beta1.ActionConnect, v1beta1.After)) > 0 }) {
		return nil
	}
	hosts := s.observeHosts(ctx, s.observeInstallation)
	if len(checkOwnership(hosts, s.cluster().Metadata.Name, s.RenamedFrom)) > 0 {
		return nil
	}
	return each(filter(hosts, (*HostFacts).known), s.limit(), func(h *HostFacts) error {
		defer s.Report.Idle(h.Label(), "")
		return onHost(h, s.hooks(ctx, h, v1beta1.ActionConnect, v1beta1.After))
	})
}

// Environment lists variables as NAME=value, in order.
func Environment(values map[string]string) []string {
	var variables []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		variables = append(variables, name+"="+values[name])
	}
	return variables
}

// ownHooks returns the action whose hooks surround the change to a host that stays, if there is one.
func (h *HostPlan) ownHooks() v1beta1.Action {
	switch {
	case h.Reset:
	case h.isNew():
		return v1beta1.ActionInstall
	case h.Upload:
		return v1beta1.ActionUpgrade
	}
	return ""
}

// hooksDue returns the actions whose after hooks end the change, those of one that was cut off first.
func (h *HostPlan) hooksDue() []v1beta1.Action {
	var due []v1beta1.Action
	if h.Record.Pending != nil && !h.Reset {
		due = slices.Clone(h.Record.Pending.Hooks)
	}
	if own := h.ownHooks(); own != "" && !slices.Contains(due, own) {
		due = append(due, own)
	}
	return due
}

func (h *HostPlan) hookLines(file *clusterfile.File) []string {
	switch {
	case h.Action == Remove:
		return HookLines(file, h.Host, v1beta1.ActionReset)
	case h.Reset:
		return hookLines(file, h.Host, nil, nil)
	}
	return hookLines(file, h.Host, []v1beta1.Action{v1beta1.ActionApply, h.ownHooks()}, append(h.hooksDue(), v1beta1.ActionApply))
}

// HookLines lists the hooks that one action calls on a host, such as "reset.before: COMMAND". They hold no secrets.
func HookLines(file *clusterfile.File, h v1beta1.Host, action v1beta1.Action) []string {
	return hookLines(file, h, []v1beta1.Action{action}, []v1beta1.Action{action})
}

func hookLines(file *clusterfile.File, h v1beta1.Host, before, after []v1beta1.Action) []string {
	var lines []string
	add := func(stage v1beta1.Stage, actions ...v1beta1.Action) {
		for _, action := range actions {
			for _, command := range h.Hooks.Get(action, stage) {
				lines = append(lines, file.Mask(fmt.Sprintf("%s.%s: %s", action, stage, command)))
			}
		}
	}
	add(v1beta1.After, v1beta1.ActionConnect)
	add(v1beta1.Before, before...)
	add(v1beta1.After, after...)
	return lines
}
