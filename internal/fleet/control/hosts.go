package control

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	"atoll.dev/atoll/internal/fleet/bootstrap"
	"atoll.dev/atoll/internal/fleet/objects"
	"atoll.dev/atoll/internal/rollout"
)

// changeHosts runs the engine if there is anything to do, and that is allowed now.
func (s *pass) changeHosts(ctx context.Context, run bootstrap.Run, sight bootstrap.Sight) (waits string, changed bool, err error) {
	status := &s.cluster.Status
	run.Hosts = s.stillHere(run.Hosts, sight)
	declaration := run.Declaration()
	var changes []string
	run.Hosts, changes = within(run.Hosts, sight)
	run.Exists = status.ID != ""
	restores := run.Exists && !slices.ContainsFunc(s.machines, func(m machine) bool { return holdsData(m) && (!isLost(m) || !leaves(m)) })
	switch failure := status.Failure; {
	case len(changes) == 0:
		status.Applied, status.Failure = declaration, nil
		return "", false, nil
	case !slices.ContainsFunc(run.Hosts, func(h bootstrap.Host) bool { return h.IsController() && !h.Leaves }),
		// One that does not answer may have founded the cluster just before the manager was killed.
		(!run.Exists || restores) && slices.ContainsFunc(s.machines, func(m machine) bool { return m.Spec.IsController() && stays(m) && !reachable(sight, m.Name) }),
		!run.Exists && len(s.grow) > 0,
		// It comes back by itself, and until then its services would only be found stopped.
		slices.ContainsFunc(s.machines, func(m machine) bool { return repairing(m) && infra(m).Message == "" && stays(m) }):
		return "", false, nil
	case failure != nil && failure.Declaration == declaration && s.now.Sub(failure.At.Time).Abs() < objects.Backoff(failure.Count, 30*time.Minute):
		if failure.Count > 2 {
			s.needsPerson("%s", failure.Message)
		}
		return failure.Message, false, nil
	case declaration == status.Applied:
		if !s.mayRepair(changes[0]) {
			return "", false, nil
		}
		for _, change := range changes {
			s.tell("HostRepaired", "%s", change)
		}
	}
	if restores && s.hasBackup {
		run.Restore = s.newestBackup()
		status.Restored = filepath.Base(run.Restore)
		s.tell("Restoring", "the controllers are gone, and the cluster is restored from %s", status.Restored)
	}
	s.sumUp(changes[0])
	if err := s.save(ctx); err != nil {
		return "", false, err
	}
	s.announce()
	return "", true, s.apply(ctx, run, declaration)
}

// stillHere brings the hosts up to date with the decision.
func (s *pass) stillHere(hosts []bootstrap.Host, sight bootstrap.Sight) (here []bootstrap.Host) {
	for _, h := range hosts {
		if i := slices.IndexFunc(s.machines, func(m machine) bool { return m.Name == h.Name }); i >= 0 && !s.awaitsAnswer(s.machines[i], sight) {
			h.Leaves = leaves(s.machines[i])
			here = append(here, h)
		}
	}
	return here
}

// awaitsAnswer keeps one failed login from leaving a host unwiped, with its node running.
func (s *pass) awaitsAnswer(m machine, sight bootstrap.Sight) bool {
	if !leaves(m) || !infra(m).Existing || sight.Hosts[m.Name].Unreachable == nil {
		return false
	}
	silence := m.Status.Node.SilentSince
	if silence == nil {
		s.needsPerson("%s is to go, and its kubelet answers while SSH does not; mend its login, or switch it off", m.Name)
	}
	return silence == nil || s.now.Sub(silence.Time).Abs() < time.Minute
}

func reachable(sight bootstrap.Sight, name string) bool {
	seen, looked := sight.Hosts[name]
	return looked && seen.Unreachable == nil && seen.Foreign == nil
}

// within leaves out the hosts that are down but stay, and says what is to be done to the others.
func within(hosts []bootstrap.Host, sight bootstrap.Sight) (kept []bootstrap.Host, changes []string) {
	for _, h := range hosts {
		switch h.Gone = !reachable(sight, h.Name); {
		case h.Leaves:
			changes = append(changes, h.Name+": remove it")
		case h.Gone:
			continue
		case len(sight.Hosts[h.Name].Changes) > 0:
			changes = append(changes, h.Name+": "+strings.Join(sight.Hosts[h.Name].Changes, ", "))
		case sight.Serves && !h.IsController() && !sight.Hosts[h.Name].Ready:
			// The engine would wait for it, and could do nothing for it.
			continue
		}
		kept = append(kept, h)
	}
	return kept, changes
}

func (s *pass) apply(ctx context.Context, run bootstrap.Run, declaration string) error {
	var mu sync.Mutex
	run.Doing = func(host, activity string) {
		s.Log.Info(activity, "cluster", s.key, "machine", host)
		mu.Lock()
		defer mu.Unlock()
		for _, m := range where(s.machines, func(m machine) bool { return m.Name == host }) {
			m.Status.Node.Ready, m.Status.Node.Message = false, activity
			_ = s.saveOne(ctx, m) // It is only for people, and the end of the pass writes it again.
		}
	}
	run.Notice = func(host, text string) { s.Log.Info(text, "cluster", s.key, "machine", host) }
	status := &s.cluster.Status
	if err := run.Apply(ctx); err != nil {
		failure := &v1alpha1.Failure{Declaration: declaration, Count: 1, At: metav1.Now(), Message: objects.Line(err)}
		if last := status.Failure; last != nil && last.Declaration == declaration {
			failure.Count += last.Count
		}
		// A refusal has touched nothing, so trying again soon costs nothing.
		if _, refused := errors.AsType[*rollout.Refusal](err); refused {
			failure.Count = min(failure.Count, 4)
		}
		status.Failure, status.Message = failure, failure.Message
		s.Log.Warn(failure.Message, "cluster", s.key)
		s.Events.Event(s.cluster, corev1.EventTypeWarning, "ChangeFailed", fmt.Sprintf("%.1000s", failure.Message))
		return nil
	}
	status.Applied, status.Failure, status.Serves = declaration, nil, false
	for _, h := range run.Hosts {
		for _, m := range where(s.machines, func(m machine) bool { return m.Name == h.Name && h.Leaves }) {
			if h.Gone && infra(m).Existing {
				s.Events.Eventf(s.cluster, corev1.EventTypeWarning, "MachineLeft", "%s is out of the cluster, and could not be wiped; reset it by hand", m.Name)
			}
			if err := s.dispose(ctx, m, v1alpha1.Destroy); err != nil {
				return err
			}
		}
	}
	return nil
}
