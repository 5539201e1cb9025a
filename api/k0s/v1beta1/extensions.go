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
	// ConcurrencyLevel is how many charts are installed at once.
	ConcurrencyLevel int `json:"concurrencyLevel,omitempty"`
	// Repositories are the sources of charts.
	Repositories []HelmRepository `json:"repositories,omitempty"`
	// Charts are the releases to keep installed.
	Charts []HelmChart `json:"charts,omitempty"`
}

// HelmRepository is a source of charts.
type HelmRepository struct {
	// Name is what `chartname` refers to it by.
	Name string `json:"name"`
	// URL is an `https://`, `http://` or `oci://` address.
	URL string `json:"url"`
	// Username is the login, sent only to that host.
	Username string `json:"username,omitempty"`
	// Password is the password of that login.
	Password string `json:"password,omitempty"`
	// CAFile is the path, on every controller, of an authority that vouches for the server.
	CAFile string `json:"caFile,omitempty"`
	// CertFile is the path of a client certificate. It needs `keyfile`.
	CertFile string `json:"certFile,omitempty"`
	// KeyFile is the path of that certificate's key.
	KeyFile string `json:"keyfile,omitempty"`
	// Insecure accepts any certificate, and a registry without TLS.
	Insecure bool `json:"insecure,omitempty"`
}

// HelmChart is one release of a chart.
type HelmChart struct {
	// Name is the release's name.
	Name string `json:"name"`
	// ChartName is `repository/chart`, an `oci://` address, the URL of an archive, or the path of an archive or directory.
	ChartName string `json:"chartname"`
	// Namespace is the release's namespace, which is created if need be.
	Namespace string `json:"namespace"`
	// Version is a version or a range. Empty means the newest.
	Version string `json:"version,omitempty"`
	// Values is the text of a values.yaml.
	Values string `json:"values,omitempty"`
	// Timeout is the limit for each hook, and for the objects to get ready. A bare number counts nanoseconds.
	Timeout ChartTimeout `json:"timeout,omitzero"`
	// ForceUpgrade takes back fields that someone else has changed.
	//
	// It is never nil after Parse.
	ForceUpgrade *bool `json:"forceUpgrade,omitempty"`
	// Order holds the chart back until all of a lower order are deployed.
	Order int `json:"order,omitempty"`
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
	// Type turns local volumes on if it is `openebs_local_storage`.
	Type StorageExtensionType `json:"type,omitempty"`
	// CreateDefaultStorageClass makes that extension's StorageClass the default.
	CreateDefaultStorageClass bool `json:"create_default_storage_class,omitempty"`
}
