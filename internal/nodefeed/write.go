package nodefeed

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	metav1apply "k8s.io/client-go/applyconfigurations/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// Write stores a feed that stays until it is withdrawn.
func Write[T any](ctx context.Context, client kubernetes.Interface, topic Topic, host string, content T) error {
	data, err := json.Marshal(content)
	if err != nil {
		return err
	}
	return store(ctx, client, topic, host, data)
}

func store(ctx context.Context, client kubernetes.Interface, topic Topic, host string, data []byte, owners ...*metav1apply.OwnerReferenceApplyConfiguration) error {
	packed, err := pack(data)
	if err != nil {
		return err
	}
	name := topic.ConfigMapName(host)
	cm := corev1apply.ConfigMap(name, metav1.NamespaceSystem).
		WithLabels(map[string]string{Label: string(topic)}).
		WithOwnerReferences(owners...).
		WithBinaryData(map[string][]byte{dataKey: packed})
	if _, err := client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Apply(ctx, cm, applyOptions); err != nil {
		return fmt.Errorf("write the ConfigMap %s/%s: %w", metav1.NamespaceSystem, name, err)
	}
	return nil
}

// Withdraw deletes a topic's feeds, but for those of some hosts.
func Withdraw(ctx context.Context, client kubernetes.Interface, topic Topic, except ...string) error {
	configMaps := client.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	list, err := configMaps.List(ctx, metav1.ListOptions{LabelSelector: Label + "=" + string(topic)})
	if err != nil {
		return err
	}
	for _, cm := range list.Items {
		if slices.ContainsFunc(except, func(host string) bool { return topic.ConfigMapName(host) == cm.Name }) {
			continue
		}
		if err := configMaps.Delete(ctx, cm.Name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}
