package helm

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/retry"

	"atoll.dev/atoll/api/helm/v1beta1"
)

// store reads and writes Chart objects.
type store struct {
	dynamic.NamespaceableResourceInterface
}

func storeOf(client dynamic.Interface) store { return store{client.Resource(v1beta1.Resource)} }

func decode(object *unstructured.Unstructured, err error) (chart v1beta1.Chart, _ error) {
	if err == nil {
		err = runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &chart)
	}
	return chart, err
}

// list returns those of all namespaces, in the order of their installation.
func (s store) list(ctx context.Context) ([]v1beta1.Chart, error) {
	list, err := s.List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	all := make([]v1beta1.Chart, len(list.Items))
	for i := range list.Items {
		if all[i], err = decode(&list.Items[i], nil); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(all, func(a, b v1beta1.Chart) int {
		return cmp.Or(cmp.Compare(a.Spec.Order, b.Spec.Order), a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	return all, nil
}

func (s store) get(ctx context.Context, namespace, name string) (v1beta1.Chart, error) {
	return decode(s.Namespace(namespace).Get(ctx, name, metav1.GetOptions{}))
}

// save creates a Chart that has no UID yet, and updates any other.
func (s store) save(ctx context.Context, chart v1beta1.Chart) (v1beta1.Chart, error) {
	chart.APIVersion, chart.Kind = v1beta1.Resource.GroupVersion().String(), v1beta1.Kind
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&chart)
	if err != nil {
		return chart, err
	}
	object := &unstructured.Unstructured{Object: content}
	if chart.UID == "" {
		return decode(s.Namespace(chart.Namespace).Create(ctx, object, metav1.CreateOptions{}))
	}
	return decode(s.Namespace(chart.Namespace).Update(ctx, object, metav1.UpdateOptions{}))
}

// saveStatus does not mind a change of the spec, but fails for a new object of the same name.
func (s store) saveStatus(ctx context.Context, chart v1beta1.Chart) error {
	status, err := json.Marshal(chart.Status)
	if err != nil {
		return err
	}
	patch := fmt.Appendf(nil, `[{"op":"test","path":"/metadata/uid","value":%q},{"op":"add","path":"/status","value":%s}]`, chart.UID, status)
	if _, err = s.Namespace(chart.Namespace).Patch(ctx, chart.Name, types.JSONPatchType, patch, metav1.PatchOptions{}, "status"); err != nil {
		return fmt.Errorf("write the Chart's status: %w", err)
	}
	return nil
}

func (s store) setFinalizer(ctx context.Context, chart v1beta1.Chart, wanted bool) error {
	if slices.Contains(chart.Finalizers, v1beta1.Finalizer) == wanted {
		return nil
	}
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		current, err := s.get(ctx, chart.Namespace, chart.Name)
		if err != nil {
			return err
		}
		current.UID = chart.UID
		current.Finalizers = slices.DeleteFunc(current.Finalizers, func(f string) bool { return f == v1beta1.Finalizer })
		if wanted {
			current.Finalizers = append(current.Finalizers, v1beta1.Finalizer)
		}
		_, err = s.save(ctx, current)
		return err
	})
}
