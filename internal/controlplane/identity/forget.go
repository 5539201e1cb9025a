package identity

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// DeleteController removes a controller's record, unless one of that name has joined etcd anew since it was read.
func (r Registry) DeleteController(ctx context.Context, c Controller) error {
	configMaps := r.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	cm, err := configMaps.Get(ctx, objectName(kindController, c.Name), metav1.GetOptions{})
	var current []Controller
	if err == nil {
		err = decodeInto(&current, cm)
	}
	if err == nil && current[0].EtcdMember == c.EtcdMember {
		err = configMaps.Delete(ctx, cm.Name, *metav1.NewRVDeletionPrecondition(cm.ResourceVersion))
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
