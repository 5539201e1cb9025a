package v1beta1

import "strings"

// StorageType names the datastore behind the API server.
type StorageType string

// The datastores.
const (
	StorageEtcd StorageType = "etcd"
	StorageKine StorageType = "kine"
)

// Storage configures the datastore.
type Storage struct {
	// Type is the datastore. Without it, a file that configures one datastore selects that one, and one that configures
	// none gets `etcd`, or `kine` with `--single`. With both configured it is required.
	//
	// It stays empty when the file leaves the choice to the daemon.
	Type StorageType `json:"type,omitempty"`
	Etcd Etcd        `json:"etcd,omitzero"`
	Kine Kine        `json:"kine,omitzero"`
}

// Etcd configures the managed etcd member, or points to an external cluster.
type Etcd struct {
	// PeerAddress is the IP address at which other members reach this one. Empty means `api.address`.
	PeerAddress     string           `json:"peerAddress,omitempty"`
	CA              CA               `json:"ca,omitzero"`
	ExternalCluster *ExternalCluster `json:"externalCluster,omitempty"`
	Args            `json:",inline"`
}

// ExternalCluster is an etcd cluster that someone else runs.
type ExternalCluster struct {
	// Endpoints are the URLs of its members.
	Endpoints []string `json:"endpoints"`
	// EtcdPrefix is the prefix of this cluster's keys.
	EtcdPrefix string `json:"etcdPrefix"`
	// CAFile is the absolute path of the authority's certificate. Give all three files or none.
	CAFile string `json:"caFile,omitempty"`
	// ClientCertFile is the absolute path of the client's certificate.
	ClientCertFile string `json:"clientCertFile,omitempty"`
	// ClientKeyFile is the absolute path of the client's key.
	ClientKeyFile string `json:"clientKeyFile,omitempty"`
}

// Kine configures an SQL database as the datastore.
type Kine struct {
	// DataSource is a `sqlite://`, `postgres://` or `mysql://` URL, which may hold a password. Empty means SQLite in the
	// data directory. No controller can join SQLite.
	DataSource string `json:"dataSource,omitempty"`
	Args       `json:",inline"`
}

// KineBackend is the kind of database that a data source names.
type KineBackend string

// The databases that kine can use here.
const (
	KineSQLite   KineBackend = "sqlite"
	KinePostgres KineBackend = "postgres"
	KineMySQL    KineBackend = "mysql"
)

// Backend returns the kind of database in DataSource. In a valid config it is
// one of the KineBackend constants.
func (k Kine) Backend() KineBackend {
	scheme, _, found := strings.Cut(k.DataSource, "://")
	switch {
	case k.DataSource == "":
		return KineSQLite
	case !found:
		return ""
	case scheme == "postgresql":
		return KinePostgres
	}
	return KineBackend(scheme)
}

// Joinable reports whether more controllers can share the datastore. An empty
// Type counts as etcd.
func (s Storage) Joinable() bool {
	return s.Type != StorageKine || s.Kine.Backend() != KineSQLite
}
