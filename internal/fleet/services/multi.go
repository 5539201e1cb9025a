package services

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	kcm "atoll.dev/atoll/api/kcm/v1beta1"
	"atoll.dev/atoll/api/kinds"
	"atoll.dev/atoll/internal/fleet/objects"
)

const multiFinalizer = v1alpha1.Group + "/uninstall"

// sumUp keeps a MultiClusterService's status, and the object itself until its services are uninstalled.
func (in Installer) sumUp(ctx context.Context, key client.ObjectKey) (time.Duration, error) {
	m := &kcm.MultiClusterService{}
	if err := in.Get(ctx, key, m); err != nil {
		return objects.Never, client.IgnoreNotFound(err)
	}
	deployments, err := objects.List[kcm.ClusterDeployment](ctx, in, client.UnsafeDisableDeepCopy)
	clusters, clustersErr := objects.List[v1alpha1.Cluster](ctx, in, client.UnsafeDisableDeepCopy)
	if err := errors.Join(err, clustersErr, in.Hold(ctx, m, multiFinalizer)); err != nil {
		return 0, err
	}
	labels := map[client.ObjectKey]map[string]string{}
	for _, c := range clusters {
		labels[client.ObjectKeyFromObject(c)] = c.Labels
	}
	before, status := kinds.Copy(m), &m.Status
	status.MatchingClusters = nil
	var installed, done int
	for _, d := range deployments {
		if d.DeletionTimestamp == nil && slices.ContainsFunc(d.Status.Services, func(s kcm.ServiceStatus) bool { return s.Source == m.Name }) {
			installed++
		}
		if selected, _ := selects(m, labels[client.ObjectKeyFromObject(d)]); selected {
			match := kcm.MatchingCluster{Namespace: d.Namespace, Name: d.Name, Deployed: hasAll(d, m.Spec.ServiceSpec.Services)}
			if status.MatchingClusters = append(status.MatchingClusters, match); match.Deployed {
				done++
			}
		}
	}
	if m.DeletionTimestamp != nil && installed == 0 {
		return 0, in.Release(ctx, m, multiFinalizer)
	}
	slices.SortFunc(status.MatchingClusters, func(a, b kcm.MatchingCluster) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	count := fmt.Sprintf("%d/%d", done, len(status.MatchingClusters))
	_, verdict := selects(m, nil)
	if m.DeletionTimestamp != nil {
		verdict = objects.Waiting(fmt.Sprintf("%d clusters still have its services", installed))
	} else if verdict == nil && done < len(status.MatchingClusters) {
		verdict = objects.Waiting(count)
	}
	if objects.Judge(&status.Conditions, m.Generation, kcm.ClusterInReadyState, verdict) {
		meta.FindStatusCondition(status.Conditions, kcm.ClusterInReadyState).Message = count
	}
	objects.Judge(&status.Conditions, m.Generation, kcm.Ready, verdict)
	status.ObservedGeneration, status.Notices = m.Generation, Notices(m.Spec.ServiceSpec)
	return 0, in.SaveStatus(ctx, before, m)
}

func hasAll(d *kcm.ClusterDeployment, services []kcm.Service) bool {
	return !slices.ContainsFunc(services, func(wanted kcm.Service) bool {
		return !wanted.Disable && !slices.ContainsFunc(d.Status.Services, func(s kcm.ServiceStatus) bool {
			return s.ServiceName == fullName(wanted.ServiceName) && s.State == kcm.ServiceDeployed
		})
	})
}
