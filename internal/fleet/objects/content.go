package objects

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kcm "atoll.dev/atoll/api/kcm/v1beta1"
)

// KubeconfigKey is that of the Secret which KubeconfigOf names.
const KubeconfigKey = "value"

// KubeconfigOf names the Secret with a cluster's kubeconfig.
func KubeconfigOf(cluster client.ObjectKey) client.ObjectKey {
	return client.ObjectKey{Namespace: cluster.Namespace, Name: cluster.Name + "-kubeconfig"}
}

// Content reads a ConfigMap or a Secret, never from another namespace.
func Content(ctx context.Context, from client.Reader, namespace string, ref kcm.Reference) (map[string][]byte, error) {
	key := client.ObjectKey{Namespace: namespace, Name: ref.Name}
	switch {
	case ref.Namespace != "" && ref.Namespace != namespace:
		return nil, fmt.Errorf("the %s %s must be in the namespace %s, and not in %s", ref.Kind, ref.Name, namespace, ref.Namespace)
	case ref.Kind == "Secret":
		var secret corev1.Secret
		err := from.Get(ctx, key, &secret)
		return secret.Data, err
	case ref.Kind != "ConfigMap":
		return nil, fmt.Errorf("%s is a %s; name a ConfigMap or a Secret", ref.Name, ref.Kind)
	}
	var config corev1.ConfigMap
	err := from.Get(ctx, key, &config)
	if config.BinaryData == nil {
		config.BinaryData = map[string][]byte{}
	}
	for name, text := range config.Data {
		config.BinaryData[name] = []byte(text)
	}
	return config.BinaryData, err
}

// Identity reads the Secret that a machine's provider takes.
func Identity(ctx context.Context, from client.Reader, namespace, name string) (map[string][]byte, error) {
	if name == "" {
		return nil, fmt.Errorf("the deployment has no credential; name a Credential of the namespace %s", namespace)
	}
	secret, err := Content(ctx, from, namespace, kcm.Reference{Kind: "Secret", Name: name})
	if apierrors.IsNotFound(err) {
		err = fmt.Errorf("%w; apply the credential's Secret again", err)
	}
	return secret, err
}
