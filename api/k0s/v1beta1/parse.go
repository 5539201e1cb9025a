package v1beta1

import (
	"reflect"
	"strings"

	kubeletv1beta1 "k8s.io/kubelet/config/v1beta1"

	"atoll.dev/atoll/api/yamldoc"
)

// MaxSize is the size in bytes of the largest file that Parse reads.
const MaxSize = yamldoc.MaxSize

// Finding is a remark about a setting that leaves the config valid.
type Finding = yamldoc.Finding

// The kinds of Finding that Parse returns.
const (
	// Notice marks a setting that is accepted but has no meaning here.
	Notice = yamldoc.Notice
	// Unsupported marks a valid setting that this version cannot run. There is none.
	Unsupported = yamldoc.Unsupported
)

// Parse lays a k0s.yaml over the defaults and checks it. An error is a
// *yamldoc.Error that lists every problem. The file name is used in messages.
func Parse(filename string, data []byte, gates ...Gate) (*ClusterConfig, []Finding, error) {
	file, err := yamldoc.Load(filename, data)
	if err != nil {
		return nil, nil, err
	}
	config := Decode(file.Single(), gates...)
	findings, err := file.Result()
	if err != nil {
		return nil, findings, err
	}
	return config, findings, nil
}

// Decode is Parse for a ClusterConfig inside another file. Problems are
// recorded in the node's file, and the config is valid only if there are none.
func Decode(node yamldoc.Node, gates ...Gate) *ClusterConfig {
	doc := document{ClusterConfig: *Default()}
	c := &checker{node: node, spec: &doc.Spec, gates: gates}
	if c.isClusterConfig() {
		node.Decode(&doc, schema)
		doc.TypeMeta = Default().TypeMeta
		c.run()
	}
	return &doc.ClusterConfig
}

// document is a ClusterConfig as tools print it, with an empty status.
type document struct {
	ClusterConfig `json:",inline"`
	Status        struct{} `json:"status"`
}

// ReaderSchema returns what the reader knows of the file beyond its types. The caller must not change it.
func ReaderSchema() yamldoc.Schema { return schema }

var schema = yamldoc.Schema{
	Raw: map[yamldoc.Path]reflect.Type{
		"spec.workerProfiles[].values": reflect.TypeFor[kubeletv1beta1.KubeletConfiguration](),
	},
	Retired: map[yamldoc.Path]string{
		"spec.podSecurityPolicy":          "has no effect: Kubernetes replaced it with Pod Security admission",
		"spec.telemetry.interval":         "has no effect: atoll sends no telemetry",
		"spec.api.tunneledNetworkingMode": "has no effect: workers always reach the API through the built-in balancer",
	},
	FreeMaps: []yamldoc.Path{
		"metadata.labels",
		"metadata.annotations",
		"spec.network.calico.envVars",
	},
}

// isClusterConfig checks the headers first, so that a file of another kind
// gets one clear message rather than one for each of its keys.
func (c *checker) isClusterConfig() bool {
	apiVersion, kind := c.node.Get("apiVersion").Text(), c.node.Get("kind").Text()
	const k0sctlAdvice = `this is a k0sctl.yaml, not a k0s.yaml; give it to "atoll cluster apply", or copy its spec.k0s.config to a file of its own`
	switch {
	case strings.HasPrefix(apiVersion, "k0sctl.") || kind != ClusterConfigKind && c.node.Get("spec").Get("hosts").Has(""):
		c.invalid("", k0sctlAdvice)
		return false
	// Old files, and those that k0sctl generated, say Cluster.
	case kind != "" && !strings.EqualFold(kind, ClusterConfigKind) && !strings.EqualFold(kind, "Cluster"):
		c.invalid("kind", "%s is not %s; check that this is the right file, or correct the kind", quote(kind), ClusterConfigKind)
		return apiVersion == APIVersion
	case apiVersion != "" && !strings.EqualFold(apiVersion, APIVersion):
		c.invalid("apiVersion", "%s is not known; write %s", quote(apiVersion), APIVersion)
	}
	return true
}
