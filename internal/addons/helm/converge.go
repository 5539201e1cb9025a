package helm

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	chart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/release/common"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"atoll.dev/atoll/api/helm/v1beta1"
	k0s "atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/addons/charts"
)

// upgradePauses lie between the tries of an upgrade. Each try may be an outage, so there are few.
var upgradePauses = []time.Duration{time.Minute, 15 * time.Minute}

// converge takes the release from any state that a killed controller may have left to what the Chart says.
func (w *work) converge(s *session) outcome {
	if err := w.adopt(s); err != nil {
		return outcome{err: err}
	}
	good := s.history.deployed()
	sameSettings := good.settings == w.settings() || good.settings == w.adoptedSettings()
	matches := sameSettings && (w.local.path == "" || good.archive == w.local.digest)
	failed := w.failedUpgrade()
	if good.number > 0 && good.number != s.history.last().number && (matches || failed != nil) {
		if err := s.rollBack(good); err != nil {
			return rollbackFailed(failed, err)
		}
	}
	if matches {
		w.claim()
		return outcome{deployed: true}
	}
	if failed != nil && good.number > 0 {
		if held := holdBack(failed); held.pause > 0 {
			return held
		}
	}
	if w.waitsFor != "" {
		return w.wait()
	}
	others := w.otherArchives
	if !sameSettings {
		others = w.peerArchives
	}
	if against := others.against(good.archive, w.local.digest); against != "" && w.local.path != "" {
		return outcome{waits: true, err: fmt.Errorf("stays as the archive on %s has it, which differs from %s here; give all controllers the same file", against, w.local.path)}
	}
	return w.deploy(s)
}

// failedUpgrade is nil unless the very thing that the Chart asks for has failed.
func (w *work) failedUpgrade() *v1beta1.FailedUpgrade {
	if failed := w.chart.Status.FailedUpgrade; failed != nil && failed.Attempt == w.attempt() && failed.Count > 0 {
		return failed
	}
	return nil
}

// holdBack has no pause when the next try is due.
func holdBack(failed *v1beta1.FailedUpgrade) outcome {
	if failed.Count > len(upgradePauses) {
		return outcome{pause: resyncInterval, err: fmt.Errorf("the upgrade was rolled back %d times; correct the chart, or change its annotation %s to try again: %s",
			failed.Count, v1beta1.RetryAnnotation, failed.Cause)}
	}
	held := outcome{err: fmt.Errorf("the upgrade was rolled back, and will be tried again: %s", failed.Cause)}
	// A failure in the future means that a clock was wrong.
	if since := time.Since(failed.At.Time); since >= 0 {
		held.pause = max(0, upgradePauses[failed.Count-1]-since)
	}
	return held
}

func rollbackFailed(failed *v1beta1.FailedUpgrade, err error) outcome {
	if failed != nil {
		return outcome{err: fmt.Errorf("the upgrade failed (%s), and so did the rollback: %w", failed.Cause, err)}
	}
	return outcome{err: fmt.Errorf("the rollback failed: %w", err)}
}

func (w *work) deploy(s *session) outcome {
	p, err := w.parcel(s)
	if err == nil {
		err = w.checkStranger(s, p.chart)
	}
	if err == nil {
		err = s.settle()
	}
	if err != nil {
		return outcome{err: err}
	}
	good, before := s.history.deployed(), s.history.last()
	verb, pending, change := "upgrade", common.StatusPendingUpgrade, s.upgrade
	if !s.history.wasInstalled() {
		verb, pending, change = "install", common.StatusPendingInstall, s.install
	}
	w.claim()
	w.chart.Status.Status = pending.String()
	if err := w.saveStatus(s.ctx); err != nil {
		return outcome{err: err}
	}
	s.log.Info("beginning the "+verb+" of a chart", "version", p.chart.Metadata.Version)
	if err = change(p); err == nil {
		s.log.Info("deployed a chart", "revision", s.history.last().number)
		return outcome{deployed: true}
	}
	// With no new revision nothing was touched, and with no good one there is nothing to go back to.
	if s.ctx.Err() != nil || s.history.last().number == before.number || good.number == 0 {
		return outcome{err: fmt.Errorf("the %s failed: %w", verb, err)}
	}
	failed := &v1beta1.FailedUpgrade{Attempt: w.attempt(), Count: 1, At: metav1.Now(), Cause: w.printable(err)}
	if earlier := w.failedUpgrade(); earlier != nil {
		failed.Count += earlier.Count
	}
	// Stored first, so that the next leader finishes the rollback and does not upgrade again.
	w.chart.Status.FailedUpgrade, w.chart.Status.Status = failed, common.StatusPendingRollback.String()
	saveErr := w.saveStatus(s.ctx)
	if err := s.rollBack(good); err != nil {
		return rollbackFailed(failed, errors.Join(err, saveErr))
	}
	return holdBack(failed)
}

