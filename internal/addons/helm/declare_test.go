package helm

import (
	"context"
	"encoding/json"
	"path/filepath"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"atoll.dev/atoll/api/helm/v1beta1"
	k0s "atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/addons/charts"
	"atoll.dev/atoll/internal/controlplane/identity"
)

func (f *fixture) removeController(name string) {
	must(f.t, f.client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Delete(f.t.Context(), identity.ControllerRecord(name), metav1.DeleteOptions{}))
}

func TestAChartGoesOnlyWhenAllControllersHaveDroppedIt(t *testing.T) {
	inCluster(t, func(f *fixture) {
		f.lead(f.controller("c1", f.chart("app")))
		c2 := f.controller("c2")
		f.wantWarning(f.lead(c2), "chart app", "stays for c1")
		f.register("silent")
		f.controller("c1")
		f.wantWarning(f.after(0), "stays for silent")
		f.wantHistory("app", "1:deployed")

		f.removeController("silent")
		f.wantWarning(f.after(0))
		f.wantHistory("app", "")
		f.controller("c1")
		if all, _ := c2.statements(); len(all["c1"].Dropped) > 0 {
			f.t.Errorf("c1 still drops %v", all["c1"].Dropped)
		}
	})
}

func TestALostConfigUninstallsNothing(t *testing.T) {
	for name, lose := range map[string]func(f *fixture) *Keeper{
		"the file":       func(f *fixture) *Keeper { return f.start(&Keeper{Controller: "c1", NoConfigFile: true}) },
		"the controller": func(f *fixture) *Keeper { f.removeController("c1"); return f.controller("c2") },
	} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, func(f *fixture) {
				f.lead(f.controller("c1", f.chart("app")))
				f.wantWarning(f.lead(lose(f)), "none was seen to drop it", "delete chart "+app)
				f.wantHistory("app", "1:deployed")
			})
		})
	}
}

func TestALostConfigDoesNotAgreeToAnUninstall(t *testing.T) {
	inCluster(t, func(f *fixture) {
		f.controller("c2", f.chart("app"))
		f.lead(f.controller("c1", f.chart("app")))
		c1 := f.controller("c1")
		f.wantWarning(f.lead(c1), "stays for c2")
		for range 2 {
			c2 := f.start(&Keeper{Controller: "c2", NoConfigFile: true})
			for _, leader := range []*Keeper{c1, c2} {
				f.wantWarning(f.lead(leader), "stays for c2", "put the file back")
				f.wantHistory("app", "1:deployed")
			}
		}
		f.wantWarning(f.lead(f.controller("c2")))
		f.wantHistory("app", "")
	})
}

func TestALeaderWithAnOlderFileDowngradesNothing(t *testing.T) {
	inCluster(t, func(f *fixture) {
		older, newer := f.chart("app", withValues("a: 1")), f.chart("app", withValues("a: 2"))
		c1, c2, c3 := f.controller("c1", older), f.controller("c2", older), f.controller("c3", older)
		f.lead(c1)
		f.wantWarning(f.lead(f.controller("c1", newer)), "stays as the config of c2, c3 has it")
		f.wantHistory("app", "1:deployed")
		c2 = f.controller(c2.Controller, newer)
		f.wantWarning(f.lead(c2))
		f.wantWarning(f.lead(c3), "stays as the config of c1, c2 has it")
		f.wantHistory("app", "1:superseded 2:deployed")
	})
}

func TestALeaderWithAnOlderArchiveDowngradesNothing(t *testing.T) {
	inCluster(t, func(f *fixture) {
		c1, c2 := f.controller("c1", f.chart("app")), f.controller("c2", f.chart("app"))
		deliver := func(k *Keeper, version string) {
			f.setVersion(filepath.Join(charts.KitDir(k.HelmHome), charts.Source{Chart: f.dir}.KitName()), version)
			must(f.t, k.state(f.t.Context()))
		}
		deliver(c1, "2.0.0")
		f.lead(c1)
		f.wantWarning(f.lead(c2), "stays as the archive on c1 has it")
		deliver(c2, "3.0.0")
		f.after(0)
		f.wantHistory("app", "1:deployed")
		deliver(c1, "3.0.0")
		f.wantWarning(f.after(0))
		f.wantHistory("app", "1:superseded 2:deployed")
	})
}

func TestNewValuesBringNoOlderArchiveAlong(t *testing.T) {
	inCluster(t, func(f *fixture) {
		withKit := func(name, version, values string) *Keeper {
			k := f.controller(name, f.chart("app", withValues(values)))
			f.setVersion(filepath.Join(charts.KitDir(k.HelmHome), charts.Source{Chart: f.dir}.KitName()), version)
			must(f.t, k.state(f.t.Context()))
			return k
		}
		f.lead(withKit("c1", "2.0.0", "a: 1"))
		f.stop()
		c1 := withKit("c1", "2.0.0", "a: 2")
		f.wantWarning(f.lead(withKit("c2", "1.0.0", "a: 2")), "stays as the archive on c1 has it")
		f.wantHistory("app", "1:deployed")
		f.wantWarning(f.lead(c1))
		f.wantHistory("app", "1:superseded 2:deployed")
	})
}

