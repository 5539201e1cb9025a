package kube

import (
	"context"
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"atoll.dev/atoll/internal/localvolume/nodelabel"
)

// LocalVolume is a bound PersistentVolume whose data is on a node's own disk.
type LocalVolume struct {
	// Claim is namespace/name.
	Claim, Path string
	Affinity    *corev1.VolumeNodeAffinity
}

// LocalVolumes lists them all, whoever made them.
func (c *Client) LocalVolumes(ctx context.Context) (volumes []LocalVolume, err error) {
	list, err := c.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for _, pv := range list.Items {
		spec := pv.Spec
		// One that is Pending with a claim is a moment from being Bound.
		if spec.ClaimRef == nil || spec.NodeAffinity == nil || pv.Status.Phase != corev1.VolumeBound && pv.Status.Phase != corev1.VolumePending {
			continue
		}
		claim := spec.ClaimRef.Namespace + "/" + spec.ClaimRef.Name
		if spec.Local != nil {
			volumes = append(volumes, LocalVolume{claim, spec.Local.Path, spec.NodeAffinity})
		} else if spec.HostPath != nil {
			volumes = append(volumes, LocalVolume{claim, spec.HostPath.Path, spec.NodeAffinity})
		}
	}
	return volumes, nil
}

// On reports whether the volume is tied to a node. That has no labels if its Node has been deleted.
func (v LocalVolume) On(node string, labels map[string]string) bool {
	all := map[string]string{corev1.LabelHostname: node, nodelabel.Key: nodelabel.Value(node)}
	maps.Copy(all, labels)
	return storagehelpers.CheckNodeAffinity(&corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{NodeAffinity: v.Affinity}}, all) == nil
}
