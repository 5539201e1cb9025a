package helm

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"helm.sh/helm/v4/pkg/release/common"
	release "helm.sh/helm/v4/pkg/release/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"atoll.dev/atoll/api/helm/v1beta1"
	k0s "atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/addons/charts"
	"atoll.dev/atoll/internal/host/hosttest"
)

const app = v1beta1.ConfigPrefix + "app"

func TestNothingHappensWithoutAChange(t *testing.T) {
	inCluster(t, func(f *fixture) {
		k := f.controller("c1", f.chart("app"))
		f.wantWarning(f.lead(k))
		if s := f.object(app).Status; s.Status != "deployed" || s.Version != "1.0.0" || s.Revision != 1 || s.ReleaseName != "app" || len(s.ValuesHash) != 64 {
			f.t.Errorf("the status is %+v", s)
		}
		before := f.writes()
		f.setVersion(f.dir, "1.0.0")
		f.after(time.Hour)
		must(f.t, os.RemoveAll(f.dir))
		if f.wantWarning(f.lead(k)); f.writes() != before {
			f.t.Errorf("there were %d writes", f.writes()-before)
		}
		f.wantWarning(f.lead(f.controller("c1", f.chart("app", withOrder(3), func(c *k0s.HelmChart) { c.Timeout.Duration = time.Hour }))))
		f.wantHistory("app", "1:deployed")
	})
}

func TestUpgrades(t *testing.T) {
	inCluster(t, func(f *fixture) {
		f.lead(f.controller("c1", f.chart("app", withValues("a: 1"))))
		k := f.controller("c1", f.chart("app", func(c *k0s.HelmChart) { c.Version = "^1" }))
		f.lead(k)
		s := f.session("app")
		if stored, _ := s.release(s.history.last()); len(stored.Config) > 0 {
			f.t.Errorf("the values that were taken out are still %v", stored.Config)
		}
		f.setVersion(f.dir, "1.1.0")
		f.wantWarning(f.after(pollInterval))
		kit := filepath.Join(charts.KitDir(k.HelmHome), statedSource(f.object(app).Spec).KitName())
		f.setVersion(kit, "2.0.0")
		f.wantWarning(f.after(pollInterval), "chart app: its archive holds the version 2.0.0, not ^1")
		f.wantHistory("app", "1:superseded 2:superseded 3:superseded 4:deployed")

		must(f.t, os.RemoveAll(kit))
		hosttest.Write(f.t, kit, "half a file")
		f.wantWarning(f.after(pollInterval), kit, "not a chart's archive")
		f.wantHistory("app", "1:superseded 2:superseded 3:superseded 4:deployed")
	})
}

func TestAnInterruptionIsNoFailure(t *testing.T) {
	for name, c := range map[string]struct{ waits, interrupted, next, want string }{
		"an upgrade goes on":            {"hang", "1:deployed 2:pending-upgrade", "a: 2", "1:superseded 2:failed 3:deployed"},
		"an upgrade is called off":      {"hang", "1:deployed 2:pending-upgrade", "a: 1", "1:superseded 2:failed 3:deployed"},
		"a rollback goes on":            {"fail hang", "1:deployed 2:failed 3:pending-rollback", "a: 2", "1:superseded 2:failed 3:failed 4:deployed"},
		"a rollback gives way to a fix": {"fail hang", "1:deployed 2:failed 3:pending-rollback", "a: 3", "1:superseded 2:failed 3:failed 4:deployed"},
	} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, func(f *fixture) {
				f.lead(f.controller("c1", f.chart("app", withValues("a: 1"))))
				f.script("app", c.waits)
				f.lead(f.controller("c1", f.chart("app", withValues("a: 2"))))
				f.stop()
				f.wantHistory("app", c.interrupted)
				if status := f.object(app).Status; status.Error != "" {
					f.t.Errorf("the status is %+v", status)
				}
				warning := f.lead(f.controller("c1", f.chart("app", withValues(c.next))))
				f.wantHistory("app", c.want)
				s, want := f.session("app"), c.next
				if name == "a rollback goes on" {
					want = "a: 1"
					f.wantWarning(warning, "rolled back")
				} else {
					f.wantWarning(warning)
				}
				values, _ := charts.ParseValues(want)
				if stored, _ := s.release(s.history.last()); !sameValues(stored.Config, values) {
					f.t.Errorf("the values are %v, want %s", stored.Config, want)
				}
			})
		})
	}
}