func TestOneConfigForAll(t *testing.T) {
	inCluster(t, func(f *fixture) {
		follower := func(newest bool, charts ...k0s.HelmChart) *Keeper {
			return f.start(&Keeper{Controller: "c1", Config: k0s.Helm{Charts: charts}, Confirm: func(context.Context) (bool, error) { return newest, nil }})
		}
		f.controller("down", f.chart("app"))
		f.lead(follower(true, f.chart("app")))
		f.lead(follower(false, f.chart("app", withValues("stale: true"))))
		f.lead(follower(false))
		f.wantHistory("app", "1:deployed")
		f.lead(follower(true, f.chart("app", withValues("a: 1"))))
		f.wantHistory("app", "1:superseded 2:deployed")
		f.wantWarning(f.lead(follower(true)))
		f.wantHistory("app", "")
	})
}

func TestAnEditOfTheObjectIsUndone(t *testing.T) {
	inCluster(t, func(f *fixture) {
		f.controller("c2", f.chart("app"))
		f.lead(f.controller("c1", f.chart("app")))
		edited := f.object(app)
		edited.Spec.Values = "by: hand"
		f.save(edited)
		if f.wantWarning(f.after(0)); f.object(app).Spec.Values != "" {
			f.t.Error("the edit stays")
		}
		f.wantHistory("app", "1:deployed")
	})
}

func TestCredentialsGoIntoASecret(t *testing.T) {
	for _, c := range []struct {
		chart      string
		repository k0s.HelmRepository
	}{
		{"r/app", k0s.HelmRepository{URL: "https://a.example", Username: "me", Password: "hunter2", CAFile: "/ca", CertFile: "/crt", KeyFile: "/key", Insecure: true}},
		{"r/app", k0s.HelmRepository{URL: "https://me:hunter2@a.example/?token=hunter2"}},
		{"oci://me:hunter2@a.example/app", k0s.HelmRepository{}},
		{"https://a.example/app.tgz?token=hunter2", k0s.HelmRepository{}},
	} {
		inCluster(t, func(f *fixture) {
			c.repository.Name = "r"
			config := k0s.Helm{Repositories: []k0s.HelmRepository{c.repository}, Charts: []k0s.HelmChart{{Name: "app", ChartName: c.chart, Namespace: "apps"}}}
			k := f.start(&Keeper{Controller: "c1", Config: config})
			want, err := charts.FromConfig(config, config.Charts[0])
			must(f.t, err)
			f.setVersion(filepath.Join(charts.KitDir(k.HelmHome), want.KitName()), "1.0.0")
			f.wantWarning(f.lead(k))
			if text, _ := json.Marshal(f.object(app)); strings.Contains(string(text), "hunter2") {
				f.t.Errorf("the object is %s", text)
			}
			got, err := fullSource(f.t.Context(), f.client, k0s.Helm{}, f.object(app))
			if must(f.t, err); got.Form() == k0s.ChartAtURL {
				got.Repository.URL = ""
			}
			if !reflect.DeepEqual(got, want) {
				f.t.Errorf("the object leads to %#v, want %#v", got, want)
			}
			f.lead(f.controller("c1", f.chart("app")))
			if _, err := f.client.CoreV1().Secrets(v1beta1.Namespace).Get(f.t.Context(), app, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
				f.t.Errorf("reading the Secret that is not needed gives %v", err)
			}
		})
	}
}

func TestASecretOfAnotherIsLeftAlone(t *testing.T) {
	inCluster(t, func(f *fixture) {
		must(f.t, f.client.Tracker().Add(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: v1beta1.Namespace, Name: app}}))
		chart := f.chart("app", func(c *k0s.HelmChart) { c.ChartName = "oci://me:word@a.example/app" })
		k := f.controller("c1", chart)
		f.setVersion(filepath.Join(charts.KitDir(k.HelmHome), charts.Source{Chart: chart.ChartName}.KitName()), "1.0.0")
		f.wantWarning(f.lead(k), "someone else has made one of that name")
	})
}

func TestFormerCredentialsGoToNoNewRepository(t *testing.T) {
	inCluster(t, func(f *fixture) {
		// The missing CA ends each download before it connects.
		from := func(host string) *Keeper {
			return f.start(&Keeper{Controller: "c1", Config: k0s.Helm{
				Repositories: []k0s.HelmRepository{{Name: "r", URL: "https://" + host, Username: "me", Password: "for " + host, CAFile: "/nowhere.crt"}},
				Charts:       []k0s.HelmChart{{Name: "app", ChartName: "r/app", Namespace: "apps"}},
			}})
		}
		f.wantWarning(f.lead(from("a.example")), "get the chart")
		f.stop()
		var mended atomic.Bool
		f.client.PrependReactor("update", "secrets", func(clienttesting.Action) (bool, runtime.Object, error) {
			return !mended.Load(), nil, apierrors.NewServiceUnavailable("busy")
		})
		f.wantWarning(f.lead(from("b.example")), "write the Secret", "is not downloaded until")
		mended.Store(true)
		f.wantWarning(f.after(time.Minute), "get the chart")
	})
}
