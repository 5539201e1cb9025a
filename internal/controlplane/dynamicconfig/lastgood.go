package dynamicconfig

import (
	"bytes"
	"context"
	"encoding/json"
	"os"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/controlplane/clusterconfig"
	"atoll.dev/atoll/internal/host/durable"
)

// The ConfigMap that holds the cluster's last good settings.
const lastGoodName, lastGoodKey = "atoll-last-good-config", "spec.json"

func encode(spec v1beta1.ClusterSpec) ([]byte, error) { return json.Marshal(spec.ClusterWide()) }

func same(a, b v1beta1.ClusterSpec) bool {
	first, firstErr := encode(a)
	second, secondErr := encode(b)
	return firstErr == nil && secondErr == nil && bytes.Equal(first, second)
}

func (f *Follower) loadLastGood(ctx context.Context) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	cm, err := f.Client.CoreV1().ConfigMaps(clusterconfig.Namespace).Get(ctx, lastGoodName, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	if spec := cm.Data[lastGoodKey]; json.Valid([]byte(spec)) {
		return []byte(spec), nil
	}
	return encode(f.Current)
}

// createLastGood fails if another controller was first.
func (f *Follower) createLastGood(ctx context.Context) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	data, err := encode(f.Current)
	if err == nil {
		cm := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: lastGoodName}, Data: map[string]string{lastGoodKey: string(data)}}
		_, err = f.Client.CoreV1().ConfigMaps(clusterconfig.Namespace).Create(ctx, cm, metav1.CreateOptions{})
	}
	return data, err
}

func (f *Follower) saveLastGood(ctx context.Context) error {
	data, err := encode(f.Current)
	if err == nil {
		cm := corev1apply.ConfigMap(lastGoodName, clusterconfig.Namespace).WithData(map[string]string{lastGoodKey: string(data)})
		_, err = f.Client.CoreV1().ConfigMaps(clusterconfig.Namespace).Apply(ctx, cm, applyOptions)
	}
	return err
}

// Memory is the file with the settings that this controller last ran with. The API server
// needs its feature gates before it can be asked for them.
type Memory string

// Recall returns the remembered settings, or those of the controller's file if there are none that vet passes.
func (m Memory) Recall(file v1beta1.ClusterSpec, vet func(v1beta1.ClusterSpec) error) v1beta1.ClusterSpec {
	data, _ := os.ReadFile(string(m))
	if !json.Valid(data) {
		return file
	}
	spec, _, err := file.WithDynamic(data)
	if err != nil || same(spec, file) || vet(spec) != nil {
		return file
	}
	return spec
}

func (m Memory) save(spec v1beta1.ClusterSpec) error {
	data, err := encode(spec)
	if err == nil {
		_, err = durable.Update(string(m), data, 0o600)
	}
	return err
}
