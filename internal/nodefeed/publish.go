package nodefeed

import (
	"bytes"
	"context"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metav1apply "k8s.io/client-go/applyconfigurations/meta/v1"
	"k8s.io/client-go/kubernetes"

	"atoll.dev/atoll/internal/kubewatch"
	"atoll.dev/atoll/internal/supervise"
)

var applyOptions = metav1.ApplyOptions{FieldManager: "atoll", Force: true}

// Publisher writes one topic for all nodes. Its cache tells when someone else has changed a feed.
type Publisher[T any] struct {
	*kubewatch.Cache[*corev1.ConfigMap]
	client kubernetes.Interface
	topic  Topic
}

// NewPublisher returns one that works until the group stops.
func NewPublisher[T any](g *supervise.Group, client kubernetes.Interface, topic Topic) Publisher[T] {
	return Publisher[T]{kubewatch.ConfigMaps(g, client, Label+"="+string(topic), ""), client, topic}
}

// Publish writes a node's feed unless it says that already. The feed goes when the Node does.
func (p Publisher[T]) Publish(ctx context.Context, node *corev1.Node, content T) error {
	data, err := json.Marshal(content)
	if err != nil {
		return err
	}
	name := p.topic.ConfigMapName(node.Name)
	if cm, ok := p.Get(metav1.NamespaceSystem + "/" + name); ok && len(cm.OwnerReferences) == 1 && cm.OwnerReferences[0].UID == node.UID {
		if have, err := unpack(cm); err == nil && bytes.Equal(have, data) {
			return nil
		}
	}
	return store(ctx, p.client, p.topic, node.Name, data, metav1apply.OwnerReference().WithAPIVersion("v1").WithKind("Node").WithName(node.Name).WithUID(node.UID))
}
