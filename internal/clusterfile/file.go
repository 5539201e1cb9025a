// Package clusterfile reads k0sctl.yaml: its files, variables and documents.
package clusterfile

import (
	"errors"
	"io"
	"io/fs"
	"net/netip"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	k0s "atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/api/yamldoc"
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
}

// File is a valid declaration. Its local paths are absolute.
type File struct {
	Cluster *v1beta1.Cluster
	// Manifests are the documents to apply to the cluster, in order.
	Manifests []*unstructured.Unstructured
	Notices   []yamldoc.Finding
}

// Upload is one file to put on a host. It comes from LocalPath, else URL, else Data.
type Upload struct {
	// Name is for logs, and holds no password.
	Name      string
	LocalPath string
	URL       string
	Data      []byte
	// Destination is the file's path. A relative one starts at the login user's home.
	Destination string
	// Mode and DirMode are the numbers that chmod takes, so setuid is 0o4000.
	Mode, DirMode fs.FileMode
	User, Group   string
}

// Load reads and checks a declaration. An error in its content is a *yamldoc.Error.
func Load(Source) (*File, error) { return nil, errors.ErrUnsupported }

// New checks a declaration made of Go values. k0sConfig may be nil.
func New(cluster *v1beta1.Cluster, k0sConfig []byte) (*File, error) {
	return nil, errors.ErrUnsupported
}

// Where returns "file:line: path". Paths into k0s.yaml start with spec.k0s.config.
func (f *File) Where(path yamldoc.Path) string { return string(path) }

// K0sConfig returns the cluster's k0s.yaml laid over the defaults.
func (f *File) K0sConfig() *k0s.ClusterConfig { return nil }

// HasK0sConfig reports whether the user wrote any k0s.yaml.
func (f *File) HasK0sConfig() bool { return false }

// ConfigSource returns the k0s.yaml that the user wrote, merged, or nil.
func (f *File) ConfigSource() []byte { return nil }

// Export returns the declaration without its secrets.
func (f *File) Export() []byte { return nil }

// Uploads lists the single files that a host's "files" stand for.
func (f *File) Uploads(host v1beta1.Host, tokens v1beta1.Tokens) ([]Upload, error) {
	return nil, errors.ErrUnsupported
}

// GeneratedHeader is the first line of every k0s.yaml that ControllerConfig makes.
const GeneratedHeader = "# generated-by-atoll from the cluster file; the next apply undoes changes made here\n"

// ControllerConfig returns the k0s.yaml of one controller. base may be nil.
func ControllerConfig(base []byte, address netip.Addr, role v1beta1.Role) ([]byte, error) {
	return nil, errors.ErrUnsupported
}

// SharedConfig turns one controller's k0s.yaml into a base for all, by removing its own addresses.
func SharedConfig(k0sYAML []byte) ([]byte, error) { return nil, errors.ErrUnsupported }

// RedactConfig returns a k0s.yaml with its secrets hidden, for a diff.
func RedactConfig(k0sYAML []byte) []byte { return nil }
