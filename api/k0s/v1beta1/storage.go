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
	// Type is empty when the file leaves the choice to the daemon. A file
	// that configures just one datastore has chosen it, and Parse sets Type.
	Type StorageType `json:"type,omitempty"`
	Etcd Etcd        `json:"etcd,omitzero"`
	Kine Kine        `json:"kine,omitzero"`
}

// Etcd configures the managed etcd member, or points to an external cluster.
type Etcd struct {
	// PeerAddress is the IP address at which other members reach this
	// one. Empty lets the daemon choose.
	PeerAddress     string           `json:"peerAddress,omitempty"`
	CA              CA               `json:"ca,omitzero"`
	ExternalCluster *ExternalCluster `json:"externalCluster,omitempty"`
	Args            `json:",inline"`
}

// ExternalCluster is an etcd cluster that someone else runs.
type ExternalCluster struct {
	Endpoints  []string `json:"endpoints"`
	EtcdPrefix string   `json:"etcdPrefix"`
	// The three files are given together or not at all.
	CAFile         string `json:"caFile,omitempty"`
	ClientCertFile string `json:"clientCertFile,omitempty"`
	ClientKeyFile  string `json:"clientKeyFile,omitempty"`
}

// Kine configures an SQL database as the datastore.
type Kine struct {
	// DataSource may hold a password. Empty means SQLite in the data directory.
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
