package reference

import (
	"encoding/json"
	"errors"
	"path/filepath"
	"reflect"
	"strconv"

	k0s "atoll.dev/atoll/api/k0s/v1beta1"
	k0sctl "atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/api/yamldoc"
)

const embeddedConfig yamldoc.Path = "spec.k0s.config"

// File is one generated file.
type File struct {
	// Path starts at the repository's root.
	Path    string
	Content string
}

// ConfigFiles returns the pages and the schemas of k0s.yaml and k0sctl.yaml, from the repository at root.
func ConfigFiles(root string) ([]File, error) {
	config, configErr := configFields(root)
	cluster, clusterErr := clusterFields(root)
	if err := errors.Join(configErr, clusterErr); err != nil {
		return nil, err
	}
	configJSON, configErr := configSchema(config).encode()
	clusterJSON, clusterErr := clusterSchema(cluster, config).encode()
	return []File{
		{"docs/reference/k0s-yaml.md", fieldsPage("k0s.yaml", "[Configuration](../configuration.md)", config)},
		{"docs/reference/k0sctl-yaml.md", fieldsPage("k0sctl.yaml", "[The cluster file](../cluster-file.md)", cluster)},
		{"schemas/k0s.schema.json", configJSON},
		{"schemas/k0sctl.schema.json", clusterJSON},
	}, errors.Join(configErr, clusterErr)
}

// emptyItems makes the reader fill in the defaults of each list's items.
const emptyItems = `
spec:
  extensions: {helm: {charts: [{}]}}
  network: {controlPlaneLoadBalancing: {enabled: true, keepalived: {vrrpInstances: [{}], virtualServers: [{}]}}}
`

func configFields(root string) ([]field, error) {
	source, sourceErr := readComments(filepath.Join(root, "api/k0s/v1beta1"))
	file, loadErr := yamldoc.Load("", []byte(emptyItems))
	if err := errors.Join(sourceErr, loadErr); err != nil {
		return nil, err
	}
	defaults := k0s.Decode(file.Single())
	defaults.Spec.Network.ControlPlaneLoadBalancing.Enabled = false
	defaults.Spec.Backup = k0s.Backup{Schedule: k0s.DefaultBackupSchedule, Keep: k0s.DefaultBackupKeep}
	fields, err := walker{source, k0s.ReaderSchema()}.keys(reflect.ValueOf(defaults).Elem(), "")
	header := func(key, meaning string, values ...string) field {
		return field{key: key, path: yamldoc.Path(key), form: text, meaning: meaning, values: values, preset: json.RawMessage(strconv.Quote(values[0]))}
	}
	return append([]field{
		header("apiVersion", "The version of the format.", k0s.APIVersion),
		header("kind", "The kind of the document.", k0s.ClusterConfigKind, "Cluster"),
		{key: "metadata", path: "metadata", form: object, meaning: "The metadata of a Kubernetes object."},
		{key: "status", path: "status", form: section, meaning: noEffect + ": tools print it, and it must be empty."},
	}, fields...), err
}

func clusterFields(root string) ([]field, error) {
	source, err := readComments(filepath.Join(root, "api/k0sctl/v1beta1"))
	if err != nil {
		return nil, err
	}
	defaults := k0sctl.Default()
	defaults.Spec.Distribution = k0sctl.Atoll
	defaults.Spec.Hosts = []k0sctl.Host{{DataDir: k0sctl.DefaultDataDir, K0sInstallPath: k0sctl.DefaultInstallPath}}
	return walker{source, k0sctl.ReaderSchema()}.keys(reflect.ValueOf(defaults).Elem(), "")
}
