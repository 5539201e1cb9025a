package clusterfile

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	k0s "atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/api/yamldoc"
)

// GeneratedHeader is the first line of every k0s.yaml that ControllerConfig makes.
const GeneratedHeader = "# generated-by-atoll from the cluster file; the next apply undoes changes made here\n"

// ControllerConfig returns the k0s.yaml of one controller: base, which may be
// nil, plus that controller's own address. An api.address in base is kept.
func ControllerConfig(base []byte, address netip.Addr, role v1beta1.Role) ([]byte, error) {
	if !address.IsValid() {
		return nil, errors.New("a controller's config needs its address")
	}
	config, tree, err := parseConfig(base)
	if err != nil {
		return nil, err
	}
	set(tree, cmp.Or(config.Spec.API.Address, address.String()), "spec", "api", "address")
	// On a single host, a peer address would turn the default of SQLite into etcd.
	storage := config.Spec.Storage
	if (storage.Type == k0s.StorageEtcd || storage.Type == "" && role != v1beta1.RoleSingle) && storage.Etcd.ExternalCluster == nil {
		set(tree, address.String(), "spec", "storage", "etcd", "peerAddress")
	}
	return append([]byte(GeneratedHeader), withHeaders(tree)...), nil
}

// SharedConfig turns one controller's k0s.yaml into a base for ControllerConfig that suits any other.
func SharedConfig(k0sYAML []byte) ([]byte, error) {
	_, tree, err := parseConfig(k0sYAML)
	if err != nil {
		return nil, err
	}
	spec := child(tree, "spec")
	yamldoc.RemoveKey(child(spec, "api"), "address")
	// The peer address stays, to be replaced: it may be all that selects etcd.
	return withHeaders(tree), nil
}

// RedactConfig returns a k0s.yaml with its secrets hidden, for a diff.
func RedactConfig(k0sYAML []byte) []byte {
	// Load bounds what aliases expand to.
	_, loadErr := yamldoc.Load("", k0sYAML)
	text, textErr := yamldoc.Text("", k0sYAML)
	documents, err := parseDocuments(text)
	if errors.Join(loadErr, textErr, err) != nil {
		return []byte("# not shown: this is not YAML, so secrets in it cannot be found\n")
	}
	for _, document := range documents {
		redactor{hide: func([]string, string) string { return redacted }}.document(document)
	}
	return encodeDocuments(documents)
}

func parseConfig(data []byte) (*k0s.ClusterConfig, *yaml.Node, error) {
	file, err := yamldoc.Load("k0s.yaml", data)
	if err != nil {
		return nil, nil, err
	}
	root := file.Single()
	config, tree := k0s.Decode(root, k0s.IPv6SingleStack), root.Tree()
	_, err = file.Result()
	return config, tree, err
}

func withHeaders(config *yaml.Node) []byte {
	if config.Kind != yaml.MappingNode {
		return nil
	}
	set(config, k0s.APIVersion, "apiVersion")
	set(config, k0s.ClusterConfigKind, "kind")
	if child(child(config, "metadata"), "name").Kind != yaml.ScalarNode {
		set(config, k0s.Default().Name, "metadata", "name")
	}
	return yamldoc.Encode(config)
}

// child returns the value of a key in any case, or an empty node.
func child(section *yaml.Node, key string) *yaml.Node {
	for i := 0; section.Kind == yaml.MappingNode && i+1 < len(section.Content); i += 2 {
		if strings.EqualFold(section.Content[i].Value, key) {
			return cmp.Or(section.Content[i+1].Alias, section.Content[i+1])
		}
	}
	return &yaml.Node{}
}

// set puts a value in a tree whose keys are sorted, and keeps them so.
func set(n *yaml.Node, value string, keys ...string) {
	for _, key := range keys {
		if n.Kind != yaml.MappingNode {
			*n = yaml.Node{Kind: yaml.MappingNode}
		}
		next := child(n, key)
		yamldoc.RemoveKey(n, key)
		i := 0
		for i < len(n.Content) && n.Content[i].Value < key {
			i += 2
		}
		n.Content = slices.Insert(n.Content, i, &yaml.Node{Kind: yaml.ScalarNode, Value: key}, next)
		n = next
	}
	*n = yaml.Node{Kind: yaml.ScalarNode, Value: value}
}
