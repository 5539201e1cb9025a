package helm

import (
	"bytes"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/kio"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	k0s "atoll.dev/atoll/api/k0s/v1beta1"
)

var templateSpec = []string{"spec", "template", "spec"}

// podSpecs says where the built-in kinds have theirs. What a custom kind would accept is not known.
var podSpecs = map[string][]string{
	"v1 Pod": {"spec"}, "v1 PodTemplate": {"template", "spec"}, "v1 ReplicationController": templateSpec,
	"apps Deployment": templateSpec, "apps StatefulSet": templateSpec, "apps DaemonSet": templateSpec, "apps ReplicaSet": templateSpec,
	"batch Job": templateSpec, "batch CronJob": {"spec", "jobTemplate", "spec", "template", "spec"},
}

// defaultPullPolicy is a post-renderer for the containers that state no imagePullPolicy.
type defaultPullPolicy k0s.PullPolicy

func (policy defaultPullPolicy) Run(rendered *bytes.Buffer) (*bytes.Buffer, error) {
	objects, err := kio.ParseAll(rendered.String())
	if err != nil {
		return nil, err
	}
	for _, object := range objects {
		// A container may be an alias, or have its policy from a merge key.
		if err := object.DeAnchor(); err != nil {
			return nil, err
		}
		group, _, _ := strings.Cut(object.GetApiVersion(), "/")
		if path, known := podSpecs[group+" "+object.GetKind()]; known {
			if err := policy.fill(object, path); err != nil {
				return nil, err
			}
		}
	}
	text, err := kio.StringAll(objects)
	return bytes.NewBufferString(text), err
}

func (policy defaultPullPolicy) fill(object *yaml.RNode, podSpec []string) error {
	const key = "imagePullPolicy"
	for _, kind := range []string{"initContainers", "containers"} {
		// What has the wrong shape is for the API server to refuse.
		list, err := object.Pipe(yaml.Lookup(podSpec...), yaml.Lookup(kind))
		if err != nil || list == nil || list.YNode().Kind != yaml.SequenceNode {
			continue
		}
		err = list.VisitElements(func(container *yaml.RNode) error {
			if container.YNode().Kind != yaml.MappingNode {
				return nil
			}
			if stated := container.Field(key); stated != nil && !stated.Value.IsTaggedNull() && stated.Value.YNode().Value != "" {
				return nil
			}
			return container.PipeE(yaml.SetField(key, yaml.NewStringRNode(string(policy))))
		})
		if err != nil {
			return err
		}
	}
	return nil
}
