package localvolume

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/health"
)

const (
	standardClass, openEBSClass = "local-path", "openebs-hostpath"

	defaultAnnotation     = "storageclass.kubernetes.io/is-default-class"
	betaDefaultAnnotation = "storageclass.beta.kubernetes.io/is-default-class"
	// builtInLabel tells our classes from the user's, which may name the same provisioner.
	builtInLabel = "atoll.dev/built-in"
)

// declaredClasses returns the classes that the config asks for, and the one that should be the default, if any.
func declaredClasses(spec v1beta1.ClusterSpec) (names []string, preferred string) {
	if spec.LocalStorage.Enabled {
		names, preferred = append(names, standardClass), standardClass
	}
	if legacy := spec.Extensions.Storage; legacy.Type == v1beta1.OpenEBSLocalStorage {
		if names = append(names, openEBSClass); legacy.CreateDefaultStorageClass {
			preferred = openEBSClass
		}
	}
	return names, preferred
}

func isBuiltIn(class *storagev1.StorageClass) bool {
	return class.Provisioner == ProvisionerName && class.Labels[builtInLabel] == "true" && (class.Name == standardClass || class.Name == openEBSClass)
}

func isUsersDefault(class *storagev1.StorageClass) bool {
	return !isBuiltIn(class) && (class.Annotations[defaultAnnotation] == "true" || class.Annotations[betaDefaultAnnotation] == "true")
}

// syncClasses deletes none: one that is no longer declared only stops being the default.
func (p *Provisioner) syncClasses(ctx context.Context, classes []*storagev1.StorageClass) error {
	names, preferred := declaredClasses(p.Spec)
	if slices.ContainsFunc(classes, isUsersDefault) {
		preferred = ""
	}
	api := p.Client.StorageV1().StorageClasses()
	var problems, clashes []error
	for _, class := range classes {
		// A "false" is the user's, and stands.
		mark, marked := class.Annotations[defaultAnnotation]
		var want *string
		if class.Name == preferred {
			want = new("true")
		}
		if isBuiltIn(class) && (want != nil && !marked || want == nil && mark == "true") {
			patch := metadataPatch{ResourceVersion: class.ResourceVersion, Annotations: map[string]*string{defaultAnnotation: want}}
			_, err := api.Patch(ctx, class.Name, types.MergePatchType, patch.encode(), metav1.PatchOptions{})
			problems = append(problems, unlessOvertaken(err))
		}
		if slices.Contains(names, class.Name) && class.Provisioner != ProvisionerName {
			clashes = append(clashes, fmt.Errorf("the StorageClass %s is served by %s; delete it to get atoll's, which leaves its volumes alone", class.Name, class.Provisioner))
		}
	}
	for _, name := range names {
		if !slices.ContainsFunc(classes, func(class *storagev1.StorageClass) bool { return class.Name == name }) {
			_, err := api.Create(ctx, newClass(name, name == preferred), metav1.CreateOptions{})
			problems = append(problems, unlessOvertaken(err))
		}
	}
	if err := errors.Join(problems...); err != nil {
		return err
	}
	return health.Warning(errors.Join(clashes...))
}

func newClass(name string, isDefault bool) *storagev1.StorageClass {
	class := &storagev1.StorageClass{
		ObjectMeta:  metav1.ObjectMeta{Name: name, Labels: map[string]string{builtInLabel: "true"}},
		Provisioner: ProvisionerName, ReclaimPolicy: new(corev1.PersistentVolumeReclaimDelete),
		VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
	}
	if isDefault {
		class.Annotations = map[string]string{defaultAnnotation: "true"}
	}
	return class
}

// unlessOvertaken drops the error of a write that a stale cache caused. The change that it missed brings another run.
func unlessOvertaken(err error) error {
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
