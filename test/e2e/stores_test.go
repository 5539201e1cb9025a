package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"atoll.dev/atoll/internal/host/account"
	"atoll.dev/atoll/internal/lab"
	"atoll.dev/atoll/internal/pki"
)

const databasePassword = "s3cret-of-the-db"

// store is a kind of datastore, with as many controllers as it is usually given.
type store struct {
	name        string
	controllers int
	// serve starts a datastore that is not on the controllers. It returns spec.storage, and the server's host and process.
	serve func(t testing.TB, s site, controllers []host) (storage string, server host, process string)
}

var (
	managedEtcd = store{name: "etcd", controllers: 3}
	stores      = []store{
		managedEtcd, {name: "sqlite", controllers: 1},
		{"external-etcd", 2, serveEtcd}, {"postgres", 2, servePostgres}, {"mariadb", 2, serveMariaDB},
	}
)

// databaseHost has Debian's PostgreSQL and MariaDB, of which it runs one.
func (s site) databaseHost(t testing.TB, unwanted string) host {
	t.Helper()
	h := s.host(t, lab.HostSpec{Name: "db", System: lab.System{Init: lab.Systemd, Archive: filepath.Join(setting(t, "ATOLL_IMAGES"), "database-root.tar")}})
	h.awaitBoot(t)
	h.sh(t, `systemctl disable --now "$1" 2>&1`, unwanted)
	return h
}

func servePostgres(t testing.TB, s site, _ []host) (string, host, string) {
	db := s.databaseHost(t, "mariadb")
	db.sh(t, `cd /etc/postgresql/*/main
		echo "listen_addresses = '*'" >conf.d/site.conf
		echo "host all kine 192.0.2.0/24 scram-sha-256" >>pg_hba.conf
		systemctl restart "postgresql@$(basename "$(dirname "$PWD")")-main"
		runuser -u postgres -- psql -c "CREATE USER kine PASSWORD '$1'" -c "CREATE DATABASE site OWNER kine"`, databasePassword)
	return fmt.Sprintf("{type: kine, kine: {dataSource: 'postgres://kine:%s@%s:5432/site?sslmode=disable'}}", databasePassword, db.Address()), db, ""
}

func serveMariaDB(t testing.TB, s site, _ []host) (string, host, string) {
	db := s.databaseHost(t, "postgresql")
	db.sh(t, `printf '[mysqld]\nbind-address = 0.0.0.0\nskip-name-resolve\n' >/etc/mysql/mariadb.conf.d/90-site.cnf
		systemctl restart mariadb
		mariadb -e "CREATE DATABASE site; CREATE USER kine IDENTIFIED BY '$1'; GRANT ALL ON site.* TO kine"`, databasePassword)
	return fmt.Sprintf("{type: kine, kine: {dataSource: 'mysql://kine:%s@tcp(%s:3306)/site'}}", databasePassword, db.Address()), db, ""
}

// serveEtcd runs upstream's etcd as a service of its own, with an authority of its own.
func serveEtcd(t testing.TB, s site, controllers []host) (string, host, string) {
	db := s.machine(t, lab.HostSpec{Name: "db", System: lab.System{Init: lab.Systemd, WithExecutable: true}})
	issueFor(t, "/etc/site", db.Address().String(), append(controllers, db)...)
	url := fmt.Sprintf("https://%s:2379", db.Address())
	db.write(t, "/etc/systemd/system/etcd.service", fmt.Sprintf(`[Service]
ExecStart=/usr/local/bin/etcd --data-dir=/var/lib/etcd --listen-client-urls=%s --advertise-client-urls=%[1]s --listen-peer-urls=http://127.0.0.1:2380 \
  --cert-file=/etc/site/tls.crt --key-file=/etc/site/tls.key --trusted-ca-file=/etc/site/ca.crt --client-cert-auth --watch-progress-notify-interval=5s
Restart=always
[Install]
WantedBy=multi-user.target
`, url))
	db.sh(t, `ln -s atoll /usr/local/bin/etcd; systemctl enable --now etcd 2>&1`)
	return fmt.Sprintf("{etcd: {externalCluster: {endpoints: [%q], etcdPrefix: site, caFile: /etc/site/ca.crt, clientCertFile: /etc/site/tls.crt, clientKeyFile: /etc/site/tls.key}}}", url),
		db, "/usr/local/bin/etcd"
}

// issueFor gives the hosts ca.crt of a new authority, and tls.crt and tls.key for a server at an address and for its clients.
func issueFor(t testing.TB, dir, address string, hosts ...host) {
	t.Helper()
	local := t.TempDir()
	must(t, pki.FoundAuthority(pki.PairIn(local, "ca"), "site-ca", 24*time.Hour))
	ca, err := pki.LoadAuthority(pki.PairIn(local, "ca"))
	must(t, err)
	must(t, ca.Ensure(pki.PairIn(local, "tls"), pki.Subject{Name: "site", Hosts: []string{address}, AlsoClient: true}, 12*time.Hour, account.Account{}))
	for _, name := range []string{"ca.crt", "tls.crt", "tls.key"} {
		data, err := os.ReadFile(filepath.Join(local, name))
		must(t, err)
		for _, h := range hosts {
			h.write(t, dir+"/"+name, string(data))
		}
	}
}
