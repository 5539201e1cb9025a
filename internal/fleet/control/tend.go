package control

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	"atoll.dev/atoll/internal/backup/series"
	"atoll.dev/atoll/internal/fleet/bootstrap"
	"atoll.dev/atoll/internal/fleet/objects"
	"atoll.dev/atoll/internal/host/disk"
	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/rollout"
	"atoll.dev/atoll/internal/rollout/kube"
)

// fetchedAnnotation says when a kubeconfig was last read from a controller, which renews its certificate.
const fetchedAnnotation = v1alpha1.Group + "/fetched"

// tend does what needs the cluster's API. At rest that is nothing, and no connection is made.
func (s *pass) tend(ctx context.Context, run bootstrap.Run) error {
	secret := &corev1.Secret{}
	if err := s.Get(ctx, objects.KubeconfigOf(s.key), secret); client.IgnoreNotFound(err) != nil {
		return err
	}
	fetched, _ := time.Parse(time.RFC3339, secret.Annotations[fetchedAnnotation])
	status, backups := &s.cluster.Status, s.cluster.Spec.Backup
	// Without a virtual IP it names one controller, which may be the one that is down.
	stale := !status.Serves || s.now.Sub(fetched).Abs() > time.Hour || s.cluster.Spec.VirtualIP == "" && !status.Ready
	status.Backup = s.newestBackup()
	newest, _ := series.Parse(filepath.Base(status.Backup))
	due := !backups.Disabled && s.now.Sub(newest.Time) >= backups.Interval()
	reopen := where(s.machines, func(m machine) bool { return m.Status.Node.Drained && works(m) && m != s.restart })
	if !stale && !due && s.restart == nil && len(reopen) == 0 {
		return nil
	}
	return run.With(ctx, func(a *rollout.Access) (err error) {
		if stale {
			err = s.publishKubeconfig(ctx, a, secret)
			status.Serves = err == nil
		}
		for _, m := range reopen {
			if failure := a.API.Uncordon(ctx, m.Name, false); failure == nil || apierrors.IsNotFound(failure) {
				m.Status.Node.Drained = false
			}
		}
		if status.Notices = nil; due {
			if failure := s.backUp(ctx, a); failure != nil {
				status.Notices = []string{objects.Line(fmt.Errorf("the backup has failed: %w", failure))}
				s.Events.Event(s.cluster, corev1.EventTypeWarning, "BackupFailed", status.Notices[0])
			}
		}
		if s.restart != nil {
			err = errors.Join(err, s.drainForRestart(ctx, a, s.restart))
		}
		return err
	})
}

func (s *pass) publishKubeconfig(ctx context.Context, a *rollout.Access, secret *corev1.Secret) error {
	key := objects.KubeconfigOf(s.key)
	if secret.UID != "" && objects.ClusterOf(secret) != s.key {
		return fmt.Errorf("the Secret %s is somebody else's; delete it", key.Name)
	}
	kubeconfig, err := a.Kubeconfig(ctx, kube.Naming{Cluster: s.key.Name, User: s.key.Name + "-admin"})
	if err != nil {
		return err
	}
	secret.Namespace, secret.Name, secret.Labels, secret.Type = key.Namespace, key.Name, objects.Labels(s.key.Name), "cluster.x-k8s.io/secret"
	secret.Labels["cluster.x-k8s.io/cluster-name"], secret.Data = s.key.Name, map[string][]byte{objects.KubeconfigKey: kubeconfig}
	if metav1.SetMetaDataAnnotation(&secret.ObjectMeta, fetchedAnnotation, s.now.UTC().Format(time.RFC3339)); secret.UID == "" {
		return s.Create(ctx, secret)
	}
	return s.Update(ctx, secret)
}

// drainForRestart gives the provider its order once the pods have left. The cordon of an administrator stays.
func (s *pass) drainForRestart(ctx context.Context, a *rollout.Access, m machine) error {
	nodes, err := a.API.Nodes(ctx)
	if i := slices.IndexFunc(nodes, func(n kube.Node) bool { return n.Name == m.Name }); i >= 0 && nodes[i].WorthDraining(nodes) {
		m.Status.Node.Drained = m.Status.Node.Drained || !nodes[i].Cordoned
		if err = s.saveOne(ctx, m); err == nil {
			err = a.API.Cordon(ctx, m.Name)
		}
		if err == nil {
			err = a.API.Drain(ctx, m.Name, kube.Drain{
				Force: true, IgnoreDaemonSets: true, DeleteEmptyDirData: true, GracePeriod: -time.Second, Timeout: 5 * time.Minute, TimeoutSetting: "the fleet's limit",
			})
		}
		if err != nil && m.Status.Node.Drained && a.API.Uncordon(ctx, m.Name, false) == nil {
			m.Status.Node.Drained = false
		}
	}
	if err != nil {
		return fmt.Errorf("%s cannot be resized: %w", m.Name, err)
	}
	// If the provider fails at it, each further try is a repair, and so is bounded.
	m.Status.Orders.Repair, m.Status.Node.Ready, m.Status.Node.Size = infra(m).Repaired+1, false, m.Spec.Size
	return nil
}

// The backups of a cluster that was made again under its name are another series, so they are never restored into the new one.
func (s *pass) series() (series.Dir, series.Series) {
	return series.Dir(filepath.Join(s.Backups, s.key.Namespace, s.key.Name)), series.Of(s.cluster.Status.ID, "fleet")
}

// newestBackup is its path, or empty.
func (s *pass) newestBackup() string {
	dir, own := s.series()
	entries, _ := os.ReadDir(string(dir))
	var files []string
	for _, entry := range entries {
		files = append(files, entry.Name())
	}
	if newest := own.Newest(files, time.Now()); !newest.Time.IsZero() {
		return dir.Path(newest.Name())
	}
	return ""
}

func (s *pass) backUp(ctx context.Context, a *rollout.Access) error {
	dir, own := s.series()
	var likely int64
	if last, err := os.Stat(s.newestBackup()); err == nil {
		likely = 2 * last.Size()
	}
	if err := errors.Join(durable.MkdirAll(s.Backups, 0o700), durable.MkdirAll(string(dir), 0o700), disk.CheckRoom(s.Backups, likely)); err != nil {
		return err
	}
	taken := series.Backup{Series: own, Time: time.Now().Truncate(time.Second)}
	if err := a.Backup(false, func(archive io.Reader) error { return durable.Copy(dir.Path(taken.Name()), archive, 0o600) }); err != nil {
		return err
	}
	s.cluster.Status.Backup = dir.Path(taken.Name())
	return taken.Prune(ctx, dir, s.cluster.Spec.Backup.Kept())
}