// parcel gets all that an install or upgrade takes.
func (w *work) parcel(s *session) (p parcel, err error) {
	if p.values, err = charts.ParseValues(w.chart.Spec.Values); err != nil {
		return p, err
	}
	var source charts.Source
	var archive []byte
	if w.local.path != "" {
		archive, err = charts.ReadLocal(w.local.path)
	} else if w.staleSecret {
		err = errors.New("is not downloaded until the Secret with its repository's credentials is written")
	} else if source, err = fullSource(s.ctx, s.client, w.Config, w.chart); err == nil {
		w.secrets = append(w.secrets, source.Repository.Password)
		archive, err = source.Fetch(s.ctx)
	}
	if err != nil {
		return p, err
	}
	if p.chart, err = charts.Load(archive); err != nil {
		return p, fmt.Errorf("read %s: %w", w.local.path, err)
	}
	p.settings, p.pullPolicy = w.settings(), k0s.PullPolicy(w.chart.Annotations[v1beta1.PullPolicyAnnotation])
	p.archive, err = charts.Digest(archive)
	return p, err
}

// checkStranger refuses to replace a release of another chart that only happens to have the name.
func (w *work) checkStranger(s *session, wanted *chart.Chart) error {
	if w.chart.Status.ReleaseName != "" || !s.history.wasInstalled() {
		return nil
	}
	release, err := s.release(s.history.last())
	if err == nil && release.Chart.Name() != wanted.Name() {
		return fmt.Errorf("a release of the chart %s has the name %s already; uninstall it, or choose another name", release.Chart.Name(), s.name)
	}
	return err
}

// adopt takes over, as it is, a release from k0s or from Helm's command that has the Chart's version and values.
func (w *work) adopt(s *session) error {
	good := s.history.deployed()
	if good.number == 0 || good.settings != "" {
		return nil
	}
	release, err := s.release(good)
	if err != nil {
		return err
	}
	values, err := charts.ParseValues(w.chart.Spec.Values)
	if err != nil {
		return err
	}
	name, version := release.Chart.Name(), release.Chart.Metadata.Version
	if !sameValues(values, release.Config) || !statedSource(w.chart.Spec).CouldGive(name, version) {
		return nil
	}
	// A path or URL does not tell which chart it holds, so only a Chart that has installed the release is believed.
	form := statedSource(w.chart.Spec).Form()
	if w.local.path != "" || w.chart.Status.ReleaseName == "" && (form == k0s.ChartAtPath || form == k0s.ChartAtURL) {
		p, err := w.parcel(s)
		if err != nil || p.chart.Name() != name || p.chart.Metadata.Version != version {
			return err
		}
	}
	s.log.Info("taking over a release as it is", "revision", good.number)
	return s.label(good, w.adoptedSettings(), w.local.digest)
}

// adoptedSettings leaves out what changes when the config takes an object of k0s over, which may come later:
// the repository, the pull policy and the layout of the values.
func (w *work) adoptedSettings() string {
	text := w.chart.Spec.Values
	if parsed, err := charts.ParseValues(text); err == nil {
		plain, _ := json.Marshal(parsed) // It was JSON on its way here.
		text = string(plain)
	}
	return digestOf("adopted", charts.Public(w.chart.Spec.ChartName), w.chart.Spec.Version, text)
}

func sameValues(a, b values) bool {
	first, errA := json.Marshal(a)
	second, errB := json.Marshal(b)
	return len(a)+len(b) == 0 || errA == nil && errB == nil && bytes.Equal(first, second)
}
