package stacks

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"

	"atoll.dev/atoll/internal/supervise"
)

const requestTimeout = 30 * time.Second

// term is what a leader knows until it stops leading.
type term struct {
	ctx        context.Context
	log        *slog.Logger
	controller string
	configMaps corev1client.ConfigMapInterface
	objects    metadata.Interface
	discovery  discovery.DiscoveryInterface

	// mapper is nil until it is needed. It is fetched again when it lacks a kind, once in a pass.
	mapper      meta.RESTMapper
	mapperFresh bool

	records map[string]record
	states  map[ref]*state
	watches *watches
	// unread are the manifests whose objects are unknown in this pass.
	unread []string
	// next is when a pass is due though nothing changes.
	next time.Time
}

func newTerm(ctx context.Context, o Options, log *slog.Logger, changed supervise.Trigger) (*term, error) {
	config := rest.CopyConfig(o.Config)
	// The requests come one at a time.
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	watcher, watcherErr := metadata.NewForConfig(config)
	config.Timeout = requestTimeout
	objects, objectsErr := metadata.NewForConfig(config)
	kinds, kindsErr := discovery.NewDiscoveryClientForConfig(config)
	core, coreErr := corev1client.NewForConfig(config)
	if err := errors.Join(watcherErr, objectsErr, kindsErr, coreErr); err != nil {
		return nil, err
	}
	return &term{
		ctx: ctx, log: log, controller: o.Controller, configMaps: core.ConfigMaps(metav1.NamespaceSystem), objects: objects, discovery: kinds,
		states: map[ref]*state{}, watches: newWatches(ctx, watcher, changed),
	}, nil
}

// currentRecords asks the API unless the cache agrees with what this term last read or wrote.
func (t *term) currentRecords(cached map[string]record) (map[string]record, error) {
	if t.records != nil && maps.EqualFunc(cached, t.records, func(a, b record) bool { return a.stored.ResourceVersion == b.stored.ResourceVersion }) {
		return t.records, nil
	}
	list, err := t.configMaps.List(t.ctx, metav1.ListOptions{LabelSelector: recordLabel})
	if err != nil {
		return nil, fmt.Errorf("read the records of the stacks: %w", err)
	}
	var configMaps []*corev1.ConfigMap
	for i := range list.Items {
		configMaps = append(configMaps, &list.Items[i])
	}
	t.records = decodeRecords(configMaps)
	return t.records, nil
}

func (t *term) saveRecord(stack string, r record) error {
	r, err := r.save(t.ctx, t.configMaps, stack)
	if err == nil {
		t.records[stack] = r
	}
	return err
}

func (t *term) wakeAt(at time.Time) {
	if at.Before(t.next) {
		t.next = at
	}
}

func (t *term) mapping(kind schema.GroupKind, versions ...string) (*meta.RESTMapping, error) {
	if t.mapper != nil {
		if mapping, err := t.mapper.RESTMapping(kind, versions...); err == nil || t.mapperFresh {
			return mapping, err
		}
	}
	groups, err := restmapper.GetAPIGroupResourcesWithContext(t.ctx, discovery.ToDiscoveryInterfaceWithContext(t.discovery))
	if err != nil {
		return nil, err
	}
	t.mapper, t.mapperFresh = restmapper.NewDiscoveryRESTMapper(groups), true
	return t.mapper.RESTMapping(kind, versions...)
}

// target is an object whose kind the cluster has.
type target struct {
	object
	stack    string
	resource schema.GroupVersionResource
}

// plan is what one stack asks for in this pass.
type plan struct {
	stack
	targets []target
	// incomplete says that some object of the files is not in the cluster as they state it.
	incomplete bool
}

