package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// fault breaks one host until undo is called.
type fault struct {
	name string
	// darkens says that a replica on that host cannot serve meanwhile.
	darkens bool
	strike  func(t *testing.T, h host) (what string, undo func())
}

// storm draws faults for a plant. The same seed draws the same ones.
type storm struct {
	*plant
	*load
	kind   store
	random *rand.Rand
	// struck counts them by name.
	struck map[string]int
	// deck holds the faults that are still to come before any comes again.
	deck []fault
}

func (s *storm) processesOf(h host) []string {
	switch h.Name()[0] {
	case 'w':
		return []string{"daemon", "containerd", "kubelet", "node-services"}
	case 'd':
		return []string{s.process}
	}
	own := map[string][]string{"etcd": {"etcd", "etcd"}, "external-etcd": {}}[s.kind.name]
	if own == nil {
		own = []string{"kine", "kine"}
	}
	return append(own, "daemon", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
}

func (s *storm) signal(t *testing.T, h host, signal syscall.Signal) (name string, pid int) {
	names := s.processesOf(h)
	name = names[s.random.IntN(len(names))]
	processes, err := h.Processes()
	must(t, err)
	for _, p := range processes {
		if len(p.Args) > 1 && (p.Args[0] == name || name == "daemon" && (p.Args[1] == "controller" || p.Args[1] == "worker")) {
			must(t, syscall.Kill(p.PID, signal))
			return name, p.PID
		}
	}
	t.Fatalf("%s does not run on %s", name, h.Name())
	return "", 0
}

func (s *storm) faults() []fault {
	kill := fault{"killed process", false, func(t *testing.T, h host) (string, func()) {
		name, _ := s.signal(t, h, syscall.SIGKILL)
		return "kill " + name, func() {}
	}}
	return []fault{
		kill, kill,
		{"frozen process", false, func(t *testing.T, h host) (string, func()) {
			name, pid := s.signal(t, h, syscall.SIGSTOP)
			return "freeze " + name, func() { _ = syscall.Kill(pid, syscall.SIGCONT) }
		}},
		{"power cut", true, cutPower},
		{"isolated host", true, func(t *testing.T, h host) (string, func()) {
			return "isolate", h.block(t, "iifname eth0", "oifname eth0")
		}},
		{"cut link", false, func(t *testing.T, h host) (string, func()) {
			others := without(slices.Concat(s.hosts(), s.database), h)
			other := others[s.random.IntN(len(others))]
			return "part from " + other.Name(), h.partFrom(t, other)
		}},
	}
}

func cutPower(t *testing.T, h host) (string, func()) {
	must(t, h.Stop())
	return "cut the power", func() { must(t, h.Start(t.Context())) }
}

// draw goes through all kinds before it repeats one, so that a short run has each.
func (s *storm) draw() fault {
	if len(s.deck) == 0 {
		s.deck = s.faults()
		s.random.Shuffle(len(s.deck), func(i, j int) { s.deck[i], s.deck[j] = s.deck[j], s.deck[i] })
	}
	next := s.deck[0]
	s.deck = s.deck[1:]
	return next
}

// round strikes up to three hosts at once, or switches all off, and returns the number of faults.
func (s *storm) round(t *testing.T, blackout bool, most int) int {
	targets := slices.Concat(s.hosts(), s.database)
	s.random.Shuffle(len(targets), func(i, j int) { targets[i], targets[j] = targets[j], targets[i] })
	count := 1
	if !blackout {
		count = min(most, 1+s.random.IntN(3))
		targets = targets[:count]
	}
	var story []string
	var undo []func()
	lit := s.workers
	for _, h := range targets {
		f := fault{"all hosts down", true, cutPower}
		if !blackout {
			f = s.draw()
		}
		// Debian's units do not bring a database back that was killed.
		if !f.darkens && f.name != "cut link" && h.Name() == "db" && s.process == "" {
			f = fault{"power cut", true, cutPower}
		}
		if f.darkens {
			lit = without(lit, h)
			s.excused.Store(len(lit) == 0)
		}
		what, mend := f.strike(t, h)
		story, undo = append(story, h.Name()+": "+what), append(undo, mend)
		if !blackout || len(undo) == 1 {
			s.struck[f.name]++
		}
	}
	// Now and then a fault outlasts the leases of those who lead.
	lasts := time.Second + time.Duration(s.random.Int64N(int64(5*time.Second)))
	if s.random.IntN(10) == 0 {
		lasts = 20 * time.Second
	}
	t.Logf("%s, for %s: %s", time.Now().Format(time.TimeOnly), lasts.Round(100*time.Millisecond), strings.Join(story, "; "))
	time.Sleep(lasts)
	for _, mend := range undo {
		mend()
	}
	return count
}

// awaitHealed waits until every part does its job again. Only the faults have been undone.
func (s *storm) awaitHealed(t *testing.T) {
	t.Helper()
	since := time.Now()
	for _, c := range s.controllers {
		client := s.via(t, c, "127.0.0.1:6443")
		eventually(t, func() error { return wrap(c.Name(), ready(t.Context(), client)) })
	}
	if s.kind.name == managedEtcd.name {
		awaitVoters(t, s.controllers...)
	}
	s.awaitHolder(t, s.controllers...)
	for _, w := range s.writers {
		before := w.done.Load()
		eventually(t, func() error { return unless(w.done.Load() > before, "writer %d gets no write through", w.id) })
	}
	admin := s.through(t, s.controllers[0])
	eventually(t, func() error { return s.leasesRenewed(t, admin, since) })
	for _, w := range s.workers {
		// Each node must lead to both replicas.
		replicas := sets.New[string]()
		eventually(t, func() error {
			page, err := s.quickPage(w)
			if err == nil {
				replicas.Insert(page)
			}
			return errors.Join(err, unless(len(replicas) >= 2, "%s leads only to %v", w.Name(), replicas))
		})
	}
	awaitHealthy(t, s.hosts()...)
	s.excused.Store(false)
}

// leasesRenewed fails until a controller manager, a scheduler and each kubelet have reported after a time.
func (s *storm) leasesRenewed(t *testing.T, admin cluster, since time.Time) error {
	leases, err := admin.CoordinationV1().Leases(metav1.NamespaceAll).List(t.Context(), metav1.ListOptions{})
	if err != nil {
		return err
	}
	silent := sets.New("w1", "w2")
	if len(s.controllers) > 1 {
		silent.Insert("kube-controller-manager", "kube-scheduler")
	}
	for _, lease := range leases.Items {
		if lease.Spec.RenewTime != nil && lease.Spec.RenewTime.After(since) {
			silent.Delete(lease.Name)
		}
	}
	return unless(len(silent) == 0, "no word from %s", sets.List(silent))
}

func number(t *testing.T, variable string, usual uint64) uint64 {
	value, err := strconv.ParseUint(cmp.Or(os.Getenv(variable), fmt.Sprint(usual)), 10, 64)
	if err != nil {
		t.Fatalf("%s is no number: %v", variable, err)
	}
	return value
}

// TestChaos runs one scenario on each datastore. `make chaos` gives it a length and a seed.
func TestChaos(t *testing.T) {
	t.Parallel()
	for _, kind := range stores {
		t.Run(kind.name, func(t *testing.T) {
			t.Parallel()
			faults, seed := int(number(t, "ATOLL_CHAOS_FAULTS", map[bool]uint64{true: 7, false: 3}[kind.name == managedEtcd.name])), number(t, "ATOLL_CHAOS_SEED", 1)
			t.Logf("%d faults from the seed %d", faults, seed)
			s := &storm{plant: newPlant(t, kind), kind: kind, random: rand.New(rand.NewPCG(seed, 0)), struck: map[string]int{}}
			s.blow(t, faults)
			s.checkWhole(t)
			s.checkBackup(t)
		})
	}
}

func (s *storm) blow(t *testing.T, faults int) {
	var stop func()
	s.load, stop = s.startLoad(t)
	s.awaitHealed(t)
	var healing []time.Duration
	for left := faults; left > 0; {
		// The last fault always switches everything off.
		left -= s.round(t, left == 1 || s.random.IntN(15) == 0, left-1)
		mended := time.Now()
		s.awaitHealed(t)
		healing = append(healing, time.Since(mended).Round(100*time.Millisecond))
	}
	stop()
	admin := s.through(t, s.controllers[0])
	must(t, s.check(t, admin))
	var done int64
	for _, w := range s.writers {
		done += w.done.Load()
	}
	slices.Sort(healing)
	t.Logf("faults: %v\n%d rounds, healed in a median of %s and at most %s\n%d operations are linearizable, with %d acknowledged writes; %d objects are kept\n%d pages, at most %s apart while a replica lived",
		s.struck, len(healing), healing[len(healing)/2], healing[len(healing)-1], len(s.history.Ops()), done, len(s.created), s.pages, s.longestSilence.Round(100*time.Millisecond))

	s.plantLosses(t, admin)
	caught := s.check(t, admin)
	must(t, containing(fmt.Sprint(caught), "the history of register-0 is not linearizable", "acknowledged objects are lost: ["+s.created[0]+"]"))
	t.Logf("the planted losses are caught: %v", caught)
}

// checkWhole has a new pod scheduled, and reads its log through each controller.
func (s *storm) checkWhole(t *testing.T) {
	admin := s.through(t, s.controllers[0])
	admin.kubectl(t, "create", "deployment", "after", "--image", probeImage)
	admin.kubectl(t, "rollout", "status", "deployment/after", "--timeout", patience.String())
	for _, c := range s.controllers {
		s.through(t, c).awaitLogs(t, "deployment/after")
	}
}

// checkBackup replaces the first controller with its backup. The objects come from there, or else the backup has said that they do not.
func (s *storm) checkBackup(t *testing.T) {
	c1, outside := s.controllers[0], s.kind.serve != nil
	s.through(t, c1).kubectl(t, "create", "secret", "generic", "kept", "--from-literal=key=value")
	output, err := c1.try(t, "backup", "--save-path=/tmp", "--no-images")
	must(t, err)
	equal(t, "warning in "+output, strings.Contains(output, "the cluster's objects are not in this backup, only its keys and config"), outside)
	if log := c1.log(t) + c1.atoll(t, "status", "-o", "json"); strings.Contains(log, databasePassword) {
		t.Fatal("the database's password is in the log or the status")
	}
	for _, c := range s.controllers {
		if c.Name() == c1.Name() || !outside {
			c.stop(t)
		}
	}
	c1.atoll(t, "reset")
	output, err = c1.try(t, "restore", regexp.MustCompile(`/tmp/\S+`).FindString(output), "--config-out", configFile)
	must(t, errors.Join(err, containing(output, "Restored")))
	equal(t, "warning in "+output, strings.Contains(output, "the cluster's objects are not in this backup"), outside)
	restored := found(t, c1, "controller")
	equal(t, "the Secret", restored.kubectl(t, "get", "secret/kept", "-o", "jsonpath={.data.key}"), "dmFsdWU=")
	restored.awaitLogs(t, "deployment/after")
}
