package localvolume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/localvolume/nodelabel"
	"atoll.dev/atoll/internal/localvolume/volumedir"
)

const (
	pathParameter = "path"
	// Upstream's provisioners use this reason, and people search for it.
	provisioningFailed = "ProvisioningFailed"
)

// syncClaim has the node that the scheduler chose make a directory, and only then makes the PersistentVolume.
func (p *Provisioner) syncClaim(ctx context.Context, claim *corev1.PersistentVolumeClaim, sites map[string]*site, seen objects) error {
	if claim.Spec.VolumeName != "" || claim.DeletionTimestamp != nil || isPopulated(claim) {
		return nil
	}
	name := "pvc-" + string(claim.UID)
	i := slices.IndexFunc(seen.classes, func(c *storagev1.StorageClass) bool {
		return c.Name == storagehelpers.GetPersistentVolumeClaimClass(claim)
	})
	if i < 0 || seen.classes[i].Provisioner != ProvisionerName || slices.ContainsFunc(seen.volumes, func(v *corev1.PersistentVolume) bool { return v.Name == name }) {
		return nil
	}
	class := seen.classes[i]
	if err := cmp.Or(checkClass(class), checkClaim(claim)); err != nil {
		p.events.Warn(claim, provisioningFailed, "%v", err)
		return nil
	}
	selected := claim.Annotations[storagehelpers.AnnSelectedNode]
	if selected == "" {
		return nil
	}
	node := sites[selected]
	if node == nil {
		// Without the annotation, the scheduler chooses again.
		patch := metadataPatch{ResourceVersion: claim.ResourceVersion, Annotations: map[string]*string{storagehelpers.AnnSelectedNode: nil}}
		_, err := p.Client.CoreV1().PersistentVolumeClaims(claim.Namespace).Patch(ctx, claim.Name, types.MergePatchType, patch.encode(), metav1.PatchOptions{})
		return err
	}
	node.orders[name] = Order{Action: create, Claim: claim.Namespace + "/" + claim.Name, Root: cmp.Or(class.Parameters[pathParameter], p.Spec.LocalStorage.Path)}
	switch a := node.answers[name]; a.State {
	case failed:
		p.events.Warn(claim, provisioningFailed, "on %s, %.500s", node.Name, a.Message)
	case created:
		if _, err := volumedir.At(a.Path, name); err != nil {
			p.events.Warn(claim, provisioningFailed, "on %s, %v", node.Name, err)
			return nil
		}
		if _, err := p.Client.CoreV1().PersistentVolumes().Create(ctx, newVolume(name, node.Name, a.Path, claim, class), metav1.CreateOptions{}); err != nil {
			return err
		}
		p.events.Note(claim, "ProvisioningSucceeded", "made the volume at %s on %s", a.Path, node.Name)
	}
	return nil
}

// isPopulated reports whether a volume populator serves the claim, which it does through a second one.
func isPopulated(claim *corev1.PersistentVolumeClaim) bool {
	return claim.Spec.DataSourceRef != nil && !slices.Contains([]string{"PersistentVolumeClaim", "VolumeSnapshot"}, claim.Spec.DataSourceRef.Kind)
}

func checkClass(class *storagev1.StorageClass) error {
	if mode := class.VolumeBindingMode; mode == nil || *mode != storagev1.VolumeBindingWaitForFirstConsumer {
		return fmt.Errorf("a local volume must wait for its pod's node; make the StorageClass %s again with volumeBindingMode: WaitForFirstConsumer", class.Name)
	}
	for _, key := range slices.Sorted(maps.Keys(class.Parameters)) {
		if key != pathParameter {
			return fmt.Errorf("the StorageClass %s has the parameter %q, and only %q is known; make it again without", class.Name, key, pathParameter)
		}
		if err := v1beta1.CheckVolumePath(class.Parameters[key]); err != nil {
			return fmt.Errorf("the path of the StorageClass %s %w", class.Name, err)
		}
	}
	return nil
}

func checkClaim(claim *corev1.PersistentVolumeClaim) error {
	spec := claim.Spec
	for _, mode := range spec.AccessModes {
		if mode != corev1.ReadWriteOnce && mode != corev1.ReadWriteOncePod {
			return fmt.Errorf("a local volume is on one node, so it cannot be %s; ask for ReadWriteOnce, which pods on that node can share", mode)
		}
	}
	switch {
	case spec.VolumeMode != nil && *spec.VolumeMode == corev1.PersistentVolumeBlock:
		return errors.New("a local volume is a directory, so its volumeMode cannot be Block; ask for Filesystem")
	case spec.DataSource != nil || spec.DataSourceRef != nil:
		return errors.New("a local volume cannot start as a clone or a snapshot; leave out dataSource")
	case spec.Selector != nil:
		return errors.New("no volume is made for a claim with a selector; leave it out, or make a PersistentVolume that matches")
	case spec.VolumeAttributesClassName != nil && *spec.VolumeAttributesClassName != "":
		return errors.New("a local volume has no attributes to set; leave out volumeAttributesClassName")
	}
	return nil
}

func newVolume(name, node, path string, claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass) *corev1.PersistentVolume {
	onNode := corev1.NodeSelectorRequirement{Key: nodelabel.Key, Operator: corev1.NodeSelectorOpIn, Values: []string{nodelabel.Value(node)}}
	return &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{
			Name: name, Labels: map[string]string{volumeLabel: nodelabel.Value(node)}, Finalizers: []string{finalizer},
			Annotations: map[string]string{storagehelpers.AnnDynamicallyProvisioned: ProvisionerName, nodeAnnotation: node},
		},
		Spec: corev1.PersistentVolumeSpec{
			// Unlike hostPath, the kubelet applies fsGroup to this kind, and never makes a missing directory.
			PersistentVolumeSource: corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: path}},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
				NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{onNode}}},
			}},
			ClaimRef: &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
			Capacity: corev1.ResourceList{corev1.ResourceStorage: claim.Spec.Resources.Requests[corev1.ResourceStorage]},

			AccessModes: claim.Spec.AccessModes, StorageClassName: class.Name, MountOptions: class.MountOptions,
			PersistentVolumeReclaimPolicy: *cmp.Or(class.ReclaimPolicy, new(corev1.PersistentVolumeReclaimDelete)),
		},
	}
}
