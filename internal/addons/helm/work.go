package helm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	"helm.sh/helm/v4/pkg/release/common"
	"k8s.io/apimachinery/pkg/util/validation"

	"atoll.dev/atoll/api/helm/v1beta1"
)

// work is one run for one Chart. Of its term it uses only what never changes.
type work struct {
	*term
	chart v1beta1.Chart
	local localArchive
	// otherArchives are those of the other controllers, and peerArchives only of those that have the Chart's settings.
	otherArchives, peerArchives opinions
	// rival and waitsFor name other Charts.
	rival, waitsFor string
	// nextRival is the rival once this Chart has given up the release in its status.
	nextRival string
	// staleSecret says that the config's credentials could not be written, so the Secret may hold those of another server.
	staleSecret bool

	saved   v1beta1.Status
	secrets []string
}

func (t *term) newWork(chart v1beta1.Chart, objects []v1beta1.Chart, all statements) *work {
	w := &work{term: t, chart: chart}
	if chart.Namespace == v1beta1.Namespace {
		w.local, w.rival = t.archives.find(statedSource(chart.Spec)), rivalOf(chart, objects)
		w.nextRival = rivalOf(v1beta1.Chart{ObjectMeta: chart.ObjectMeta, Spec: chart.Spec}, objects)
		kept, tried := t.secretsKept[chart.UID]
		w.staleSecret = tried && !kept && chart.Spec.SecretRef() != nil
		w.otherArchives = all.opinions(t.Controller, chart.Name, func(s stated) string { return s.Archive })
		w.peerArchives = all.opinions(t.Controller, chart.Name, func(s stated) string {
			if s.Config != chart.Annotations[v1beta1.ConfigAnnotation] {
				return ""
			}
			return s.Archive
		})
	}
	return w
}

// settings stands for all in the Chart that decides what is installed. Releases keep it, so it must never change.
func (w *work) settings() string {
	return digestOf(statedSource(w.chart.Spec).KitName(), w.chart.Spec.Values, w.chart.Annotations[v1beta1.PullPolicyAnnotation])
}

// attempt stands for all that may decide whether an upgrade fails.
func (w *work) attempt() string {
	return digestOf(w.settings(), w.local.digest, w.chart.Spec.Timeout, fmt.Sprint(w.forces()), w.chart.Annotations[v1beta1.RetryAnnotation])
}

func (w *work) forces() bool { return *cmp.Or(w.chart.Spec.ForceUpgrade, new(true)) }

func (w *work) run(ctx context.Context) outcome {
	// The list may be older than the status that the last run wrote.
	fresh, err := w.store.get(ctx, w.chart.Namespace, w.chart.Name)
	if err != nil {
		return outcome{err: err}
	}
	w.chart.Status, w.saved, w.secrets = fresh.Status, fresh.Status, secretsIn(w.chart.Spec)
	w.chart.Status.WaitsFor = ""

	var result outcome
	if w.chart.DeletionTimestamp == nil {
		result = w.keep(ctx)
	} else if result = w.remove(ctx); result.err == nil && !result.waits {
		return outcome{err: w.store.setFinalizer(ctx, w.chart, false)}
	}
	if ctx.Err() != nil {
		// Being stopped is not the chart's failure.
		return outcome{}
	}
	w.chart.Status.Error = ""
	if result.err != nil {
		result.err = errors.New(w.printable(result.err))
		if w.chart.Status.Error = result.err.Error(); w.chart.Status.Error != fresh.Status.Error {
			w.log.Warn("a chart fails", "chart", w.chart.Name, "error", result.err)
		}
	}
	if err := w.saveStatus(ctx); err != nil && result.err == nil {
		return outcome{err: err}
	}
	return result
}

func (w *work) saveStatus(ctx context.Context) error {
	if reflect.DeepEqual(w.chart.Status, w.saved) {
		return nil
	}
	w.chart.Status.Updated = time.Now().UTC().Format(time.RFC3339)
	if err := w.store.saveStatus(ctx, w.chart); err != nil {
		return err
	}
	w.saved = w.chart.Status
	return nil
}

func (w *work) wait() outcome {
	w.chart.Status.WaitsFor = w.waitsFor
	return outcome{waits: true}
}

func (w *work) keep(ctx context.Context) outcome {
	if err := w.check(); err != nil {
		return outcome{err: err, pause: resyncInterval}
	}
	if err := cmp.Or(w.local.err, w.checkPlace(ctx)); err != nil {
		return outcome{err: err}
	}
	if err := w.store.setFinalizer(ctx, w.chart, true); err != nil {
		return outcome{err: err}
	}
	s, err := w.openRelease(ctx, w.chart.ReleaseNamespace(), w.chart.ReleaseName())
	if err != nil {
		return outcome{err: err}
	}
	defer s.end(nil)
	result := w.converge(s)
	if lost := context.Cause(s.ctx); lost != nil {
		return outcome{err: lost, pause: firstRetry}
	}
	if err := w.describe(s); err != nil && result.err == nil {
		return outcome{err: err}
	}
	if status := &w.chart.Status; result.deployed {
		status.ValuesHash, status.DeployedGeneration, status.FailedUpgrade = w.chart.ValuesHash(), w.chart.Generation, nil
		result.version = status.Version
	}
	return result
}

