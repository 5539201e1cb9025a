package localvolume

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"
)

const (
	// volumeLabel finds a node's volumes, and nodeAnnotation has that node's whole name.
	volumeLabel, nodeAnnotation = "atoll.dev/local-volume", "atoll.dev/node"
	// finalizer keeps a PersistentVolume that is deleted ahead of its claim until its directory has gone.
	finalizer = "atoll.dev/local-volume"

	failedDelete = "VolumeFailedDelete"
)

func isOurs(volume *corev1.PersistentVolume) bool {
	return volume.Annotations[storagehelpers.AnnDynamicallyProvisioned] == ProvisionerName && volume.Spec.Local != nil
}

func reclaimsByDeleting(volume *corev1.PersistentVolume) bool {
	return volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete && volume.Spec.ClaimRef != nil && volume.Spec.ClaimRef.UID != ""
}

// claimOf returns the claim that a volume names, if that exists.
func claimOf(volume *corev1.PersistentVolume, claims []*corev1.PersistentVolumeClaim) *corev1.PersistentVolumeClaim {
	for _, claim := range claims {
		if ref := volume.Spec.ClaimRef; ref != nil && ref.UID == claim.UID {
			return claim
		}
	}
	return nil
}

// syncVolume gives the order for a volume. node is nil if its Node is gone.
func (p *Provisioner) syncVolume(ctx context.Context, volume *corev1.PersistentVolume, node *site, seen objects) error {
	order, claim := Order{Action: keep, Path: volume.Spec.Local.Path}, claimOf(volume, seen.claims)
	if ref := volume.Spec.ClaimRef; ref != nil {
		order.Claim = ref.Namespace + "/" + ref.Name
	}
	// The phase lags when someone points a released volume at a new claim.
	wanted := claim != nil && (claim.Spec.VolumeName == "" || claim.Spec.VolumeName == volume.Name)
	if reclaimsByDeleting(volume) && volume.Status.Phase == corev1.VolumeReleased && !wanted {
		return p.reclaim(ctx, volume, node, order, seen)
	}
	if node != nil && claim != nil {
		node.orders[volume.Name] = order
		if a := node.answers[volume.Name]; a.State == failed {
			p.events.Warn(claim, "VolumeUnusable", "on %s, %.500s", node.Name, a.Message)
		}
	}
	return p.setFinalizer(ctx, volume, volume.DeletionTimestamp == nil || reclaimsByDeleting(volume))
}

// reclaim deletes the directory of a volume whose claim is gone, and then the PersistentVolume.
func (p *Provisioner) reclaim(ctx context.Context, volume *corev1.PersistentVolume, node *site, order Order, seen objects) error {
	if spared, err := p.spare(ctx, volume); spared || err != nil {
		return err
	}
	const forget = "deleting this PersistentVolume leaves the directory alone"
	if node == nil {
		// The host may return with its disk.
		p.events.Warn(volume, failedDelete, "its node %s is not in the cluster; %s", volume.Annotations[nodeAnnotation], forget)
		return p.setFinalizer(ctx, volume, volume.DeletionTimestamp == nil)
	}
	if i := slices.IndexFunc(seen.volumes, func(other *corev1.PersistentVolume) bool { return other.Name != volume.Name && liesIn(other, volume) }); i >= 0 {
		p.events.Warn(volume, failedDelete, "the PersistentVolume %s uses its directory; %s", seen.volumes[i].Name, forget)
		return p.setFinalizer(ctx, volume, volume.DeletionTimestamp == nil)
	}
	a, api := node.answers[volume.Name], p.Client.CoreV1().PersistentVolumes()
	if a.Token != "" {
		// Nothing is confirmed on the word of a cache.
		current, err := api.Get(ctx, volume.Name, metav1.GetOptions{})
		if err != nil || current.ResourceVersion != volume.ResourceVersion {
			return err
		}
	}
	order.Action, order.Token = remove, a.Token
	node.orders[volume.Name] = order
	switch {
	case a.State == failed:
		p.events.Warn(volume, failedDelete, "on %s, %.500s", node.Name, a.Message)
	case a.State == deleted && volume.DeletionTimestamp == nil:
		return api.Delete(ctx, volume.Name, *metav1.NewPreconditionDeleteOptions(string(volume.UID)))
	case a.State == deleted:
		return p.setFinalizer(ctx, volume, false)
	}
	return nil
}

// liesIn reports whether other has the directory of volume, or a part of it. The name in the path is unique.
func liesIn(other, volume *corev1.PersistentVolume) bool {
	// A node chooses its volumes' paths, and must not hold up another's deletion by that.
	if isOurs(other) && other.Annotations[nodeAnnotation] != volume.Annotations[nodeAnnotation] {
		return false
	}
	var path string
	if local := other.Spec.Local; local != nil {
		path = local.Path
	} else if host := other.Spec.HostPath; host != nil {
		path = host.Path
	}
	return slices.Contains(strings.Split(path, "/"), volume.Name)
}

func (p *Provisioner) setFinalizer(ctx context.Context, volume *corev1.PersistentVolume, want bool) error {
	if slices.Contains(volume.Finalizers, finalizer) == want || want && volume.DeletionTimestamp != nil {
		return nil
	}
	next := volume.DeepCopy()
	if next.Finalizers = slices.DeleteFunc(next.Finalizers, func(f string) bool { return f == finalizer }); want {
		next.Finalizers = append(next.Finalizers, finalizer)
	}
	_, err := p.Client.CoreV1().PersistentVolumes().Update(ctx, next, metav1.UpdateOptions{})
	return err
}
