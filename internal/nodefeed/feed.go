// Package nodefeed carries what the leader works out for one node: a ConfigMap for each
// topic, which that node alone may read. So a node need not see other nodes' pods or volumes.
package nodefeed

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"

	"atoll.dev/atoll/internal/kubewatch"
	"atoll.dev/atoll/internal/supervise"
)

// Topic is what a feed is about.
type Topic string

// The topics.
const (
	Policy  Topic = "policy"
	Volumes Topic = "volumes"
	Update  Topic = "update"
	// ControllerUpdate goes by the names of controllers, and no node may read it.
	ControllerUpdate Topic = "controller-update"
)

const (
	// Label holds the topic on a feed's ConfigMap.
	Label   = "atoll.dev/feed"
	dataKey = "feed.json.gz"
	// Unpacked, a feed is far smaller than this, as the API takes 1 MiB.
	maxSize = 128 << 20
)

// ConfigMapName is where a node finds the topic, in kube-system.
func (t Topic) ConfigMapName(node string) string { return objectName("atoll-"+string(t), node) }

// objectName leaves room for the prefix, as a node's name may be as long as any name.
func objectName(prefix, node string) string {
	if name := prefix + "." + node; len(name) <= validation.DNS1123SubdomainMaxLength {
		return name
	}
	return fmt.Sprintf("%s.%x", prefix, sha256.Sum256([]byte(node)))
}

// Feed is a node's copy of one topic, whose content is a T.
type Feed[T any] struct {
	*kubewatch.Cache[*corev1.ConfigMap]
	name string
}

// Watch follows a node's feed until the group stops.
func Watch[T any](g *supervise.Group, client kubernetes.Interface, topic Topic, node string) Feed[T] {
	name := topic.ConfigMapName(node)
	return Feed[T]{kubewatch.ConfigMaps(g, client, "", fields.OneTermEqualSelector("metadata.name", name).String()), name}
}

// Read returns the content, if any has arrived. Its absence says nothing: it is never an empty content.
func (f Feed[T]) Read() (content T, arrived bool, err error) {
	cm, ok := f.Get(metav1.NamespaceSystem + "/" + f.name)
	if !ok {
		return content, false, nil
	}
	data, err := unpack(cm)
	if err == nil {
		err = json.Unmarshal(data, &content)
	}
	if err != nil {
		return content, false, fmt.Errorf("the ConfigMap %s/%s cannot be read: %w", cm.Namespace, cm.Name, err)
	}
	return content, true, nil
}

func unpack(cm *corev1.ConfigMap) ([]byte, error) {
	r, err := gzip.NewReader(bytes.NewReader(cm.BinaryData[dataKey]))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(r, maxSize))
}

func pack(data []byte) ([]byte, error) {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	if _, err := w.Write(data); err != nil {
		return nil, err
	}
	err := w.Close()
	return packed.Bytes(), err
}
