package localvolume

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/kubernetes"
)

// sparedName is a ConfigMap in kube-system, whose keys are the names of volumes.
const sparedName = "atoll-spared-volumes"

// SpareAfterRestore cancels the deletions that were under way when a backup was taken, as someone may have rescued
// those volumes since. It only lists them for the leader: a webhook for PersistentVolumes could not answer yet.
func SpareAfterRestore(ctx context.Context, client kubernetes.Interface) error {
	core := client.CoreV1()
	volumes, err := core.PersistentVolumes().List(ctx, metav1.ListOptions{LabelSelector: volumeLabel})
	if err != nil || len(volumes.Items) == 0 {
		return err
	}
	claims, err := core.PersistentVolumeClaims("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	inUse := map[string]bool{}
	for _, claim := range claims.Items {
		inUse[string(claim.UID)] = claim.DeletionTimestamp == nil
	}
	spared := map[string]string{}
	for _, volume := range volumes.Items {
		if reclaimsByDeleting(&volume) && !inUse[string(volume.Spec.ClaimRef.UID)] {
			spared[volume.Name] = ""
		}
	}
	if len(spared) > 0 {
		_, err = core.ConfigMaps(metav1.NamespaceSystem).Apply(ctx, corev1apply.ConfigMap(sparedName, metav1.NamespaceSystem).WithData(spared),
			metav1.ApplyOptions{FieldManager: "atoll", Force: true})
	}
	return err
}

// spare turns a volume that SpareAfterRestore listed to Retain, and takes it off the list.
func (p *Provisioner) spare(ctx context.Context, volume *corev1.PersistentVolume) (spared bool, err error) {
	lists := p.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	list, err := lists.Get(ctx, sparedName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	if _, listed := list.Data[volume.Name]; !listed {
		return false, nil
	}
	retained := volume.DeepCopy()
	retained.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	if _, err := p.Client.CoreV1().PersistentVolumes().Update(ctx, retained, metav1.UpdateOptions{}); err != nil {
		return true, err
	}
	p.events.Warn(volume, "VolumeRetained", "its deletion came with a restored backup, so it is kept; set persistentVolumeReclaimPolicy to Delete to go ahead")
	delete(list.Data, volume.Name)
	_, err = lists.Update(ctx, list, metav1.UpdateOptions{})
	return true, err
}