func TestAnEditEndsTheWait(t *testing.T) {
	inCluster(t, func(f *fixture) {
		f.script("app", "hang")
		f.save(f.ownChart("app", ""))
		f.lead(f.controller("c1"))
		f.wantHistory("app", "1:pending-install")
		edited := f.object("app")
		edited.Spec.Values = "fixed: true"
		f.save(edited)
		f.wantWarning(f.after(0))
		f.wantHistory("app", "1:failed 2:deployed")
	})
}

func TestAFailingUpgradeIsTriedThreeTimes(t *testing.T) {
	inCluster(t, func(f *fixture) {
		f.lead(f.controller("c1", f.chart("app")))
		f.script("app", strings.Repeat("fail ok ", 3))
		k := f.controller("c1", f.chart("app", withValues("db: {password: hunter2}")))
		f.wantWarning(f.lead(k), "chart app: the upgrade was rolled back, and will be tried again: not ready with <redacted>")
		f.lead(k)
		f.after(upgradePauses[0] - 2*time.Second)
		f.wantHistory("app", "1:superseded 2:failed 3:deployed")
		f.after(time.Hour)
		f.lead(k)
		f.wantWarning(f.after(time.Hour), "rolled back 3 times", v1beta1.RetryAnnotation)
		f.wantHistory("app", "3:superseded 4:failed 5:superseded 6:failed 7:deployed")

		again := f.object(app)
		again.Annotations[v1beta1.RetryAnnotation] = "now"
		f.save(again)
		f.wantWarning(f.after(0))
		if s := f.object(app).Status; s.Revision != 8 || s.FailedUpgrade != nil || s.Error != "" {
			f.t.Errorf("the status is %+v", s)
		}
	})
}

func TestAFailedRollbackIsRepeated(t *testing.T) {
	inCluster(t, func(f *fixture) {
		f.lead(f.controller("c1", f.chart("app")))
		f.script("app", strings.Repeat("fail ", 7))
		f.wantWarning(f.lead(f.controller("c1", f.chart("app", withValues("a: 1")))), "and so did the rollback")
		f.after(3 * time.Minute)
		f.wantHistory("app", "1:deployed 5:failed 6:failed 7:failed 8:failed")
		f.wantWarning(f.after(time.Hour))
	})
}

func TestAFailingInstallBacksOff(t *testing.T) {
	inCluster(t, func(f *fixture) {
		f.script("app", strings.Repeat("fail ", 100))
		f.wantWarning(f.lead(f.controller("c1", f.chart("app"))), "chart app: the install failed: not ready")
		f.after(time.Hour)
		// After 5, 10, ... 320 s, and then every 10 minutes.
		f.wantHistory("app", "8:failed 9:failed 10:failed 11:failed 12:failed")
		f.script("app", "")
		f.wantWarning(f.after(lastRetry))
	})
}

func TestATemplateErrorTouchesNothing(t *testing.T) {
	inCluster(t, func(f *fixture) {
		must(f.t, os.Mkdir(f.dir+"/templates", 0o755))
		hosttest.Write(f.t, f.dir+"/templates/a.yaml", `# {{ required "give a size" .Values.size }}`)
		f.lead(f.controller("c1", f.chart("app", withValues("size: 1"))))
		f.lead(f.controller("c1", f.chart("app")))
		f.wantWarning(f.after(time.Hour), "the upgrade failed", "give a size")
		f.wantHistory("app", "1:deployed")
		if s := f.object(app).Status; s.Status != "deployed" || !strings.Contains(s.Error, "give a size") {
			f.t.Errorf("the status is %+v", s)
		}
	})
}

