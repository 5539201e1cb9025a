package v1beta1

import (
	"net/url"
	"slices"
	"strings"
)

func (c *checker) checkStorage() {
	storage := &c.spec.Storage
	if storage.Type == "" {
		c.inferStorageType()
	}
	emptyOrOneOf(c, "spec.storage.type", storage.Type, StorageEtcd, StorageKine)
	if storage.Type != StorageKine {
		c.checkEtcd()
	}
	if storage.Type != StorageEtcd {
		c.checkKine()
	}
}

// inferStorageType keeps a default from overruling the datastore that the
// file configures.
func (c *checker) inferStorageType() {
	storage := &c.spec.Storage
	switch etcd, kine := storage.Etcd.configured(), storage.Kine.configured(); {
	case etcd && kine:
		c.invalid("spec.storage.type", `is required when both etcd and kine are configured; write "etcd" or "kine"`)
	case etcd:
		storage.Type = StorageEtcd
	case kine:
		storage.Type = StorageKine
		c.notice("spec.storage.kine", `selects kine as the datastore; write "type: kine" beside it to confirm`)
	}
}

func (e Etcd) configured() bool { return e.ExternalCluster != nil || e.memberConfigured() }

// memberConfigured reports whether the file has settings for a managed member.
func (e Etcd) memberConfigured() bool {
	return e.PeerAddress != "" || e.CA != Default().Spec.Storage.Etcd.CA || !e.empty()
}

func (k Kine) configured() bool { return k.DataSource != "" || !k.empty() }

func (s Storage) managesEtcd() bool { return s.Type != StorageKine && s.Etcd.ExternalCluster == nil }

func (c *checker) checkEtcd() {
	etcd := c.spec.Storage.Etcd
	if etcd.PeerAddress != "" {
		c.hostIP("spec.storage.etcd.peerAddress", etcd.PeerAddress)
	}
	c.checkCA("spec.storage.etcd.ca", etcd.CA)
	c.checkArgs("spec.storage.etcd", etcd.Args)
	if etcd.ExternalCluster != nil {
		c.checkExternalCluster("spec.storage.etcd.externalCluster", *etcd.ExternalCluster)
	}
}

func (c *checker) checkExternalCluster(at path, cluster ExternalCluster) {
	if len(cluster.Endpoints) == 0 {
		c.invalid(at.Key("endpoints"), "is required; list the members' client URLs, such as https://192.0.2.10:2379")
	}
	for i, endpoint := range cluster.Endpoints {
		if !isEtcdEndpoint(endpoint) {
			c.invalid(at.Key("endpoints").Index(i), "is not an etcd endpoint; write one such as https://192.0.2.10:2379, without a user or password")
		}
	}
	c.required(at.Key("etcdPrefix"), cluster.EtcdPrefix, "the key prefix that this cluster's data goes under")
	if cluster.CAFile == "" && cluster.ClientCertFile == "" && cluster.ClientKeyFile == "" {
		return
	}
	for _, file := range []struct{ key, name string }{
		{"caFile", cluster.CAFile},
		{"clientCertFile", cluster.ClientCertFile},
		{"clientKeyFile", cluster.ClientKeyFile},
	} {
		c.required(at.Key(file.key), file.name, "caFile, clientCertFile and clientKeyFile together, or none of them")
		c.absolutePath(at.Key(file.key), file.name)
	}
}

func isEtcdEndpoint(endpoint string) bool {
	// etcd's client also takes a bare host and port.
	if !strings.Contains(endpoint, "://") {
		endpoint = "http://" + endpoint
	}
	u, err := url.Parse(endpoint)
	if err != nil || u.User != nil {
		return false
	}
	if u.Scheme == "unix" || u.Scheme == "unixs" {
		return u.Host+u.Path != ""
	}
	host, port := splitHostPort(u.Host, maxPort)
	return slices.Contains([]string{"http", "https"}, u.Scheme) && port != 0 && (isIP(host) || isHostName(host))
}

// checkKine never shows the data source, which usually holds a password.
func (c *checker) checkKine() {
	const at, instead = "spec.storage.kine.dataSource", `use "type: etcd" for several controllers, or a sqlite://, postgres:// or mysql:// data source`
	kine := c.spec.Storage.Kine
	switch kine.Backend() {
	case KineSQLite, KinePostgres, KineMySQL:
	case "dqlite":
		c.invalid(at, "dqlite is not supported; %s", instead)
	case "nats", "jetstream":
		c.invalid(at, "NATS is not supported; %s", instead)
	default:
		c.invalid(at, "does not name a known database; start it with sqlite://, postgres:// or mysql://")
	}
	c.checkArgs("spec.storage.kine", kine.Args)
}
