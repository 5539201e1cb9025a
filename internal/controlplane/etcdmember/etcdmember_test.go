package etcdmember

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic/fake"
	clienttesting "k8s.io/client-go/testing"

	"atoll.dev/atoll/api/etcd/v1beta1"
	"atoll.dev/atoll/internal/controlplane/membership"
	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/host/hosttest"
)

var must = hosttest.Must

// fixture is a keeper, and its etcd.
type fixture struct {
	membership.List
	t      *testing.T
	keeper Keeper
	client *fake.FakeDynamicClient
	// writes counts those of objects, and definitions those of the resource.
	writes, definitions int
}

func (f *fixture) Survey(context.Context) (membership.List, error) { return f.List, nil }

func (f *fixture) Remove(_ context.Context, list membership.List, leaving membership.Member) error {
	if err := list.CheckLeave(leaving); err != nil {
		return err
	}
	f.Members = slices.DeleteFunc(slices.Clone(f.Members), func(m membership.Member) bool { return m.ID == leaving.ID })
	return nil
}

func (f *fixture) join(name, id string) *membership.Member {
	f.Members = append(f.Members, membership.Member{ID: id, Name: name, PeerURL: "https://192.0.2." + id + ":2380", Reachable: true})
	return &f.Members[len(f.Members)-1]
}

// newFixture has objects for the members c1, c2 and c3, of which the first is local.
func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, List: membership.List{Quorum: true}}
	f.client = fake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), map[schema.GroupVersionResource]string{v1beta1.Resource: v1beta1.Kind + "List"})
	f.client.PrependReactor("patch", "customresourcedefinitions", func(clienttesting.Action) (bool, runtime.Object, error) {
		f.definitions++
		return true, &unstructured.Unstructured{}, nil
	})
	// The fake sets no resource version, by which the keeper tells an object that is stored.
	f.client.PrependReactor("*", v1beta1.Resource.Resource, func(action clienttesting.Action) (bool, runtime.Object, error) {
		if write, ok := action.(clienttesting.CreateAction); ok {
			f.writes++
			write.GetObject().(metav1.Object).SetResourceVersion(fmt.Sprint(f.writes))
		}
		return false, nil, nil
	})
	f.keeper = Keeper{Client: f.client, Members: f}
	f.join("c1", "1").Local = true
	f.join("c2", "2")
	f.join("c3", "3")
	f.reconcile("c1 1 True", "c2 2 True", "c3 3 True")
	return f
}

func (f *fixture) askToLeave(names ...string) {
	objects := f.client.Resource(v1beta1.Resource)
	for _, name := range names {
		object, err := objects.Get(f.t.Context(), name, metav1.GetOptions{})
		must(f.t, err)
		must(f.t, unstructured.SetNestedField(object.Object, true, "spec", "leave"))
		_, err = objects.Update(f.t.Context(), object, metav1.UpdateOptions{})
		must(f.t, err)
	}
}

// reconcile checks the objects, each written as its name, member ID and Joined condition, then its wish to leave and what came of that.
func (f *fixture) reconcile(want ...string) []v1beta1.EtcdMember {
	f.t.Helper()
	must(f.t, f.keeper.Reconcile(f.t.Context()))
	objects, err := f.keeper.load(f.t.Context())
	must(f.t, err)
	var got []string
	for _, o := range objects {
		leave := map[bool]string{true: "leave"}[o.Spec.Leave]
		got = append(got, strings.TrimSpace(fmt.Sprintln(o.Name, o.Status.MemberID, o.Status.Conditions[0].Status, leave, o.Status.ReconcileStatus)))
	}
	if !slices.Equal(got, want) {
		f.t.Fatalf("the objects are %q, want %q", got, want)
	}
	return objects
}

// wantRest matters because each write wakes the keeper again.
func (f *fixture) wantRest() {
	f.t.Helper()
	before := f.writes
	if must(f.t, f.keeper.Reconcile(f.t.Context())); f.writes != before {
		f.t.Errorf("%d writes, though nothing has changed", f.writes-before)
	}
}

func (f *fixture) wantMembers(count int) {
	f.t.Helper()
	if len(f.Members) != count {
		f.t.Fatalf("the members are %v, want %d", f.Members, count)
	}
}

func TestObjectsFollowTheMembers(t *testing.T) {
	f := newFixture(t)
	f.join("", "8")
	f.join("no_name", "9")
	f.join("C4", "4").Learner = true
	objects := f.reconcile("c1 1 True", "c2 2 True", "c3 3 True", "c4 4 Unknown")
	hosttest.WantText(t, objects[3].Status.PeerAddress, "192.0.2.4")

	f.Members[5].Learner = false
	f.Members = slices.Delete(f.Members, 1, 2)
	f.reconcile("c1 1 True", "c2 2 False", "c3 3 True", "c4 4 True")
	f.wantRest()
}

func TestAMemberLeavesAndItsSuccessorStays(t *testing.T) {
	f := newFixture(t)
	f.askToLeave("c2")
	f.reconcile("c1 1 True", "c2 2 False leave Success", "c3 3 True")
	f.wantMembers(2)
	f.wantRest()

	f.join("c2", "7")
	f.reconcile("c1 1 True", "c2 7 True", "c3 3 True")
	f.wantRest()
	f.wantMembers(3)
}

func TestARefusedRemovalIsTriedAgain(t *testing.T) {
	f := newFixture(t)
	f.Members[2].Reachable = false
	f.askToLeave("c2")
	objects := f.reconcile("c1 1 True", "c2 2 True leave Failed", "c3 3 True")
	hosttest.WantText(t, objects[1].Status.Message, "would lose its quorum")
	f.wantRest()

	f.Members[2].Reachable = true
	f.reconcile("c1 1 True", "c2 2 False leave Success", "c3 3 True")
}

func TestEachRemovalIsJudgedByTheMembersThatAreLeft(t *testing.T) {
	f := newFixture(t)
	f.askToLeave("c1", "c2", "c3")
	// The local member's removal is recorded by the next leader.
	f.reconcile("c1 1 True leave", "c2 2 True leave", "c3 3 True leave")
	f.wantMembers(2)
	f.reconcile("c1 1 False leave Success", "c2 2 False leave Success", "c3 3 True leave")
	f.reconcile("c1 1 False leave Success", "c2 2 False leave Success", "c3 3 True leave Failed")
	f.wantMembers(1)
}

func TestAListWithoutAQuorumChangesNothing(t *testing.T) {
	f := newFixture(t)
	f.Quorum, f.Members, f.writes = false, f.Members[:1], 0
	if err := f.keeper.Reconcile(t.Context()); !errors.Is(err, membership.ErrNoQuorum) || f.writes > 0 {
		t.Errorf("%d writes, %v", f.writes, err)
	}
}

func TestADeletedDefinitionIsWrittenAgain(t *testing.T) {
	f := newFixture(t)
	f.client.PrependReactor("list", "*", func(clienttesting.Action) (bool, runtime.Object, error) {
		return f.definitions < 2, nil, apierrors.NewNotFound(v1beta1.Resource.GroupResource(), "")
	})
	if err := f.keeper.Reconcile(t.Context()); !errors.Is(err, health.ErrStarting) {
		t.Errorf("without the definition: %v", err)
	}
	f.reconcile("c1 1 True", "c2 2 True", "c3 3 True")
}
