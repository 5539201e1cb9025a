package helm

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"atoll.dev/atoll/api/helm/v1beta1"
	k0s "atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/addons/charts"
)

// The keys of a repository's Secret.
const (
	keyURL, keyUsername, keyPassword, keyInsecure = "url", "username", "password", "insecure"
	keyCA, keyCert, keyKey                        = "ca.crt", "tls.crt", "tls.key"
)

// statedSource is what the object says by itself, which is enough to tell whether anything has changed.
func statedSource(spec v1beta1.Spec) charts.Source {
	source := charts.Source{Chart: spec.ChartName, Version: spec.Version}
	if r := spec.Repository; r != nil {
		source.Repository = charts.Repository{
			URL: r.URL, Username: r.Username, Password: r.Password, CAFile: r.CAFile, CertFile: r.CertFile, KeyFile: r.KeyFile, Insecure: r.Insecure,
		}
	}
	return source
}

func fullSource(ctx context.Context, client kubernetes.Interface, config k0s.Helm, chart v1beta1.Chart) (charts.Source, error) {
	return SourceOf(config, chart, func(namespace, name string) (*corev1.Secret, error) {
		return client.CoreV1().Secrets(namespace).Get(ctx, name, metav1.GetOptions{})
	})
}

// SourceOf is what the object and its Secret say. One without a repository may use those of the config.
func SourceOf(config k0s.Helm, chart v1beta1.Chart, getSecret func(namespace, name string) (*corev1.Secret, error)) (charts.Source, error) {
	if chart.Spec.Repository == nil {
		return charts.FromConfig(config, k0s.HelmChart{ChartName: chart.Spec.ChartName, Version: chart.Spec.Version})
	}
	source, ref := statedSource(chart.Spec), chart.Spec.SecretRef()
	if ref == nil {
		return source, nil
	}
	secret, err := getSecret(cmp.Or(ref.Namespace, chart.Namespace), ref.Name)
	if err != nil {
		return source, fmt.Errorf("read the repository's Secret: %w", err)
	}
	// A Secret that was made from a file ends in a line break.
	text := func(key string) string { return strings.TrimRight(string(secret.Data[key]), "\r\n") }
	r := &source.Repository
	r.URL, r.Username, r.Password = cmp.Or(text(keyURL), r.URL), cmp.Or(text(keyUsername), r.Username), cmp.Or(text(keyPassword), r.Password)
	r.CA, r.Cert, r.Key = secret.Data[keyCA], secret.Data[keyCert], secret.Data[keyKey]
	if given := text(keyInsecure); given != "" {
		if r.Insecure, err = strconv.ParseBool(given); err != nil {
			return source, fmt.Errorf("the key %s of the Secret %s is neither true nor false", keyInsecure, ref.Name)
		}
	}
	// The address of an archive may carry a token, which only the Secret has.
	if source.Form() == k0s.ChartAtURL && charts.Public(r.URL) == source.Chart {
		source.Chart = r.URL
	}
	return source, nil
}

// splitSecrets returns a source as a Chart may show it, and the content of its Secret.
func splitSecrets(source charts.Source, secretName string) (v1beta1.Spec, map[string][]byte) {
	r := source.Repository
	spec := v1beta1.Spec{ChartName: charts.Public(source.Chart), Version: source.Version}
	repository := v1beta1.Repository{URL: charts.Public(r.URL), CAFile: r.CAFile, CertFile: r.CertFile, KeyFile: r.KeyFile, Insecure: r.Insecure}
	secrets := map[string][]byte{}
	if r.Username+r.Password != "" {
		secrets[keyUsername], secrets[keyPassword] = []byte(r.Username), []byte(r.Password)
	}
	if spec.ChartName != source.Chart {
		secrets[keyURL] = []byte(source.Chart)
	} else if repository.URL != r.URL {
		secrets[keyURL] = []byte(r.URL)
	}
	if len(secrets) > 0 {
		repository.ConfigFrom = &v1beta1.ConfigFrom{SecretRef: &v1beta1.SecretRef{Name: secretName}}
	}
	if repository != (v1beta1.Repository{}) {
		spec.Repository = &repository
	}
	return spec, secrets
}