func (w *work) openRelease(ctx context.Context, namespace, name string) (*session, error) {
	s, err := w.open(ctx, namespace)
	if err != nil {
		return nil, err
	}
	// A wrong timeout is refused before an install, and must not stand in the way of an uninstall.
	s.timeout, _ = w.chart.Spec.ParseTimeout()
	s.name, s.force, s.log = name, w.forces(), w.log.With("chart", w.chart.Name)
	if err := s.readHistory(); err != nil {
		s.end(nil)
		return nil, err
	}
	return s, nil
}

func (w *work) check() error {
	c := w.chart
	switch {
	case c.Namespace != v1beta1.Namespace:
		return fmt.Errorf("has no effect, as only Charts in %s count; move it there", v1beta1.Namespace)
	case strings.TrimSpace(c.Spec.ChartName) == "":
		return errors.New("spec.chartName: is required; give repository/chart, an oci:// address or the path of an archive")
	case chartutil.ValidateReleaseName(c.ReleaseName()) != nil:
		return fmt.Errorf(`spec.releaseName: %q is not a valid name; use up to 53 lower-case letters, digits and inner "-"`, c.ReleaseName())
	case len(validation.IsDNS1123Label(c.ReleaseNamespace())) > 0:
		return fmt.Errorf(`spec.namespace: %q is not a valid name; use up to 63 lower-case letters, digits and inner "-"`, c.ReleaseNamespace())
	case w.rival != "":
		return fmt.Errorf("its release belongs to the Chart %s; give it another releaseName or namespace", w.rival)
	}
	_, err := c.Spec.ParseTimeout()
	return err
}

// checkPlace refuses to move a release, which would leave its data behind or delete it.
func (w *work) checkPlace(ctx context.Context) error {
	status := w.chart.Status
	namespace := cmp.Or(status.Namespace, w.chart.ReleaseNamespace())
	if status.ReleaseName == "" || status.ReleaseName == w.chart.ReleaseName() && namespace == w.chart.ReleaseNamespace() {
		return nil
	}
	s, err := w.openRelease(ctx, namespace, status.ReleaseName)
	if err != nil {
		return err
	}
	defer s.end(nil)
	if len(s.history) > 0 {
		return fmt.Errorf("is installed as %s in the namespace %s, and cannot move; set that back, or remove the chart, which uninstalls it, and add it again",
			status.ReleaseName, namespace)
	}
	w.chart.Status, w.rival = v1beta1.Status{}, w.nextRival
	return w.check()
}

// claim notes the release in the status. From then on, deleting the Chart uninstalls it.
func (w *work) claim() {
	w.chart.Status.ReleaseName, w.chart.Status.Namespace = w.chart.ReleaseName(), w.chart.ReleaseNamespace()
}

// describe copies the newest revision into the status.
func (w *work) describe(s *session) error {
	status, last := &w.chart.Status, s.history.last()
	if last.number == 0 || status.ReleaseName == "" {
		status.Status, status.Revision, status.Version, status.AppVersion = "", 0, "", ""
		return nil
	}
	if status.Revision != last.number || status.Status != last.status.String() || status.Version == "" {
		release, err := s.release(last)
		if err != nil {
			return err
		}
		status.Version, status.AppVersion = release.Chart.Metadata.Version, release.Chart.Metadata.AppVersion
	}
	status.Status, status.Revision = last.status.String(), last.number
	return nil
}

// remove uninstalls only what this Chart has claimed.
func (w *work) remove(ctx context.Context) outcome {
	status := &w.chart.Status
	if w.chart.Namespace != v1beta1.Namespace || status.ReleaseName == "" || w.rival != "" || !slices.Contains(w.chart.Finalizers, v1beta1.Finalizer) {
		return outcome{}
	}
	if w.waitsFor != "" {
		return w.wait()
	}
	s, err := w.openRelease(ctx, cmp.Or(status.Namespace, w.chart.ReleaseNamespace()), status.ReleaseName)
	if err != nil {
		return outcome{err: err}
	}
	defer s.end(nil)
	if len(s.history) == 0 {
		return outcome{}
	}
	status.Status = common.StatusUninstalling.String()
	if err := w.saveStatus(ctx); err != nil {
		return outcome{err: err}
	}
	err = s.uninstall()
	return outcome{err: cmp.Or(context.Cause(s.ctx), err)}
}
