package nodefeed

import (
	"context"
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// Fetch asks for a node's feed once. Unlike a watch that has brought nothing, its error tells why there is none.
func Fetch[T any](ctx context.Context, client kubernetes.Interface, topic Topic, node string) (content T, err error) {
	cm, err := client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, topic.ConfigMapName(node), metav1.GetOptions{})
	if err != nil {
		return content, err
	}
	data, err := unpack(cm)
	if err == nil {
		err = json.Unmarshal(data, &content)
	}
	return content, err
}
