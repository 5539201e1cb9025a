// Package stacks keeps the objects in the cluster that the directories in <data-dir>/manifests state.
// Every controller follows its own copy of them, and the leader applies its copy unless the cluster has a newer one.
package stacks

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/kubewatch"
	"atoll.dev/atoll/internal/supervise"
)

const (
	componentName = "manifests"
	// For changes that no event tells of, as behind a link or on a file server.
	rescanInterval = time.Minute
	shownProblems  = 20
)

// Options are what a Keeper needs.
type Options struct {
	Paths                 layout.Paths
	Controller, ClusterID string
	// Config and Client are an administrator's.
	Config *rest.Config
	Client kubernetes.Interface
	// Reserved reports whether a path below the manifests directory is one that k0s writes for itself.
	Reserved func(name string) bool
}

// Keeper follows one controller's stacks.
type Keeper struct {
	Options
	shelf   *shelf
	files   *fileWatch
	records *kubewatch.Cache[*corev1.ConfigMap]
	changed supervise.Trigger
	alarm   *time.Timer

	mu sync.Mutex
	// term is nil unless this controller leads.
	term *term
}

// Start follows the stacks until the group stops. All that goes wrong is a warning: the controller itself works.
func Start(g *supervise.Group, o Options) *Keeper {
	k := &Keeper{
		Options: o, changed: supervise.NewTrigger(), records: kubewatch.ConfigMaps(g, o.Client, recordLabel, ""),
		shelf: openShelf(o.Paths.Manifests(), filepath.Join(o.Paths.Data, "stacks.json"), o.ClusterID, o.Reserved),
	}
	k.files, k.alarm = watchFiles(g, k.changed), time.AfterFunc(0, k.changed.Pull)
	k.records.Notify(g, k.changed)
	// Not a supervise.Loop, which would count as starting for as long as the first apply takes.
	g.Go(func(ctx context.Context) {
		defer g.Health.Forget(componentName)
		defer k.alarm.Stop()
		for ctx.Err() == nil {
			if wait := k.files.unrest(); wait > 0 {
				k.changed.Await(ctx, wait)
				continue
			}
			problems, wait := k.pass(), rescanInterval
			g.Health.Report(componentName, health.Warning(summary(problems)))
			// No event tells that a file was closed.
			if errors.Is(errors.Join(problems...), errBeingWritten) {
				wait = 2 * settleTime
			}
			k.changed.Await(ctx, wait)
		}
	})
	return k
}

// Lead applies the stacks until the group stops.
func (k *Keeper) Lead(g *supervise.Group) {
	g.Go(func(ctx context.Context) {
		t, err := newTerm(ctx, k.Options, g.Log.With("component", componentName), k.changed)
		if err != nil {
			g.Fail(err)
			return
		}
		k.setTerm(t)
		<-ctx.Done()
		k.setTerm(nil)
	})
}

func (k *Keeper) setTerm(t *term) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.term = t
	k.changed.Pull()
}

// stack is a copy that the cluster should have.
type stack struct {
	name string
	*stackCopy
	history *history
}

func (k *Keeper) pass() []error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if err := k.shelf.ensureDir(); err != nil {
		return []error{err}
	}
	// Before the scan, so that no change falls between the two.
	k.files.follow(k.shelf.dir)
	copies, problems := k.shelf.scan()
	if !k.records.Synced() {
		k.alarm.Reset(time.Second / 2)
		return problems
	}
	records := decodeRecords(k.records.List())
	if k.term != nil {
		var err error
		if records, err = k.term.currentRecords(records); err != nil {
			k.alarm.Reset(5 * time.Second)
			return append(problems, err)
		}
	}
	due, objections := k.judge(copies, records)
	if k.term == nil {
		return slices.Concat(problems, objections)
	}
	failures, next := k.term.converge(due, k.shelf.unread)
	k.alarm.Reset(time.Until(next))
	return slices.Concat(problems, objections, failures)
}

// judge picks the copies that are no older than the cluster's, and says where this controller and the cluster differ.
func (k *Keeper) judge(copies map[string]*stackCopy, records map[string]record) (due []stack, objections []error) {
	object := func(format string, args ...any) { objections = append(objections, fmt.Errorf(format, args...)) }
	for name, r := range records {
		_, has := k.shelf.copies[name]
		if k.term != nil && copies[name] == nil && !has && r.Digest != "" {
			object("this controller leads and has no copy of the stack %s, whose objects are kept as they are; copy %s here from %s",
				name, filepath.Join(k.shelf.dir, name), r.Controller)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(copies)) {
		r, h, dir := records[name], k.shelf.memory.Stacks[name], filepath.Join(k.shelf.dir, name)
		k.shelf.forget(name, copies[name], r)
		switch outdated := r.outdates(h, k.Controller); {
		case r.damage != nil:
			objections = append(objections, r.damage)
		case h.removed() && r.stored == nil:
		case outdated && h.removed():
			object("the stack %s has changed on %s since %s was removed here, so it is kept; copy it here again, or remove it there", name, r.Controller, dir)
		case outdated && r.Digest == "":
			object("%s is not applied, as the stack was removed on %s; remove it here too, or change one of its files to bring it back", dir, r.Controller)
		case outdated:
			object("%s is not applied, as the cluster has a newer copy from %s; copy that here, or change one of these files to make this the newer", dir, r.Controller)
		case k.term != nil:
			due = append(due, stack{name, copies[name], h})
		case r.Digest == h.Digest:
		case h.removed():
			object("%s was removed, so the stack is deleted once this controller leads; remove it on the other controllers too, or put it back", dir)
		default:
			object("%s is not applied yet, as this controller does not lead; give all controllers the same files", dir)
		}
	}
	return due, objections
}

func summary(problems []error) error {
	var lines []string
	for _, problem := range problems {
		if problem != nil && !errors.Is(problem, context.Canceled) {
			lines = append(lines, problem.Error())
		}
	}
	if len(lines) == 0 {
		return nil
	}
	if more := len(lines) - shownProblems; more > 0 {
		lines = append(lines[:shownProblems], fmt.Sprintf("and %d more", more))
	}
	return errors.New(strings.Join(lines, "\n"))
}