// storeRelease stores a revision as Helm's command or k0s would.
func (f *fixture) storeRelease(number int, chartName string, status common.Status) {
	archive, err := charts.ReadLocal(f.dir)
	must(f.t, err)
	loaded, err := charts.Load(archive)
	must(f.t, err)
	loaded.Metadata.Name = chartName
	s := f.session("app")
	must(f.t, s.helm.Releases.Create(&release.Release{
		Name: "app", Namespace: "apps", Version: number, Chart: loaded, Config: values{"a": 1}, Info: &release.Info{Status: status},
	}))
	secrets := f.client.CoreV1().Secrets("apps")
	secret, err := secrets.Get(f.t.Context(), f.session("app").history.last().secret, metav1.GetOptions{})
	must(f.t, err)
	secret.CreationTimestamp = metav1.Now()
	_, err = secrets.Update(f.t.Context(), secret, metav1.UpdateOptions{})
	must(f.t, err)
}

func TestReleasesOfOthers(t *testing.T) {
	remote := func(c *k0s.HelmChart) { c.ChartName, c.Version = "nowhere/app", "1.0.0" }
	for name, c := range map[string]struct {
		chart, values string
		change        func(*k0s.HelmChart)
		want, warning string
	}{
		"the same from a repository": {"app", "\na:   1\n", remote, "4:deployed", ""},
		"the same from a path":       {"app", "a: 1", withOrder(0), "4:deployed", ""},
		"other values":               {"app", "a: 2", withOrder(0), "4:superseded 5:deployed", ""},
		"another version":            {"app", "a: 1", func(c *k0s.HelmChart) { remote(c); c.Version = "2.0.0" }, "4:deployed", "no repository is named"},
		"a path that is missing":     {"db", "a: 1", func(c *k0s.HelmChart) { c.ChartName += "/none.tgz" }, "4:deployed", "no such file"},
		"another chart":              {"db", "a: 1", withOrder(0), "4:deployed", "a release of the chart db has the name app"},
	} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, func(f *fixture) {
				f.storeRelease(4, c.chart, common.StatusDeployed)
				warning := f.lead(f.controller("c1", f.chart("app", withValues(c.values), c.change)))
				f.wantHistory("app", c.want)
				f.lead(f.controller("c1"))
				if c.warning == "" {
					f.wantWarning(warning)
					f.wantHistory("app", "")
				} else {
					f.wantWarning(warning, c.warning)
					f.wantHistory("app", c.want)
				}
			})
		})
	}
}

func TestTheConfigTakesAnAdoptedChartOver(t *testing.T) {
	inCluster(t, func(f *fixture) {
		f.storeRelease(4, "app", common.StatusDeployed)
		old := f.ownChart(app, "app")
		old.Spec.ChartName, old.Spec.Values = "r/app", "\na:  1\n"
		old.Annotations = map[string]string{"k0s.k0sproject.io/last-applied-configuration": "hunter2", "kubectl.kubernetes.io/last-applied-configuration": "hunter2"}
		f.save(old)
		f.wantWarning(f.lead(f.controller("c1")))
		declared := func(values string) *Keeper {
			return f.start(&Keeper{Controller: "c1", PullPolicy: k0s.PullIfNotPresent, Config: k0s.Helm{
				Repositories: []k0s.HelmRepository{{Name: "r", URL: "https://a.example", CAFile: "/nowhere.crt"}},
				Charts:       []k0s.HelmChart{{Name: "app", ChartName: "r/app", Namespace: "apps", Values: values}},
			}})
		}
		f.wantWarning(f.lead(declared("a: 1")))
		f.wantHistory("app", "4:deployed")
		for key, value := range f.object(app).Annotations {
			if value == "hunter2" {
				f.t.Errorf("the password stays in %s", key)
			}
		}
		f.wantWarning(f.lead(declared("a: 2")), "get the chart r/app")
	})
}

func TestAnUpgradeByHandIsGivenTime(t *testing.T) {
	inCluster(t, func(f *fixture) {
		k := f.controller("c1", f.chart("app"))
		f.lead(k)
		f.storeRelease(2, "app", common.StatusPendingUpgrade)
		f.wantWarning(f.lead(k), "someone else has begun revision 2")
		f.wantHistory("app", "1:deployed 2:pending-upgrade")
		f.wantWarning(f.after(time.Hour))
		f.wantHistory("app", "1:superseded 2:failed 3:deployed")
	})
}
