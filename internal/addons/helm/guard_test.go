package helm

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"helm.sh/helm/v4/pkg/kube"
	kubefake "helm.sh/helm/v4/pkg/kube/fake"
	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/cli-runtime/pkg/resource"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/rest"

	"atoll.dev/atoll/api/helm/v1beta1"
	"atoll.dev/atoll/internal/host/hosttest"
)

// objectsOf takes words such as Job.batch/name.
func objectsOf(words string) (objects kube.ResourceList) {
	for word := range strings.FieldsSeq(words) {
		kind, name, _ := strings.Cut(word, "/")
		objects.Append(&resource.Info{Namespace: "apps", Name: name, Mapping: &meta.RESTMapping{GroupVersionKind: schema.ParseGroupKind(kind).WithVersion("v1")}})
	}
	return objects
}

// deletions records what would be deleted, or waited for to go.
type deletions struct {
	*kubefake.PrintingKubeClient
	kube.Waiter
	names []string
}

func (d *deletions) note(objects kube.ResourceList) {
	for _, object := range objects {
		d.names = append(d.names, object.Name)
	}
}

func (d *deletions) Update(former, wanted kube.ResourceList, _ ...kube.ClientUpdateOption) (*kube.Result, error) {
	d.note(former.Difference(wanted))
	return nil, nil
}

func (d *deletions) Delete(objects kube.ResourceList, _ metav1.DeletionPropagation) (*kube.Result, []error) {
	d.note(objects)
	return nil, nil
}

func (d *deletions) GetWaiter(kube.WaitStrategy) (kube.Waiter, error) { return d, nil }

func (d *deletions) WaitForDelete(objects kube.ResourceList, _ time.Duration) error {
	d.note(objects)
	return nil
}

func TestOnlyAnUninstallDeletesData(t *testing.T) {
	all := objectsOf("ConfigMap/map PersistentVolumeClaim/claim PersistentVolume/volume Namespace/space CustomResourceDefinition.apiextensions.k8s.io/crd")
	remove := func(g *guard) {
		g.Delete(all, "")
		waiter, _ := g.GetWaiter("")
		must(t, waiter.WaitForDelete(all[:2], 0))
	}
	for name, c := range map[string]struct {
		guard guard
		act   func(*guard)
		want  string
	}{
		"an upgrade":             {guard{}, func(g *guard) { _, _ = g.Update(all, nil) }, "map"},
		"a hook that runs again": {guard{mending: true}, remove, "map map"},
		"an uninstall":           {guard{uninstalling: true}, remove, "map claim volume space crd map claim"},
	} {
		d := &deletions{}
		c.guard.Interface = d
		if c.act(&c.guard); strings.Join(d.names, " ") != c.want {
			t.Errorf("%s deletes %q, want %s", name, d.names, c.want)
		}
	}
}

func TestOnlyStuckJobsAreMadeAnew(t *testing.T) {
	job := func(name, release string, status batchv1.JobStatus) *batchv1.Job {
		marks := map[string]string{"meta.helm.sh/release-name": release, "meta.helm.sh/release-namespace": "apps"}
		return &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: "apps", Name: name, Annotations: marks}, Status: status}
	}
	s := &session{ctx: t.Context(), name: "app", namespace: "apps", client: fake.NewSimpleClientset(
		job("failed", "app", batchv1.JobStatus{Failed: 1}), job("foreign", "other", batchv1.JobStatus{Failed: 1}),
		job("done", "app", batchv1.JobStatus{CompletionTime: new(metav1.Now())}), job("running", "app", batchv1.JobStatus{Ready: new(int32(1))}),
	)}
	must(t, s.clearStuckJobs(objectsOf("Job.batch/failed Job.batch/foreign Job.batch/done Job.batch/running Job.batch/new")))
	for name, stays := range map[string]bool{"failed": false, "foreign": true, "done": true, "running": true} {
		if _, err := s.client.BatchV1().Jobs("apps").Get(t.Context(), name, metav1.GetOptions{}); (err == nil) != stays {
			t.Errorf("reading the Job %s gives %v", name, err)
		}
	}
}

func TestASessionIsFenced(t *testing.T) {
	requests := make(chan struct{}, 10)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		requests <- struct{}{}
		<-r.Context().Done()
	}))
	defer server.Close()
	api := &connection{config: &rest.Config{Host: server.URL}}
	term, end := context.WithCancel(t.Context())
	s, err := api.open(term, "apps")
	must(t, err)
	go func() {
		<-requests
		end()
	}()
	for range 2 {
		if _, err := s.helm.Releases.History("app"); !errors.Is(err, context.Canceled) || len(requests) > 0 {
			t.Fatalf("a request gives %v, and %d more got through", err, len(requests))
		}
	}

	server.Close()
	s, err = api.open(t.Context(), "apps")
	must(t, err)
	hosttest.WantError(t, s.guard.IsReachable(), "unreachable")
	hosttest.WantError(t, context.Cause(s.ctx), "will go on when the API server is back")
}

func TestDefaultPullPolicy(t *testing.T) {
	const added = "imagePullPolicy: Never"
	for manifest, want := range map[string]int{
		"{apiVersion: v1, kind: Pod, spec: {initContainers: [{name: a}], containers: [{name: b, imagePullPolicy: Always}]}}":                1,
		"{apiVersion: apps/v1, kind: Deployment, spec: {template: {spec: {containers: [{imagePullPolicy: null}, {imagePullPolicy: ''}]}}}}": 2,
		"{apiVersion: batch/v1, kind: CronJob, spec: {jobTemplate: {spec: {template: {spec: {containers: [{name: a}]}}}}}}":                 1,
		"{apiVersion: v1, kind: Pod, spec: {containers: [&a {imagePullPolicy: Always}, {<<: *a, name: b}]}}":                                0,
		"{apiVersion: apps.example/v1, kind: StatefulSet, spec: {template: {spec: {containers: [{name: a}]}}}}":                             0,
		"{apiVersion: v1, kind: Pod, spec: {initContainers: null, containers: [text]}}":                                                     0,
		"{apiVersion: v1, kind: Pod, spec: text}": 0,
	} {
		rendered, err := defaultPullPolicy("Never").Run(bytes.NewBufferString("kind: ConfigMap\ndata: {a: 'on', b: \"1\"}\n---\n" + manifest))
		must(t, err)
		text, _ := io.ReadAll(rendered)
		plain := strings.NewReplacer("'Never'", "Never", `"Never"`, "Never").Replace(string(text))
		if hosttest.WantText(t, plain, `{a: 'on', b: "1"}`); strings.Count(plain, added) != want {
			t.Errorf("%s\ngives %s", manifest, text)
		}
	}
}

func TestMessagesHoldNoSecrets(t *testing.T) {
	w := &work{secrets: secretsIn(v1beta1.Spec{
		Repository: &v1beta1.Repository{Password: "hunter2"},
		Values:     "image: nginx\nauth: {adminPassword: 123456, usePassword: true}\n---\nsecrets: [{value: hunter22}]",
	})}
	got := w.printable(errors.New("nginx true hunter2\n123456  hunter22 aHVudGVyMjI="))
	if want := "nginx true <redacted>; <redacted> <redacted> <redacted>"; got != want {
		t.Errorf("the message is %q, want %q", got, want)
	}
	if got := w.printable(errors.New("a" + strings.Repeat("ä", messageLimit))); !strings.HasSuffix(got, "ä...") || len(got) > messageLimit+3 {
		t.Errorf("a long message is %q", got)
	}
}
