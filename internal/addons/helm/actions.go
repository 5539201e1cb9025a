package helm

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"helm.sh/helm/v4/pkg/action"
	chartcommon "helm.sh/helm/v4/pkg/chart/common"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/kube"
	"helm.sh/helm/v4/pkg/postrenderer"
	"helm.sh/helm/v4/pkg/release/common"
	release "helm.sh/helm/v4/pkg/release/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	k0s "atoll.dev/atoll/api/k0s/v1beta1"
)

type values = chartcommon.Values

// parcel is a chart that is ready to be installed.
type parcel struct {
	chart      *chart.Chart
	values     values
	pullPolicy k0s.PullPolicy
	// settings and archive are digests.
	settings, archive string
}

func (s *session) labelsFor(p parcel) map[string]string {
	return map[string]string{settingsLabel: p.settings, archiveLabel: p.archive, revisionLabel: strconv.Itoa(s.history.last().number + 1)}
}

func (p parcel) postRenderer() postrenderer.PostRenderer {
	if p.pullPolicy == "" {
		return nil
	}
	return defaultPullPolicy(p.pullPolicy)
}

// install goes over what a failed one has left. Uninstalling that first would delete its volumes, and an upgrade would skip the install's hooks.
func (s *session) install(p parcel) error {
	_, err := s.client.CoreV1().Namespaces().Get(s.ctx, s.namespace, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	install := action.NewInstall(s.helm)
	install.ReleaseName, install.Namespace, install.CreateNamespace, install.Replace = s.name, s.namespace, err != nil, true
	install.WaitStrategy, install.WaitForJobs, install.Timeout = kube.StatusWatcherStrategy, true, s.timeout
	install.ForceConflicts, install.Labels, install.PostRenderer = s.force, s.labelsFor(p), p.postRenderer()
	s.helm.Releases.MaxHistory = historyLimit
	return s.change(func() error {
		_, err := install.Run(p.chart, p.values)
		return err
	})
}

// upgrade leaves the rollback to its caller, which knows a failure from an interruption.
func (s *session) upgrade(p parcel) error {
	force, err := s.canForce(s.history.last())
	if err != nil {
		return err
	}
	upgrade := action.NewUpgrade(s.helm)
	upgrade.Namespace, upgrade.ResetValues, upgrade.MaxHistory = s.namespace, true, historyLimit
	upgrade.WaitStrategy, upgrade.WaitForJobs, upgrade.Timeout = kube.StatusWatcherStrategy, true, s.timeout
	upgrade.ForceConflicts, upgrade.Labels, upgrade.PostRenderer = force, s.labelsFor(p), p.postRenderer()
	return s.change(func() error {
		_, err := upgrade.Run(s.name, p.chart, p.values)
		return err
	})
}

func (s *session) rollBack(to revision) error {
	if err := s.settle(); err != nil {
		return err
	}
	force, err := s.canForce(to)
	if err != nil {
		return err
	}
	s.log.Info("rolling a chart back", "revision", to.number)
	rollback := action.NewRollback(s.helm)
	rollback.Version, rollback.MaxHistory, rollback.ForceConflicts = to.number, historyLimit, force
	rollback.WaitStrategy, rollback.WaitForJobs, rollback.Timeout = kube.StatusWatcherStrategy, true, s.timeout
	return s.change(func() error { return rollback.Run(s.name) })
}

// canForce is false for a release from Helm 3, whose patches know no conflicts.
func (s *session) canForce(r revision) (bool, error) {
	stored, err := s.release(r)
	return err == nil && s.force && stored.ApplyMethod == string(release.ApplyMethodServerSideApply), err
}

// change runs an action that adds a revision. Helm gets no context, as it would return early and go on in the background.
func (s *session) change(run func() error) error {
	good := s.history.deployed()
	unfinished := slices.DeleteFunc(slices.Clone(s.history), func(r revision) bool {
		return r.number <= good.number || good.number == 0 && r.status != common.StatusFailed
	})
	s.guard.mending = len(unfinished) > 0
	// They are read now, as the action may drop them from the history.
	var manifests []string
	for _, r := range unfinished {
		if stored, err := s.release(r); err == nil {
			manifests = append(manifests, stored.Manifest)
		}
	}
	err := run()
	if err := cmp.Or(s.readHistory(), err); err != nil {
		return err
	}
	if last := s.history.last(); last.status != common.StatusDeployed {
		return fmt.Errorf("revision %d could not be stored", last.number)
	}
	if err := s.sweep(manifests); err != nil {
		s.log.Warn("cannot delete all that an unfinished revision has left")
	}
	return nil
}

// sweep deletes the objects of unfinished revisions that the deployed one lacks. Helm forgets those.
func (s *session) sweep(manifests []string) error {
	if len(manifests) == 0 {
		return nil
	}
	current, err := s.release(s.history.last())
	if err != nil {
		return err
	}
	wanted, err := s.guard.Build(strings.NewReader(current.Manifest), false)
	if err != nil {
		return err
	}
	had, err := s.guard.buildKnown(strings.NewReader(strings.Join(manifests, "\n---\n")))
	if err != nil {
		return err
	}
	s.guard.mending = false
	_, err = s.guard.Update(had.Difference(wanted).Filter(s.owns), nil)
	return err
}

func (s *session) uninstall() error {
	s.log.Info("uninstalling a chart")
	s.guard.uninstalling = true
	uninstall := action.NewUninstall(s.helm)
	uninstall.WaitStrategy, uninstall.Timeout = kube.StatusWatcherStrategy, s.timeout
	if _, err := uninstall.Run(s.name); err != nil {
		return fmt.Errorf("the uninstall failed: %w", errors.Join(err, s.guard.refusal))
	}
	return nil
}
