package dynamicconfig

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/controlplane/clusterconfig"
	"atoll.dev/atoll/internal/crd"
	"atoll.dev/atoll/internal/health"
)

var applyOptions = metav1.ApplyOptions{FieldManager: "atoll", Force: true}

// find returns the object, which it seeds if need be, and the names of any others.
func (f *Follower) find(ctx context.Context) (object *unstructured.Unstructured, strays []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if !f.defined {
		if err := f.define(ctx); err != nil {
			return nil, nil, err
		}
		f.defined = true
	}
	objects := f.Objects.Resource(clusterconfig.Resource)
	list, err := objects.List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) {
		// The definition is not served yet, or was deleted.
		f.defined = false
		return nil, nil, health.ErrStarting
	} else if err != nil {
		return nil, nil, err
	}
	for _, item := range list.Items {
		if item.GetNamespace() == clusterconfig.Namespace && item.GetName() == clusterconfig.Name {
			object = &item
		} else {
			strays = append(strays, item.GetNamespace()+"/"+item.GetName())
		}
	}
	if object != nil {
		return object, strays, nil
	}
	if object, err = clusterconfig.Object(&v1beta1.ClusterConfig{Spec: f.Current}); err != nil {
		return nil, nil, err
	}
	f.Log.Info("there is no ClusterConfig object, so it is made from the settings in use")
	object, err = objects.Namespace(clusterconfig.Namespace).Create(ctx, object, metav1.CreateOptions{FieldManager: applyOptions.FieldManager})
	if apierrors.IsAlreadyExists(err) {
		object, err = objects.Namespace(clusterconfig.Namespace).Get(ctx, clusterconfig.Name, metav1.GetOptions{})
	}
	return object, strays, err
}

// define leaves the spec without a schema: the API server would drop a misspelt key, which the controllers must report.
func (f *Follower) define(ctx context.Context) error {
	return crd.Define(ctx, f.Objects, clusterconfig.Resource, v1beta1.ClusterConfigKind, apiextensionsv1.NamespaceScoped, apiextensionsv1.CustomResourceDefinitionVersion{
		Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{
			Type: "object", Required: []string{"spec"},
			Description: "The cluster-wide settings of controllers that run with --enable-dynamic-config. Only kube-system/k0s counts.",
			Properties: map[string]apiextensionsv1.JSONSchemaProps{
				"spec":   {Type: "object", XPreserveUnknownFields: new(true), Description: "As in k0s.yaml, without the node-local fields."},
				"status": {Type: "object"},
			},
		}},
	})
}

func (f *Follower) event(object *unstructured.Unstructured) *corev1.Event {
	now, v := metav1.Now(), f.verdict
	event := &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{
			// Events are listed by name, which is thus by time.
			Name:        fmt.Sprintf("%s.%016x", clusterconfig.Name, now.UnixNano()),
			Annotations: map[string]string{clusterconfig.GenerationAnnotation: strconv.FormatInt(v.generation, 10)},
		},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: v1beta1.APIVersion, Kind: v1beta1.ClusterConfigKind, Namespace: clusterconfig.Namespace, Name: clusterconfig.Name,
			UID: v.uid, ResourceVersion: object.GetResourceVersion(),
		},
		Source: corev1.EventSource{Component: "atoll", Host: f.Controller}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
		Type: corev1.EventTypeNormal, Reason: clusterconfig.ReasonSuccess,
		Message: strings.Join(append([]string{fmt.Sprintf("%s runs with generation %d", f.Controller, v.generation)}, v.notices...), "; "),
	}
	if v.failure != nil {
		event.Type, event.Reason = corev1.EventTypeWarning, clusterconfig.ReasonFailure
		event.Message = fmt.Sprintf("%s cannot use generation %d, and keeps the last good settings: %s",
			f.Controller, v.generation, strings.ReplaceAll(v.failure.Error(), "\n", " | "))
	}
	return event
}
