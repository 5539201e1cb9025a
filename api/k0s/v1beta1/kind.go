package v1beta1

// Kind names the datastore, such as "etcd" or "kine on sqlite". A cluster keeps its kind for life.
func (s Storage) Kind() string {
	switch {
	case s.Type == StorageKine:
		return "kine on " + string(s.Kine.Backend())
	case !s.managesEtcd():
		return "external etcd"
	}
	return string(StorageEtcd)
}
