package helm

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"reflect"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	chartcommon "helm.sh/helm/v4/pkg/chart/common"
	"helm.sh/helm/v4/pkg/kube"
	kubefake "helm.sh/helm/v4/pkg/kube/fake"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"atoll.dev/atoll/api/helm/v1beta1"
	k0s "atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/controlplane/identity"
	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/supervise"
)

var must = hosttest.Must

// fixture is a cluster in a bubble of false time. Helm's actions and storage are real; a release's objects are not.
type fixture struct {
	t       *testing.T
	client  *fake.Clientset
	objects *dynamicfake.FakeDynamicClient
	// dir holds a chart.
	dir    string
	term   *term
	health *health.Tracker
	stop   func()

	mu sync.Mutex
	// waits says how the next waits of each release end: "fail", or "hang" until the session ends. Then they succeed.
	waits map[string][]string
}

func inCluster(t *testing.T, test func(f *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, client: fake.NewSimpleClientset(), dir: t.TempDir(), stop: func() {}, waits: map[string][]string{}}
		f.setVersion(f.dir, "1.0.0")
		f.objects = dynamicfake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), map[schema.GroupVersionResource]string{v1beta1.Resource: "ChartList"})
		f.objects.PrependReactor("*", "*", f.likeTheAPI)
		defer func() { f.stop() }()
		test(f)
	})
}

// likeTheAPI adds UIDs, generations and finalizers to the fake.
func (f *fixture) likeTheAPI(action clienttesting.Action) (bool, runtime.Object, error) {
	tracker, namespace := f.objects.Tracker(), action.GetNamespace()
	stored := func(name string) *unstructured.Unstructured {
		object, _ := tracker.Get(v1beta1.Resource, namespace, name)
		found, _ := object.(*unstructured.Unstructured)
		return found
	}
	if action.GetResource() != v1beta1.Resource {
		return true, &unstructured.Unstructured{}, nil
	}
	switch a := action.(type) {
	case clienttesting.CreateActionImpl:
		object := a.Object.(*unstructured.Unstructured)
		object.SetUID(types.UID(rand.Text()))
		object.SetGeneration(1)
		object.SetCreationTimestamp(metav1.Now())
		return true, object, tracker.Create(v1beta1.Resource, object, namespace)
	case clienttesting.UpdateActionImpl:
		object := a.Object.(*unstructured.Unstructured)
		before := stored(object.GetName())
		if object.Object["status"] = before.Object["status"]; !reflect.DeepEqual(before.Object["spec"], object.Object["spec"]) {
			object.SetGeneration(before.GetGeneration() + 1)
		}
		if object.GetDeletionTimestamp() != nil && len(object.GetFinalizers()) == 0 {
			return true, object, tracker.Delete(v1beta1.Resource, namespace, object.GetName())
		}
		return true, object, tracker.Update(v1beta1.Resource, object, namespace)
	case clienttesting.DeleteActionImpl:
		if object := stored(a.Name); len(object.GetFinalizers()) > 0 {
			object.SetDeletionTimestamp(new(metav1.Now()))
			return true, object, tracker.Update(v1beta1.Resource, object, namespace)
		}
	}
	return false, nil, nil
}

func (f *fixture) setVersion(dir, version string) {
	must(f.t, os.MkdirAll(dir, 0o755))
	// Renamed into place, as two writes within one tick of the file system's clock would look alike.
	hosttest.Write(f.t, dir+"/next", "{apiVersion: v2, name: app, version: "+version+"}")
	must(f.t, os.Rename(dir+"/next", dir+"/Chart.yaml"))
}

func (f *fixture) Synced() bool                               { return true }
func (f *fixture) Notify(*supervise.Group, supervise.Trigger) {}
func (f *fixture) List() (records []*corev1.ConfigMap) {
	list, err := f.client.CoreV1().ConfigMaps(metav1.NamespaceSystem).List(context.Background(), metav1.ListOptions{})
	must(f.t, err)
	for i := range list.Items {
		records = append(records, &list.Items[i])
	}
	return records
}

// controller starts one with some charts in its config, or starts it again.
func (f *fixture) controller(name string, charts ...k0s.HelmChart) *Keeper {
	return f.start(&Keeper{Controller: name, Config: k0s.Helm{Charts: charts}})
}

func (f *fixture) start(k *Keeper) *Keeper {
	k.Client, k.Objects, k.Records, k.HelmHome = f.client, f.objects, f, f.t.TempDir()
	k.prepare()
	f.register(k.Controller)
	must(f.t, k.state(f.t.Context()))
	return k
}

func (f *fixture) register(controller string) {
	_ = f.client.Tracker().Add(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: identity.ControllerRecord(controller)}})
}

func (f *fixture) chart(name string, changes ...func(*k0s.HelmChart)) k0s.HelmChart {
	c := k0s.HelmChart{Name: name, ChartName: f.dir, Namespace: "apps"}
	for _, change := range changes {
		change(&c)
	}
	return c
}

