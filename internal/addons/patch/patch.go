// Package patch applies a config's patches to the objects that atoll generates.
package patch

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	jsonpatch "github.com/evanphx/json-patch/v5"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"

	"atoll.dev/atoll/api/k0s/v1beta1"
)

// Apply changes object by those patches that name it, in their order. T is an API type or its apply configuration.
// After an error, object is as it was.
func Apply[T any](object *T, kind, namespace, name string, patches []v1beta1.Patch) error {
	result := object
	for i, p := range patches {
		if !p.Target.Names(kind, namespace, name) {
			continue
		}
		var err error
		if result, err = patched(result, p.Patch); err != nil {
			return fmt.Errorf("patches[%d] does not fit the %s %s: %w", i, kind, name, err)
		}
	}
	*object = *result
	return nil
}

func patched[T any](object *T, body v1beta1.PatchBody) (*T, error) {
	before, err := json.Marshal(object)
	if err != nil {
		return nil, err
	}
	after, err := change[T](before, body)
	if err != nil {
		return nil, err
	}
	result, decoder := new(T), json.NewDecoder(bytes.NewReader(after))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(result); err != nil {
		return nil, err
	}
	if identify(after) != identify(before) {
		return nil, errors.New("it must leave the object's apiVersion, kind, name and namespace as they are")
	}
	return result, nil
}

func change[T any](document []byte, body v1beta1.PatchBody) ([]byte, error) {
	content := []byte(body.Content)
	// Not all JSON is YAML: tabs may indent it.
	if !json.Valid(content) {
		var err error
		if content, err = yaml.YAMLToJSONStrict(content); err != nil {
			return nil, err
		}
	}
	if body.Type == v1beta1.PatchJSON {
		operations, err := jsonpatch.DecodePatch(content)
		if err != nil {
			return nil, fmt.Errorf("a JSON patch is a list of operations, each with op and path: %w", err)
		}
		return operations.Apply(document)
	}
	if !bytes.HasPrefix(bytes.TrimSpace(content), []byte("{")) {
		return nil, fmt.Errorf("a %s is a mapping; for a list of operations, set the type to %s", body.Type, v1beta1.PatchJSON)
	}
	switch body.Type {
	case v1beta1.PatchMerge:
		return jsonpatch.MergePatch(document, content)
	case v1beta1.PatchStrategicMerge:
		// An apply configuration lacks the tags that say how its lists merge.
		if tagged, err := scheme.Scheme.New(new(identify(document).TypeMeta).GroupVersionKind()); err == nil {
			return strategicpatch.StrategicMergePatch(document, content, tagged)
		}
		return strategicpatch.StrategicMergePatch(document, content, new(T))
	}
	return nil, fmt.Errorf("there is no patch type %q", body.Type)
}

type identity struct {
	metav1.TypeMeta
	Metadata struct{ Namespace, Name string }
}

// identify takes a document that has been decoded or encoded before.
func identify(document []byte) (id identity) {
	_ = json.Unmarshal(document, &id)
	return id
}
