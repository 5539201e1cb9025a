package revocation

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"atoll.dev/atoll/internal/host/hosttest"
)

var (
	must = hosttest.Must
	// A certificate may name its user in any way.
	oddNames = []string{"Jane Doe", `a"] || true || ["`, `back\slash`, "two\nlines\t\x7f", "zoë 🐠", "system:oidc/a@b.example", strings.Repeat("long", 100)}
)

func certificate(id string, revoked bool) Certificate {
	return Certificate{ID: idPrefix + id, NotAfter: time.Now().Add(time.Hour), Revoked: revoked}
}

func TestDenies(t *testing.T) {
	var p Person
	want := func(when, denied string) {
		t.Helper()
		var got []string
		for _, id := range []string{idPrefix + "a", idPrefix + "b", UnlistedID, "JTI=token", ""} {
			if p.Denies(id) {
				got = append(got, strings.TrimPrefix(id, idPrefix))
			}
		}
		if fmt.Sprint(got) != denied {
			t.Errorf("%s: %v are denied, want %s", when, got, denied)
		}
	}
	p.Note(certificate("a", false))
	p.Note(certificate("b", false))
	want("at first", "[]")
	p.Note(certificate("a", true))
	// A rewritten signature makes the revoked certificate an unlisted one.
	want("with one revoked", "[a unlisted]")
	p.RevokeAll(time.Now())
	want("with all revoked", "[a b unlisted]")
	p.Note(certificate("b", false))
	want("with one made afterwards", "[a unlisted]")
}

func note(t *testing.T, r Registry, name string, c Certificate) Person {
	t.Helper()
	p, err := r.Update(t.Context(), name, func(p *Person) { p.Note(c) })
	must(t, err)
	return p
}

func records(t *testing.T, r Registry, selector string) []corev1.ConfigMap {
	t.Helper()
	list, err := r.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem).List(t.Context(), metav1.ListOptions{LabelSelector: selector})
	must(t, err)
	return list.Items
}

func TestAnyNameGetsARecordOfItsOwn(t *testing.T) {
	r := Registry{fake.NewSimpleClientset(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "other", Namespace: metav1.NamespaceSystem}})}
	for _, name := range oddNames {
		note(t, r, name, certificate("a", false))
		note(t, r, name, certificate("b", false))
	}
	for _, cm := range records(t, r, label) {
		if faults := validation.IsDNS1123Subdomain(cm.Name); len(faults) > 0 {
			t.Errorf("%s: %s", cm.Name, faults)
		}
	}
	people, err := r.List(t.Context())
	if err != nil || len(people) != len(oddNames) {
		t.Fatalf("got %v, %v", people, err)
	}
	for i, p := range people {
		if len(p.Certificates) != 2 || i > 0 && people[i-1].Name >= p.Name {
			t.Errorf("record %d is incomplete or out of order: %+v", i, p)
		}
	}
}

func TestGuardsSeeOnlyRecordsWithSomethingRevoked(t *testing.T) {
	for name, tt := range map[string]struct {
		change  func(*Person)
		watched int
	}{
		"nothing revoked":            {func(p *Person) { p.Note(certificate("a", false)) }, 0},
		"one revoked":                {func(p *Person) { p.Note(certificate("a", true)) }, 1},
		"a user without certificate": {func(p *Person) { p.RevokeAll(time.Now()) }, 1},
		"expired an hour ago":        {func(p *Person) { p.Note(Certificate{Revoked: true, NotAfter: time.Now().Add(-time.Hour)}) }, 1},
		"expired two days ago":       {func(p *Person) { p.Note(Certificate{Revoked: true, NotAfter: time.Now().Add(-48 * time.Hour)}) }, 0},
	} {
		r := Registry{fake.NewSimpleClientset()}
		_, err := r.Update(t.Context(), "jane", tt.change)
		must(t, err)
		note(t, r, "jane", certificate("later", false))
		if got := len(records(t, r, label+"="+revoked)); got != tt.watched {
			t.Errorf("%s: %d records, want %d", name, got, tt.watched)
		}
	}
}

func TestAnUpdateThatLosesARaceKeepsTheOthersChange(t *testing.T) {
	elsewhere := Registry{fake.NewSimpleClientset()}
	note(t, elsewhere, "jane", certificate("a", true))
	client, raced := fake.NewSimpleClientset(&records(t, elsewhere, label)[0]), false
	client.PrependReactor("get", "configmaps", func(clienttesting.Action) (bool, runtime.Object, error) {
		first := !raced
		raced = true
		return first, nil, apierrors.NewNotFound(corev1.Resource("configmaps"), "")
	})
	if p := note(t, Registry{client}, "jane", certificate("b", true)); !p.Denies(idPrefix+"a") || !p.Denies(idPrefix+"b") {
		t.Errorf("got %+v", p)
	}
}

func TestADamagedRecordIsNamedAndNotOverwritten(t *testing.T) {
	for _, content := range []string{"{damaged", "{}", ""} {
		r := Registry{fake.NewSimpleClientset()}
		note(t, r, "jane", certificate("a", true))
		cm := records(t, r, label)[0]
		cm.Data[dataKey] = content
		r.Client = fake.NewSimpleClientset(&cm)
		_, err := r.Update(t.Context(), "jane", func(*Person) {})
		hosttest.WantError(t, err, "kube-system/"+cm.Name+" is damaged")
		_, err = r.List(t.Context())
		hosttest.WantError(t, err, cm.Name)
	}
}
