package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/internal/airgap/kit"
	"atoll.dev/atoll/internal/fleet/bootstrap"
	"atoll.dev/atoll/internal/fleet/objects"
)

// converge looks, decides, and takes one step. It returns how soon the next may be due.
func (s *pass) converge(ctx context.Context) (next time.Duration, err error) {
	if err := s.equip(ctx); err != nil {
		return 0, err
	}
	run := s.run()
	var sight bootstrap.Sight
	wanted := s.wantedVersion()
	if run.Kit, s.version, err = s.release(wanted); err == nil {
		run.Hosts, err = s.meet(ctx)
	}
	if err == nil {
		sight, err = run.Look(ctx, names(s.machines))
	}
	if err != nil {
		s.needsPerson("%s", objects.Line(err))
		s.sumUp("")
		return min(s.Period, 10*time.Second), nil
	}
	if s.note(sight); s.wantedVersion() != wanted && s.wantedVersion() != s.version {
		// The hosts have turned out to run another.
		return time.Millisecond, nil
	} else if slices.ContainsFunc(s.machines, func(m machine) bool { return holdsData(m) && m.Status.Node.Version == s.version }) {
		s.cluster.Status.Version = s.version
	}
	s.hasBackup = s.newestBackup() != ""
	s.decide()
	if err := s.carryOut(ctx); err != nil {
		return 0, err
	}
	waits, changed, err := s.changeHosts(ctx, run, sight)
	if err != nil || changed {
		return time.Millisecond, err
	}
	if sight.Serves {
		run.Hosts = slices.DeleteFunc(run.Hosts, func(h bootstrap.Host) bool { return !sight.Hosts[h.Name].Joined || h.Leaves })
		waits = cmp.Or(waits, objects.Line(s.tend(ctx, run)))
	}
	s.sumUp(waits)
	return s.pace(), nil
}

func names(machines []machine) (all []string) {
	for _, m := range machines {
		all = append(all, m.Name)
	}
	return all
}

// wantedVersion never follows a new kit unasked. Without a record of its own it goes by the hosts.
func (s *pass) wantedVersion() string {
	wanted := cmp.Or(s.cluster.Spec.Version, s.cluster.Status.Version)
	for _, m := range where(s.machines, holdsData) {
		wanted = cmp.Or(wanted, m.Status.Node.Version)
	}
	return wanted
}

// release falls back on the version that runs, so that a kit which is missing does not end repairs and backups.
func (s *pass) release(wanted string) (*kit.Kit, string, error) {
	distribution, running := v1beta1.Distribution(s.cluster.Spec.Distribution), s.cluster.Status.Version
	found, is, missing := s.Stock.Release(distribution, wanted)
	if missing != nil && running != "" {
		if found, is, err := s.Stock.Release(distribution, running); err == nil {
			s.needsPerson("%s", objects.Line(missing))
			return found, is, nil
		}
	}
	return found, is, missing
}

func (s *pass) run() bootstrap.Run {
	return bootstrap.Run{Cluster: s.cluster, Mark: s.Seed.Mark(s.key), Atoll: s.Atoll}
}

// equip gives each machine its finalizer, its key, and what its pool changes in place.
func (s *pass) equip(ctx context.Context) error {
	key := strings.TrimSpace(string(ssh.MarshalAuthorizedKey(s.Seed.Key(s.key).PublicKey())))
	for _, m := range s.machines {
		m.Status.Orders.AuthorizedKey = key
		if err := s.editMachine(ctx, m, func(m machine) {
			if m.DeletionTimestamp == nil {
				controllerutil.AddFinalizer(m, finalizer)
			}
			for _, pool := range s.pools {
				if pool.Name == m.Spec.Pool && upToDate(m, pool) {
					m.Spec.Make = pool.Spec.Make
				} else if pool.Name == m.Spec.Pool && pool.Spec.Provider == m.Spec.Provider {
					m.Spec.Identity = pool.Spec.Identity
				}
			}
		}); err != nil {
			return err
		}
	}
	return nil
}

// carryOut stores a decision, and does what needs no host.
func (s *pass) carryOut(ctx context.Context) error {
	if err := s.save(ctx); err != nil {
		return err
	}
	s.announce()
	for _, pool := range s.grow {
		m := &v1alpha1.Machine{
			ObjectMeta: metav1.ObjectMeta{Namespace: pool.Namespace, GenerateName: pool.Name + "-", Labels: objects.Labels(s.key.Name), Finalizers: []string{finalizer}},
			Spec:       v1alpha1.MachineSpec{Pool: pool.Name, Make: pool.Spec.Make},
		}
		if err := s.Create(ctx, m); err != nil {
			return err
		}
	}
	for _, m := range s.machines {
		mayBeMember := m.Status.Node.HostKey != "" || m.Status.Node.Joined || wasAdopted(m) && s.serves
		if leaves(m) && (!mayBeMember || s.cluster.Status.ID == "" && !infra(m).Existing) {
			if err := s.dispose(ctx, m, v1alpha1.Destroy); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *pass) announce() {
	for _, e := range s.events {
		s.Log.Info(e.message, "cluster", s.key)
		s.Events.Event(s.cluster, corev1.EventTypeNormal, e.reason, e.message)
	}
	s.events = nil
}

// pace looks often while a machine is new, and less and less often at one that does not come.
func (s *pass) pace() time.Duration {
	if s.cluster.Status.Ready {
		return 0
	}
	newest := s.cluster.CreationTimestamp.Time
	moments := s.cluster.Status.Repairs
	if failure := s.cluster.Status.Failure; failure != nil {
		moments = append(slices.Clone(moments), failure.At)
	}
	for _, m := range s.machines {
		moments = append(moments, m.CreationTimestamp)
	}
	for _, at := range moments {
		if at.After(newest) {
			newest = at.Time
		}
	}
	return min(max(time.Since(newest)/5, 2*time.Second), s.Period)
}

func (s *pass) sumUp(waits string) {
	status := &s.cluster.Status
	for _, pool := range s.pools {
		members := where(s.machines, func(m machine) bool { return m.Spec.Pool == pool.Name })
		pool.Status = v1alpha1.PoolStatus{
			Replicas: len(members), Ready: len(where(members, works)), UpToDate: len(where(members, func(m machine) bool { return upToDate(m, pool) })),
		}
		if n := pool.Spec.Replicas; pool.Status != (v1alpha1.PoolStatus{Replicas: n, Ready: n, UpToDate: n}) {
			waits = cmp.Or(waits, s.firstWait(members), fmt.Sprintf("%s has %d of %d machines ready and up to date", pool.Name, min(pool.Status.Ready, pool.Status.UpToDate), n))
		}
	}
	waits = cmp.Or(waits, s.firstWait(slices.Concat(s.machines, s.going)))
	status.Machines = fmt.Sprintf("%d/%d", len(where(s.machines, works)), len(s.machines))
	status.Stuck, status.Message = len(s.stuck) > 0, objects.Line(errors.New(cmp.Or(strings.Join(s.stuck, "; "), waits)))
	status.Serves, status.ObservedGeneration = status.Serves && s.serves, s.cluster.Generation
	status.Ready = status.Serves && status.Message == ""
}

func (s *pass) firstWait(machines []machine) string {
	for _, m := range machines {
		if wait := m.Waits(); wait != "" {
			return m.Name + ": " + wait
		}
	}
	return ""
}
