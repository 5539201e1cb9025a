package v1beta1

import (
	"strings"

	k0s "atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/api/yamldoc"
)

// Surroundings are what a Cluster is checked against.
type Surroundings struct {
	// KubernetesMinor is the release that this executable runs, such as 1.37. Empty skips the comparison.
	KubernetesMinor string
	// ConfigDocuments are ClusterConfig documents of the same yamldoc.File, to merge into spec.k0s.config.
	ConfigDocuments []yamldoc.Node
	// CheckInstallArgs judges the words after "atoll install". It may be nil.
	CheckInstallArgs func([]string) error
}

// Config is the cluster's k0s.yaml.
type Config struct {
	// Effective has the defaults applied.
	Effective *k0s.ClusterConfig
	// Written is what the user wrote, merged, or nil.
	Written *yamldoc.Node
}

// Decode lays a document over the defaults and checks it. Problems are
// recorded in the node's file, and the results are valid only if there are none.
func Decode(node yamldoc.Node, around Surroundings) (*Cluster, Config) {
	c := &checker{node: node, cluster: Default(), around: around}
	node.Decode(c.cluster, schema)
	c.checkHeaders()
	config := decodeConfig(node.Get("spec").Get("k0s").Get("config"), around.ConfigDocuments)
	c.checkDistribution(config)
	c.checkVersion()
	c.checkOptions()
	for i := range c.cluster.Spec.Hosts {
		host := &c.cluster.Spec.Hosts[i]
		host.index, host.k3s = i, c.cluster.Spec.Distribution == K3s
		hostChecker{c, host}.run()
	}
	c.checkLayout()
	c.checkK3sServers()
	c.checkConfig(config)
	c.checkInstallArgs()
	return c.cluster, config
}

func decodeConfig(inline yamldoc.Node, documents []yamldoc.Node) Config {
	if inline.Has("") {
		documents = append([]yamldoc.Node{inline}, documents...)
	}
	if len(documents) == 0 {
		return Config{Effective: k0s.Default()}
	}
	merged := documents[0].Merge(documents[1:]...)
	// With the gate on, IPv6 is reported as unsupported and not as a missing flag.
	return Config{Effective: k0s.Decode(merged, k0s.IPv6SingleStack), Written: &merged}
}

// ReaderSchema returns what the reader knows of the file beyond its types. The caller must not change it.
func ReaderSchema() yamldoc.Schema { return schema }

var schema = yamldoc.Schema{
	Refused: map[yamldoc.Path]string{
		"spec.hosts[].winRM": "winRM and Windows hosts are not supported; remove this host, or make it a Linux host with ssh",
	},
	Shorthand: map[yamldoc.Path]string{"spec.hosts[].localhost": "enabled"},
	FreeMaps:  []yamldoc.Path{"spec.hosts[].environment", "spec.hosts[].openSSH.options"},
}

func (c *checker) checkHeaders() {
	cluster, defaults := c.cluster, Default()
	if !strings.EqualFold(cluster.APIVersion, APIVersion) {
		c.invalid("apiVersion", "%s is not known; write %s", quote(cluster.APIVersion), APIVersion)
	}
	// k0s's own manual says ClusterConfig here.
	if !strings.EqualFold(cluster.Kind, ClusterKind) && !strings.EqualFold(cluster.Kind, k0s.ClusterConfigKind) {
		c.invalid("kind", "%s is not known; write %s", quote(cluster.Kind), ClusterKind)
	}
	cluster.APIVersion, cluster.Kind = APIVersion, ClusterKind
	if cluster.Metadata.Name == "" {
		cluster.Metadata.Name = defaults.Metadata.Name
	}
	if cluster.Metadata.User == "" {
		cluster.Metadata.User = defaults.Metadata.User
	}
	c.oneLine("metadata.name", cluster.Metadata.Name)
	c.oneLine("metadata.user", cluster.Metadata.User)
}
