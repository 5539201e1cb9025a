package v1beta1

// The kinds of datastore that live in a controller's data directory.
const (
	KindEtcd   = string(StorageEtcd)
	KindSQLite = kineKind + string(KineSQLite)

	kineKind = "kine on "
)

// Kind names the datastore, such as "etcd" or "kine on sqlite". A cluster keeps its kind for life.
func (s Storage) Kind() string {
	switch {
	case s.Type == StorageKine:
		return kineKind + string(s.Kine.Backend())
	case !s.managesEtcd():
		return "external etcd"
	}
	return KindEtcd
}
