package v1beta1

// KindExternalEtcd is an etcd that someone else runs.
const KindExternalEtcd = "external etcd"

// The kinds of datastore that live in a controller's data directory.
const (
	KindEtcd   = string(StorageEtcd)
	KindSQLite = kineKind + string(KineSQLite)

	kineKind = "kine on "
)

// Kind names the datastore, such as "etcd" or "kine on sqlite". Only SQLite can become another, etcd.
func (s Storage) Kind() string {
	switch {
	case s.Type == StorageKine:
		return kineKind + string(s.Kine.Backend())
	case !s.managesEtcd():
		return KindExternalEtcd
	}
	return KindEtcd
}