func withValues(text string) func(*k0s.HelmChart) { return func(c *k0s.HelmChart) { c.Values = text } }
func withOrder(order int) func(*k0s.HelmChart)    { return func(c *k0s.HelmChart) { c.Order = order } }

// lead ends the term that runs, begins one, and returns its warning once nothing more happens.
func (f *fixture) lead(k *Keeper) string {
	f.stop()
	t := k.newTerm(slog.New(slog.DiscardHandler), f.open)
	tracker := health.NewTracker(t.log)
	g := supervise.NewGroup(t.log, tracker, nil, nil)
	g.OnStop(t.finish)
	g.Loop(supervise.Loop{Name: "helm", Every: resyncInterval, Trigger: t.changed, Run: t.pass})
	f.term, f.health, f.stop = t, tracker, g.Stop
	return f.after(0)
}

// after lets time pass, and returns the warning.
func (f *fixture) after(d time.Duration) string {
	f.t.Helper()
	f.term.changed.Pull()
	time.Sleep(d)
	synctest.Wait()
	if problems := f.health.Problems(); len(problems) > 0 {
		f.t.Fatalf("the controller counts as down: %v", problems)
	}
	for _, warning := range f.health.Warnings() {
		return warning.Message
	}
	return ""
}

func (f *fixture) open(ctx context.Context, namespace string) (*session, error) {
	s := &session{namespace: namespace}
	s.ctx, s.end = context.WithCancelCause(ctx)
	fenced := &fake.Clientset{}
	fenced.AddReactor("*", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		if err := s.ctx.Err(); err != nil {
			return true, nil, err
		}
		object, err := f.client.Invokes(action, nil)
		return true, object, err
	})
	s.equip(fenced, scriptedObjects{PrintingKubeClient: &kubefake.PrintingKubeClient{Out: io.Discard}, f: f, s: s})
	s.helm.Capabilities = chartcommon.DefaultCapabilities
	return s, nil
}

type scriptedObjects struct {
	*kubefake.PrintingKubeClient
	f *fixture
	s *session
}

func (o scriptedObjects) GetWaiter(kube.WaitStrategy) (kube.Waiter, error) {
	return scriptedWaiter{&kubefake.PrintingKubeWaiter{Out: io.Discard}, o.f, o.s}, nil
}

type scriptedWaiter struct {
	kube.Waiter
	f *fixture
	s *session
}

func (o scriptedWaiter) WaitWithJobs(kube.ResourceList, time.Duration) error {
	next := ""
	o.f.mu.Lock()
	if script := o.f.waits[o.s.name]; len(script) > 0 {
		next, o.f.waits[o.s.name] = script[0], script[1:]
	}
	o.f.mu.Unlock()
	switch next {
	case "fail":
		return errors.New("not ready with hunter2")
	case "hang":
		<-o.s.ctx.Done()
	}
	return o.s.ctx.Err()
}

func (f *fixture) script(release, waits string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.waits[release] = strings.Fields(waits)
}

// wantHistory takes revisions such as "1:superseded 2:deployed".
func (f *fixture) wantHistory(release, want string) {
	f.t.Helper()
	var got []string
	for _, r := range f.session(release).history {
		got = append(got, fmt.Sprint(r.number, ":", r.status))
	}
	if strings.Join(got, " ") != want {
		f.t.Fatalf("the history of %s is %q, want %q", release, got, want)
	}
}

func (f *fixture) session(release string) *session {
	s, err := f.open(f.t.Context(), "apps")
	must(f.t, err)
	s.name = release
	must(f.t, s.readHistory())
	return s
}

func (f *fixture) object(name string) v1beta1.Chart {
	f.t.Helper()
	chart, err := storeOf(f.objects).get(f.t.Context(), v1beta1.Namespace, name)
	must(f.t, err)
	return chart
}

func (f *fixture) save(chart v1beta1.Chart) {
	f.t.Helper()
	_, err := storeOf(f.objects).save(f.t.Context(), chart)
	must(f.t, err)
}

func (f *fixture) delete(namespace, name string) {
	must(f.t, storeOf(f.objects).Namespace(namespace).Delete(f.t.Context(), name, metav1.DeleteOptions{}))
}

// ownChart is one that a user makes.
func (f *fixture) ownChart(name, release string) v1beta1.Chart {
	return v1beta1.Chart{
		ObjectMeta: metav1.ObjectMeta{Namespace: v1beta1.Namespace, Name: name},
		Spec:       v1beta1.Spec{ChartName: f.dir, ReleaseName: release, Namespace: "apps"},
	}
}

func (f *fixture) wantWarning(warning string, parts ...string) {
	f.t.Helper()
	if hosttest.WantText(f.t, warning, parts...); len(parts) == 0 && warning != "" {
		f.t.Fatalf("there is a warning: %s", warning)
	}
}

// writes counts the requests that change something.
func (f *fixture) writes() (count int) {
	for _, action := range append(f.client.Actions(), f.objects.Actions()...) {
		if verb := action.GetVerb(); verb != "get" && verb != "list" && action.GetResource().Resource != "customresourcedefinitions" {
			count++
		}
	}
	return count
}
