package v1beta1

import (
	"encoding/json"
	"errors"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Extensions declares software to install into the cluster.
type Extensions struct {
	Helm    Helm             `json:"helm,omitzero"`
	Storage StorageExtension `json:"storage,omitzero"`
}

// Helm declares charts and where they come from.
type Helm struct {
	ConcurrencyLevel int              `json:"concurrencyLevel,omitempty"`
	Repositories     []HelmRepository `json:"repositories,omitempty"`
	Charts           []HelmChart      `json:"charts,omitempty"`
}

// HelmRepository is a source of charts.
type HelmRepository struct {
	Name     string `json:"name"`
	URL      string `json:"url"`
	Username string `json:"username,omitempty"`
	Password string `json:"password,omitempty"`
	CAFile   string `json:"caFile,omitempty"`
	CertFile string `json:"certFile,omitempty"`
	KeyFile  string `json:"keyfile,omitempty"`
	Insecure bool   `json:"insecure,omitempty"`
}

// HelmChart is one release of a chart.
type HelmChart struct {
	Name      string `json:"name"`
	ChartName string `json:"chartname"`
	Namespace string `json:"namespace"`
	Version   string `json:"version,omitempty"`
	// Values is YAML text.
	Values  string       `json:"values,omitempty"`
	Timeout ChartTimeout `json:"timeout,omitzero"`
	// ForceUpgrade is never nil after Parse.
	ForceUpgrade *bool `json:"forceUpgrade,omitempty"`
	Order        int   `json:"order,omitempty"`
}

// ChartTimeout is a duration that may also be written as whole nanoseconds.
type ChartTimeout metav1.Duration

// MarshalJSON writes the duration as text.
func (t ChartTimeout) MarshalJSON() ([]byte, error) { return metav1.Duration(t).MarshalJSON() }

// UnmarshalJSON reads either form.
func (t *ChartTimeout) UnmarshalJSON(data []byte) error {
	var nanoseconds time.Duration
	if json.Unmarshal(data, &nanoseconds) == nil {
		t.Duration = nanoseconds
		return nil
	}
	if (*metav1.Duration)(t).UnmarshalJSON(data) != nil {
		return errors.New("not a duration; write one such as 10m")
	}
	return nil
}

// StorageExtensionType names a bundled provisioner of volumes.
type StorageExtensionType string

// The storage extensions.
const (
	// ExternalStorage installs nothing.
	ExternalStorage     StorageExtensionType = "external_storage"
	OpenEBSLocalStorage StorageExtensionType = "openebs_local_storage"
)

// StorageExtension is the old way to ask for a provisioner of volumes.
type StorageExtension struct {
	Type                      StorageExtensionType `json:"type,omitempty"`
	CreateDefaultStorageClass bool                 `json:"create_default_storage_class,omitempty"`
}