// converge returns what went wrong, and when to come again.
func (t *term) converge(stacks []stack, unread []string) (problems []error, next time.Time) {
	t.next, t.mapperFresh, t.unread = time.Now().Add(rescanInterval), false, unread
	plans, stated := make([]*plan, len(stacks)), map[ref]target{}
	for i, s := range stacks {
		plans[i] = &plan{stack: s}
		problems = append(problems, t.resolve(plans[i])...)
	}
	problems = append(problems, t.settleClaims(plans, stated)...)

	var targets []target
	recorded := map[string]*plan{}
	for _, p := range plans {
		if err := t.announce(p); err != nil {
			problems = append(problems, err)
			t.wakeAt(time.Now().Add(5 * time.Second))
			continue
		}
		recorded[p.name], targets = p, append(targets, p.targets...)
	}
	slices.SortStableFunc(targets, func(a, b target) int { return a.rank() - b.rank() })
	for _, o := range targets {
		done, err := t.keep(o)
		problems = append(problems, err)
		recorded[o.stack].incomplete = recorded[o.stack].incomplete || !done
	}
	t.watches.keepOnly(targets)
	for _, p := range plans {
		if recorded[p.name] != nil && !p.incomplete && len(p.doubts) == 0 {
			problems = append(problems, t.prune(p.stack, stated, plans)...)
		}
	}
	maps.DeleteFunc(t.states, func(_ ref, s *state) bool { return !s.inUse })
	for _, s := range t.states {
		s.inUse = false
	}
	return problems, t.next
}

// resolve finds where each object goes.
func (t *term) resolve(p *plan) (problems []error) {
	for _, o := range p.objects {
		var mapping *meta.RESTMapping
		waiting := t.state(o.ref)
		err := t.attempt(&waiting.resolving, o.body, func() (err error) {
			mapping, err = t.mapping(o.groupKind(), o.version)
			return err
		})
		switch {
		case meta.IsNoMatchError(err) && waiting.resolving.failures <= quietFailures:
			// Its definition may be in this very pass.
			err = nil
		case meta.IsNoMatchError(err):
			err = fmt.Errorf("the cluster has no %s in %s; correct the name, or add its CustomResourceDefinition", o.Kind, schema.GroupVersion{Group: o.Group, Version: o.version})
		case err != nil:
		case mapping.Scope.Name() == meta.RESTScopeNameNamespace && o.Namespace == "":
			err = errors.New("it needs metadata.namespace, as a stack has no default one")
		default:
			if mapping.Scope.Name() == meta.RESTScopeNameRoot {
				o.Namespace = ""
			}
			p.targets = append(p.targets, target{o, p.name, mapping.Resource})
			continue
		}
		if p.incomplete = true; err != nil {
			problems = append(problems, fmt.Errorf("%s: %s: %w", o.source, o.ref, err))
		}
	}
	return problems
}

// settleClaims gives an object that is stated twice to the stack that has it, and there to the last file, as k0s does.
func (t *term) settleClaims(plans []*plan, stated map[ref]target) (problems []error) {
	for _, p := range plans {
		for _, o := range p.targets {
			loser, twice := stated[o.ref]
			if twice && loser.stack != o.stack && slices.Contains(t.records[loser.stack].Objects, o.ref) {
				loser, o = o, loser
			}
			if stated[o.ref] = o; twice {
				problems = append(problems, fmt.Errorf("%s: %s is not applied from here, as %s states it too; remove one of the two", loser.source, o.ref, o.source))
			}
		}
	}
	for _, p := range plans {
		p.targets = slices.DeleteFunc(p.targets, func(o target) bool { return stated[o.ref] != o })
	}
	return problems
}

// announce notes the copy and its objects before any is made, so that a leader that dies leaves none unaccounted for.
func (t *term) announce(p *plan) (err error) {
	r := t.records[p.name]
	if r.stored == nil {
		if r.Objects, err = t.labelled(p.name); err != nil {
			return err
		}
	}
	var stated []ref
	for _, o := range p.targets {
		stated = append(stated, o.ref)
	}
	r = r.succeededBy(p.history, t.controller)
	r.Objects = union(r.Objects, stated)
	return t.saveRecord(p.name, r)
}
