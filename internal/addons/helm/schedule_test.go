package helm

import (
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"atoll.dev/atoll/api/helm/v1beta1"
	k0s "atoll.dev/atoll/api/k0s/v1beta1"
)

func TestOrder(t *testing.T) {
	inCluster(t, func(f *fixture) {
		f.script("db", "fail")
		f.lead(f.controller("c1", f.chart("app", withOrder(2)), f.chart("db", withOrder(-1)), f.chart("cache", withOrder(-1))))
		f.wantHistory("cache", "1:deployed")
		f.wantHistory("app", "")
		if waits := f.object(app).Status.WaitsFor; waits != v1beta1.ConfigPrefix+"db" {
			f.t.Errorf("it waits for %q", waits)
		}
		f.wantWarning(f.after(firstRetry))
		f.wantHistory("app", "1:deployed")

		f.script("db", "hang")
		f.lead(f.controller("c1", f.chart("app", withOrder(2), withValues("a: 1")), f.chart("db", withOrder(-1), withValues("a: 1"))))
		f.after(time.Hour)
		f.wantHistory("app", "1:deployed")

		f.client.ClearActions()
		f.wantWarning(f.lead(f.controller("c1")))
		var deleted []string
		for _, action := range f.client.Actions() {
			if named, ok := action.(interface{ GetName() string }); ok && action.GetVerb() == "delete" {
				deleted = append(deleted, strings.TrimPrefix(named.GetName(), "sh.helm.release.v1."))
			}
		}
		if got := strings.Join(deleted, " "); got != "app.v1 db.v1 db.v2 db.v3" {
			f.t.Errorf("the uninstalls were %s", got)
		}
	})
}

func TestConcurrencyLevel(t *testing.T) {
	inCluster(t, func(f *fixture) {
		f.script("a", "hang")
		f.script("b", "hang")
		f.lead(f.start(&Keeper{Controller: "c1", Config: k0s.Helm{ConcurrencyLevel: 2, Charts: []k0s.HelmChart{f.chart("a"), f.chart("b"), f.chart("c")}}}))
		f.after(time.Minute)
		f.wantHistory("a", "1:pending-install")
		f.wantHistory("b", "1:pending-install")
		f.wantHistory("c", "")
		f.delete(v1beta1.Namespace, v1beta1.ConfigPrefix+"a")
		f.after(time.Minute)
		f.wantHistory("c", "1:deployed")
	})
}

func TestWrongCharts(t *testing.T) {
	for says, change := range map[string]func(*v1beta1.Chart){
		"only Charts in kube-system count": func(c *v1beta1.Chart) { c.Namespace = "default" },
		"spec.chartName: is required":      func(c *v1beta1.Chart) { c.Spec.ChartName = " " },
		"spec.releaseName":                 func(c *v1beta1.Chart) { c.Spec.ReleaseName = "App" },
		"spec.namespace":                   func(c *v1beta1.Chart) { c.Spec.Namespace = "a/b" },
		"spec.timeout":                     func(c *v1beta1.Chart) { c.Spec.Timeout = "600" },
		"not a YAML mapping":               func(c *v1beta1.Chart) { c.Spec.Values = "text" },
		"no such file":                     func(c *v1beta1.Chart) { c.Spec.ChartName = "/nowhere.tgz" },
		"read the repository's Secret": func(c *v1beta1.Chart) {
			c.Spec.ChartName, c.Spec.Repository = "a/b", &v1beta1.Repository{ConfigFrom: &v1beta1.ConfigFrom{SecretRef: &v1beta1.SecretRef{Name: "none"}}}
		},
	} {
		t.Run(says, func(t *testing.T) {
			inCluster(t, func(f *fixture) {
				chart := f.ownChart("app", "")
				change(&chart)
				f.save(chart)
				f.wantWarning(f.lead(f.controller("c1")), says)
				f.wantHistory("app", "")
				stored, err := f.term.store.get(f.t.Context(), chart.Namespace, chart.Name)
				must(f.t, err)
				f.wantWarning(stored.Status.Error, says)
				f.delete(chart.Namespace, chart.Name)
				f.wantWarning(f.after(0))
			})
		})
	}
}

func TestAReleaseHasOneChart(t *testing.T) {
	inCluster(t, func(f *fixture) {
		f.lead(f.controller("c1", f.chart("app")))
		f.save(f.ownChart("copy", "app"))
		elsewhere := f.ownChart("copy", "app")
		elsewhere.Namespace, elsewhere.Finalizers, elsewhere.Status = "default", []string{v1beta1.Finalizer}, f.object(app).Status
		f.save(elsewhere)
		f.wantWarning(f.after(0), "chart kube-system/copy: its release belongs to the Chart "+app)
		f.delete(v1beta1.Namespace, "copy")
		f.delete("default", "copy")
		f.wantWarning(f.after(0))
		f.wantHistory("app", "1:deployed")
	})
}

func TestARenamedChartTakesNoReleaseOfAnother(t *testing.T) {
	inCluster(t, func(f *fixture) {
		f.save(f.ownChart("a", "first"))
		f.save(f.ownChart("b", "second"))
		f.wantWarning(f.lead(f.controller("c1")))
		must(f.t, f.client.CoreV1().Secrets("apps").Delete(f.t.Context(), f.session("first").history.last().secret, metav1.DeleteOptions{}))
		renamed := f.object("a")
		renamed.Spec.ReleaseName, renamed.Spec.Values = "second", "a: 1"
		f.save(renamed)
		f.wantWarning(f.after(time.Minute), "chart kube-system/a: its release belongs to the Chart b")
		f.wantHistory("second", "1:deployed")

		renamed = f.object("a")
		renamed.Spec.ReleaseName = "third"
		f.save(renamed)
		f.wantWarning(f.after(0))
		f.wantHistory("third", "1:deployed")
	})
}

func TestAReleaseDoesNotMove(t *testing.T) {
	inCluster(t, func(f *fixture) {
		f.lead(f.controller("c1", f.chart("app")))
		f.wantWarning(f.lead(f.controller("c1", f.chart("app", func(c *k0s.HelmChart) { c.Namespace = "other" }))), "in the namespace apps, and cannot move")
		f.wantHistory("app", "1:deployed")
		f.wantWarning(f.lead(f.controller("c1")))
		f.wantHistory("app", "")
	})
}
