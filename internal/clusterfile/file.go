// Package clusterfile reads k0sctl.yaml: its files, variables and documents.
package clusterfile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	k0s "atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/api/yamldoc"
	"atoll.dev/atoll/internal/version"
)

// Source says where a declaration comes from.
type Source struct {
	// Paths are files, globs, directories or "-". None means k0sctl.yaml, then k0sctl.yml.
	Paths []string
	Stdin io.Reader
	// LookupEnv gives the variables. Nil means that none is set.
	LookupEnv func(string) (string, bool)
	// CheckInstallArgs judges the words after "atoll install". It may be nil.
	CheckInstallArgs func([]string) error
	// KubernetesMinor, such as 1.37, is what spec.k0s.version is compared with. Empty means this executable's.
	KubernetesMinor string
}

// File is a valid declaration. Its local paths are absolute.
type File struct {
	Cluster *v1beta1.Cluster
	// Manifests are the documents to apply to the cluster, in order.
	Manifests []*unstructured.Unstructured
	Notices   []yamldoc.Finding

	root         yamldoc.Node
	config       v1beta1.Config
	configSource []byte
	templates    []*template
}

// Load reads and checks a declaration. An error in its content is a *yamldoc.Error.
func Load(source Source) (*File, error) {
	if source.LookupEnv == nil {
		source.LookupEnv = func(string) (string, bool) { return "", false }
	}
	inputs, err := readInputs(source)
	if err != nil {
		return nil, err
	}
	return load(inputs, source)
}

// New checks a declaration made of Go values. Start from v1beta1.Default to
// change only some options. k0sConfig may be nil.
func New(cluster *v1beta1.Cluster, k0sConfig []byte) (*File, error) {
	declared := *cluster
	declared.APIVersion, declared.Kind = v1beta1.APIVersion, v1beta1.ClusterKind
	if k0sConfig != nil {
		_, config, err := parseConfig(k0sConfig)
		if err != nil {
			return nil, err
		}
		if declared.Spec.K0s.Config, err = yaml.YAMLToJSON(yamldoc.Encode(config)); err != nil {
			return nil, fmt.Errorf("the k0s config: %w", err)
		}
	}
	data, err := yaml.Marshal(declared)
	if err != nil {
		return nil, err
	}
	text := strings.ReplaceAll(string(data), "$", "$$")
	return load([]input{{name: "cluster", dir: ".", data: []byte(text)}}, Source{LookupEnv: os.LookupEnv})
}

func load(inputs []input, source Source) (*File, error) {
	f, docs := &File{}, yamldoc.New()
	var aboutVariables []yamldoc.Finding
	parsed := true
	for _, in := range inputs {
		text, err := yamldoc.Text(in.name, in.data)
		if err != nil {
			return nil, err
		}
		t, findings := substitute(in.name, text, source.LookupEnv)
		f.templates, aboutVariables = append(f.templates, t), append(aboutVariables, findings...)
		parsed = docs.Add(yamldoc.Source{Name: in.name, Data: []byte(t.text), Line: t.sourceLine, Rewrite: t.fill}) && parsed
	}
	for _, finding := range aboutVariables {
		docs.Record(finding)
	}
	// What a missing value makes of the rest would only hide the cause.
	if parsed && !slices.ContainsFunc(aboutVariables, func(f yamldoc.Finding) bool { return f.Kind == yamldoc.Invalid }) {
		f.decode(docs, inputs, source)
	}

	remarks, err := docs.Result()
	refusal := &yamldoc.Error{}
	failed := errors.As(err, &refusal)
	var causes []yamldoc.Finding
	for _, remark := range remarks {
		// An unset variable is often the reason for another problem.
		if failed && slices.Contains(aboutVariables, remark) {
			causes = append(causes, remark)
		} else {
			f.Notices = append(f.Notices, remark)
		}
	}
	if refusal.Problems = append(causes, refusal.Problems...); len(refusal.Problems) > 0 {
		slices.SortStableFunc(refusal.Problems, func(a, b yamldoc.Finding) int {
			return cmp.Or(cmp.Compare(indexOf(inputs, a.File), indexOf(inputs, b.File)), cmp.Compare(a.Line, b.Line))
		})
		return nil, refusal
	}
	return f, nil
}

func (f *File) decode(docs *yamldoc.File, inputs []input, source Source) {
	clusters, configs := f.sortDocuments(docs.Documents())
	if len(clusters) == 0 {
		docs.Record(yamldoc.Finding{Kind: yamldoc.Invalid, File: inputs[0].name, Message: fmt.Sprintf(
			"no document declares a cluster; add one with apiVersion %s and kind %s, as `atoll cluster init` prints", v1beta1.APIVersion, v1beta1.ClusterKind)})
		return
	}
	f.root = clusters[0]
	first := f.root.Locate("")
	for _, extra := range clusters[1:] {
		extra.Report(yamldoc.Invalid, "", "a second cluster starts here, after the one at %s; give each run only one", first.Where())
	}
	minor := cmp.Or(source.KubernetesMinor, version.KubernetesMinor())
	// A program that links no Kubernetes has no version to compare with.
	if !strings.Contains(minor, ".") {
		minor = ""
	}
	f.Cluster, f.config = v1beta1.Decode(f.root, v1beta1.Surroundings{
		KubernetesMinor: minor, ConfigDocuments: configs, CheckInstallArgs: source.CheckInstallArgs,
	})
	if f.config.Written != nil {
		f.configSource = withHeaders(f.config.Written.Tree())
	}
	f.resolvePaths(inputs[indexOf(inputs, first.File)].dir, source.LookupEnv)
}

// Where returns "file:line: path", with the line of the nearest section if the
// path is not in the file. Paths into k0s.yaml start with spec.k0s.config.
func (f *File) Where(path yamldoc.Path) string { return f.locate(path).Where() }

func (f *File) locate(path yamldoc.Path) yamldoc.Finding {
	if below, inConfig := strings.CutPrefix(string(path), "spec.k0s.config."); inConfig && f.config.Written != nil {
		return f.config.Written.Locate(yamldoc.Path(below))
	}
	return f.root.Locate(path)
}

// K0sConfig returns the cluster's k0s.yaml laid over the defaults.
func (f *File) K0sConfig() *k0s.ClusterConfig { return f.config.Effective }

// HasK0sConfig reports whether the user wrote any k0s.yaml.
func (f *File) HasK0sConfig() bool { return f.config.Written != nil }

// ConfigSource returns the k0s.yaml that the user wrote, merged, or nil.
// Comments, anchors and the order of keys make no difference to it.
func (f *File) ConfigSource() []byte { return f.configSource }
