package helm

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"helm.sh/helm/v4/pkg/release/common"
	release "helm.sh/helm/v4/pkg/release/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
)

// These labels on a revision say what it was made from. They are written with it, and a rollback brings them back.
const (
	settingsLabel = "atoll.dev/settings"
	archiveLabel  = "atoll.dev/archive"
	// revisionLabel tells our revisions from those of Helm's command, which inherit the labels.
	revisionLabel = "atoll.dev/revision"
)

// Each revision holds the whole chart.
const historyLimit = 5

var errNoRelease = errors.New("it holds no release")

// revision is what the labels of one of a release's Secrets say. The zero value means none.
type revision struct {
	secret            string
	number            int
	status            common.Status
	settings, archive string
	ours              bool
	created           time.Time
}

// history is oldest first.
type history []revision

func (h history) last() revision {
	if len(h) == 0 {
		return revision{}
	}
	return h[len(h)-1]
}

// deployed is the newest revision that is known to have worked. A failed rollback calls one that never did superseded.
func (h history) deployed() revision {
	for _, r := range slices.Backward(h) {
		if r.status == common.StatusDeployed {
			return r
		}
	}
	return revision{}
}

// wasInstalled is false until an install has run to its end, hooks and all.
func (h history) wasInstalled() bool {
	return h.last().status != common.StatusUninstalled && slices.ContainsFunc(h, func(r revision) bool {
		return r.status == common.StatusDeployed || r.status == common.StatusSuperseded
	})
}

// readHistory unpacks no revision, unlike Helm's, and takes no error for an empty history.
func (s *session) readHistory() error {
	list, err := s.client.CoreV1().Secrets(s.namespace).List(s.ctx, metav1.ListOptions{LabelSelector: labels.Set{"owner": "helm", "name": s.name}.String()})
	if err != nil {
		return fmt.Errorf("read the release's history: %w", err)
	}
	s.history = nil
	for _, secret := range list.Items {
		l := secret.Labels
		if number, err := strconv.Atoi(l["version"]); err == nil {
			s.history = append(s.history, revision{
				secret: secret.Name, number: number, status: common.Status(l["status"]), created: secret.CreationTimestamp.Time,
				settings: l[settingsLabel], archive: l[archiveLabel], ours: l[revisionLabel] == l["version"],
			})
		}
	}
	slices.SortFunc(s.history, func(a, b revision) int { return cmp.Compare(a.number, b.number) })
	return nil
}

func (s *session) release(r revision) (*release.Release, error) {
	stored, err := s.helm.Releases.Get(s.name, r.number)
	if whole, ok := stored.(*release.Release); err == nil && ok && whole.Info != nil && whole.Chart != nil && whole.Chart.Metadata != nil {
		return whole, nil
	}
	return nil, fmt.Errorf("read the Secret %s/%s: %w", s.namespace, r.secret, cmp.Or(err, errNoRelease))
}

func (s *session) label(r revision, settings, archive string) error {
	patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:%q,%q:%q}}}`, settingsLabel, settings, archiveLabel, archive)
	if _, err := s.client.CoreV1().Secrets(s.namespace).Patch(s.ctx, r.secret, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		return fmt.Errorf("take over the release: %w", err)
	}
	return s.readHistory()
}

// settle closes a revision that was left under way, which would have Helm refuse all else. It changes none of the release's objects.
func (s *session) settle() error {
	last := s.history.last()
	if !last.status.IsPending() && last.status != common.StatusUninstalling {
		return nil
	}
	// A rollback has the labels of the revision that it goes back to, and so cannot be told from another's.
	if age := time.Since(last.created); !last.ours && last.status != common.StatusPendingRollback && age.Abs() < s.timeout {
		return fmt.Errorf("someone else has begun revision %d, which is left alone for %s", last.number, s.timeout)
	}
	open, err := s.release(last)
	if err != nil {
		return err
	}
	s.log.Info("a revision was interrupted", "revision", last.number, "status", last.status)
	open.SetStatus(common.StatusFailed, "Interrupted")
	if err := s.helm.Releases.Update(open); err != nil {
		return err
	}
	return s.readHistory()
}
