package stacks

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
)

// A directory that is being replaced lacks files for a moment.
const pruneDelay = 5 * time.Second

var lastingNamespaces = []string{metav1.NamespaceDefault, metav1.NamespaceSystem, metav1.NamespacePublic, corev1.NamespaceNodeLease}

// prune deletes the recorded objects that the files no longer state.
func (t *term) prune(s stack, stated map[ref]target, plans []*plan) (problems []error) {
	r := t.records[s.name]
	dropped := slices.DeleteFunc(slices.Clone(r.Objects), func(o ref) bool { return stated[o].stack == s.name })
	if len(dropped) == 0 {
		return nil
	}
	// Counted from the latest change of any stack, as a file may be on its way from one to another.
	for _, p := range plans {
		if due := p.history.noticedAt.Add(pruneDelay); time.Now().Before(due) {
			t.wakeAt(due)
			return nil
		}
	}
	slices.SortStableFunc(dropped, func(a, b ref) int { return b.rank() - a.rank() })
	for _, o := range dropped {
		if _, moved := stated[o]; !moved {
			if err := t.attempt(&t.state(o).deleting, s.digest, func() error { return t.drop(s, o, r.Objects, stated, plans) }); err != nil {
				problems = append(problems, fmt.Errorf("the stack %s no longer states %s, which is kept: %w", s.name, o, err))
				continue
			}
		}
		r.Objects = slices.DeleteFunc(slices.Clone(r.Objects), func(other ref) bool { return other == o })
	}
	return append(problems, t.saveRecord(s.name, r))
}

// drop returns nil once the object is gone, or no longer the stack's. left is what the stack still has.
func (t *term) drop(s stack, o ref, left []ref, stated map[ref]target, plans []*plan) error {
	mapping, err := t.mapping(o.groupKind())
	if meta.IsNoMatchError(err) {
		return t.confirmUnknown(o.Group)
	} else if err != nil {
		return err
	}
	client := t.objects.Resource(mapping.Resource).Namespace(o.Namespace)
	live, err := client.Get(t.ctx, o.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return nil
	case err != nil:
		return err
	case live.Labels[stackLabel] != s.name, len(live.OwnerReferences) > 0, live.DeletionTimestamp != nil,
		o.groupKind() == namespaceKind && slices.Contains(lastingNamespaces, o.Name):
		return nil
	case !s.history.removed() && !s.history.stated(o):
		return errors.New("it came from k0s or from another controller's copy; add it to the files here, or delete it with kubectl")
	}
	for _, p := range plans {
		// Only its own stack has been seen to be free of doubt.
		if p.incomplete && p.history.stated(o) {
			return fmt.Errorf("the stack %s may state it, and is not applied in full", p.name)
		}
	}
	for _, other := range stated {
		// Some objects go by two groups.
		if state := t.states[other.ref]; state != nil && state.mark.uid == live.UID {
			return nil
		}
		if o.groupKind() == namespaceKind && other.Namespace == o.Name || o.groupKind() == definitionKind && other.resource.GroupResource().String() == o.Name {
			return errors.New("objects that a stack still states would go with it; state it again, or remove those first")
		}
	}
	if err := errors.Join(t.confirmEmpty(o, s.name, left), confirmUnmentioned(o, t.unread)); err != nil {
		return err
	}
	err = client.Delete(t.ctx, o.Name, metav1.DeleteOptions{
		Preconditions: metav1.NewUIDPreconditions(string(live.UID)), PropagationPolicy: new(metav1.DeletePropagationBackground),
	})
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	t.log.Info("deleted what the files no longer state", "stack", s.name, "object", o.String())
	return nil
}

// confirmEmpty goes by the records, as a stack keeps its objects also while its files are missing here, outdated or broken.
func (t *term) confirmEmpty(o ref, stack string, left []ref) error {
	_, group, _ := strings.Cut(o.Name, ".")
	holds := func(other ref) bool {
		if o.groupKind() != definitionKind || other.Group != group {
			return o.groupKind() == namespaceKind && other.Namespace == o.Name
		}
		mapping, err := t.mapping(other.groupKind())
		if err != nil {
			return !meta.IsNoMatchError(err)
		}
		return mapping.Resource.GroupResource().String() == o.Name
	}
	for _, name := range slices.Sorted(maps.Keys(t.records)) {
		objects := t.records[name].Objects
		if name == stack {
			objects = left
		}
		if i := slices.IndexFunc(objects, holds); i >= 0 {
			return fmt.Errorf("%s of the stack %s would go with it; state it again, or remove that first", objects[i], name)
		}
	}
	return nil
}

// confirmUnmentioned spares an object that may have moved to a file which is not applied, as when its directory was renamed.
func confirmUnmentioned(o ref, unread []string) error {
	for _, path := range unread {
		data, _ := readFinished(path)
		has := func(word string) bool {
			return regexp.MustCompile(`(^|[^\w.-])` + regexp.QuoteMeta(word) + `($|[^\w.-])`).Match(data)
		}
		if has(o.Kind) && has(o.Name) {
			return fmt.Errorf("%s may state it, and is not applied; correct that, or remove it", path)
		}
	}
	return nil
}

// confirmUnknown tells a kind that has gone, and its objects with it, from one whose server does not answer.
func (t *term) confirmUnknown(group string) error {
	_, _, err := discovery.ServerGroupsAndResourcesWithContext(t.ctx, discovery.ToDiscoveryInterfaceWithContext(t.discovery))
	failed, partly := discovery.GroupDiscoveryFailedErrorGroups(err)
	if !partly {
		return err
	}
	for version, err := range failed {
		if version.Group == group {
			return err
		}
	}
	return nil
}
