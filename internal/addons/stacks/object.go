package stacks

import (
	"crypto/md5"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"atoll.dev/atoll/internal/addons/documents"
)

// k0s marks the objects of a stack in the same way.
const (
	stackLabel         = "k0s.k0sproject.io/stack"
	checksumAnnotation = "k0s.k0sproject.io/stack-checksum"
)

var (
	namespaceKind  = schema.GroupKind{Kind: "Namespace"}
	secretKind     = schema.GroupKind{Kind: "Secret"}
	jobKind        = schema.GroupKind{Group: "batch", Kind: "Job"}
	definitionKind = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}
)

// ref names an object, in whichever version.
type ref struct {
	Group     string `json:"group,omitempty"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

func (r ref) groupKind() schema.GroupKind { return schema.GroupKind{Group: r.Group, Kind: r.Kind} }

func (r ref) String() string { return r.Kind + " " + strings.TrimPrefix(r.Namespace+"/"+r.Name, "/") }

// rank puts first what others depend on, and last what could refuse them before its server runs.
func (r ref) rank() int {
	switch {
	case r.groupKind() == definitionKind:
		return 0
	case r.groupKind() == namespaceKind:
		return 1
	case r.Group == "admissionregistration.k8s.io", r.Group == "apiregistration.k8s.io":
		return 5
	case r.Namespace == "":
		return 2
	case r.Group == "" && r.Kind != "Pod", r.Group == "rbac.authorization.k8s.io", r.Kind == "NetworkPolicy":
		return 3
	}
	return 4
}

// object is what a file states of one.
type object struct {
	ref
	version string
	// source is the file and the line.
	source string
	// body is the JSON to apply.
	body string
	// expires marks a Job that is meant to go once it has finished.
	expires bool
}

// decodeObjects takes an object, or a list of them.
func decodeObjects(stack, source string, data []byte) (objects []object, err error) {
	var items []json.RawMessage
	if json.Unmarshal(data, &items) != nil {
		var list struct {
			Kind  string
			Items []json.RawMessage
		}
		if json.Unmarshal(data, &list) != nil || list.Items == nil || !strings.HasSuffix(list.Kind, "List") {
			o, err := decodeObject(stack, data)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", source, err)
			}
			o.source = source
			return []object{o}, nil
		}
		items = list.Items
	}
	for i, item := range items {
		found, err := decodeObjects(stack, fmt.Sprintf("%s, item %d", source, i+1), item)
		if err != nil {
			return nil, err
		}
		objects = append(objects, found...)
	}
	return objects, nil
}

func decodeObject(stack string, data []byte) (object, error) {
	var u unstructured.Unstructured
	if utiljson.Unmarshal(data, &u.Object) != nil || u.GroupVersionKind().Version == "" || u.GetKind() == "" || u.GetName() == "" {
		return object{}, errors.New("this is no Kubernetes object; each needs apiVersion, kind and metadata.name")
	}
	kind := u.GroupVersionKind()
	o := object{ref: ref{kind.Group, kind.Kind, u.GetNamespace(), u.GetName()}, version: kind.Version}
	// What `kubectl get -o yaml` prints beside the object.
	delete(u.Object, "status")
	for _, field := range []string{"uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"} {
		unstructured.RemoveNestedField(u.Object, "metadata", field)
	}
	switch o.groupKind() {
	case secretKind:
		if err := encodeStringData(&u); err != nil {
			return object{}, err
		}
	case jobKind:
		_, o.expires, _ = unstructured.NestedFieldNoCopy(u.Object, "spec", "ttlSecondsAfterFinished")
	}
	if err := errors.Join(
		setEntry(&u, stack, stackLabel, "metadata", "labels"),
		setEntry(&u, fmt.Sprintf("%x", md5.Sum(data)), checksumAnnotation, "metadata", "annotations"),
	); err != nil {
		return object{}, err
	}
	body, err := json.Marshal(u.Object)
	o.body = string(body)
	return o, err
}

// encodeStringData states a Secret as the API stores it. Otherwise a hand edit would touch no field that is the stack's.
func encodeStringData(secret *unstructured.Unstructured) error {
	plain, _, plainErr := unstructured.NestedNullCoercingStringMap(secret.Object, "stringData")
	// The API server would write a value of the wrong type to the log.
	if _, _, err := unstructured.NestedNullCoercingStringMap(secret.Object, "data"); err != nil || plainErr != nil {
		return errors.New("a Secret's data and stringData take only text; put each value in quotes")
	}
	delete(secret.Object, "stringData")
	for key, value := range plain {
		if err := setEntry(secret, base64.StdEncoding.EncodeToString([]byte(value)), key, "data"); err != nil {
			return err
		}
	}
	return nil
}

// setEntry sets a key in a mapping that may be missing or left blank.
func setEntry(u *unstructured.Unstructured, value, key string, mapping ...string) error {
	if old, _, _ := unstructured.NestedFieldNoCopy(u.Object, mapping...); old == nil {
		unstructured.RemoveNestedField(u.Object, mapping...)
	}
	if unstructured.SetNestedField(u.Object, value, append(mapping, key)...) != nil {
		return fmt.Errorf(`%s must be a mapping; write it as lines of "key: value"`, strings.Join(mapping, "."))
	}
	return nil
}

// parseFile returns all of a file's objects or none.
func parseFile(stack, name string, data []byte) ([]object, error) {
	var objects []object
	if err := documents.Each(name, data, func(line int, json []byte) error {
		found, err := decodeObjects(stack, fmt.Sprintf("%s:%d", name, line), json)
		objects = append(objects, found...)
		return err
	}); err != nil {
		return nil, err
	}
	if len(objects) == 0 {
		return nil, fmt.Errorf("%s holds no object; fill it, or remove it", name)
	}
	return objects, nil
}
