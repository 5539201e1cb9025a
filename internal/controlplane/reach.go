package controlplane

import (
	"cmp"
	"context"
	"net"
	"net/url"
	"regexp"
	"slices"
	"time"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/host/layout"
)

// CouldServe reports whether all that this controller's API needs of other hosts is there. It needs no daemon.
func CouldServe(ctx context.Context, paths layout.Paths, storage v1beta1.Storage) bool {
	answers := func(server string) bool {
		conn, err := (&net.Dialer{Timeout: 2 * time.Second}).DialContext(ctx, "tcp", server)
		return err == nil && conn.Close() == nil
	}
	if storage.Kind() != v1beta1.KindEtcd {
		servers := storeServers(storage)
		return len(servers) == 0 || slices.ContainsFunc(servers, answers)
	}
	known, votes := readKnown(paths), 1
	for _, c := range known.withSeats() {
		if c.Name != known.Self && answers(hostPort(c.EtcdPeer, "2380")) {
			votes++
		}
	}
	return votes > len(known.withSeats())/2
}

var mysqlServer = regexp.MustCompile(`tcp\(([^)]+)\)/`)

// storeServers lists the host:port pairs of a datastore that is on other hosts, as far as the config names them.
func storeServers(storage v1beta1.Storage) (servers []string) {
	source := storage.Kine.DataSource
	switch external := storage.Etcd.ExternalCluster; {
	case storage.Kind() == v1beta1.KindExternalEtcd:
		for _, endpoint := range external.Endpoints {
			servers = append(servers, hostPort(endpoint, "2379"))
		}
	case storage.Kind() == v1beta1.KindSQLite:
	case mysqlServer.MatchString(source):
		servers = append(servers, hostPort("mysql://"+mysqlServer.FindStringSubmatch(source)[1], "3306"))
	default:
		servers = append(servers, hostPort(source, "5432"))
	}
	return slices.DeleteFunc(servers, func(server string) bool { return server == "" })
}

func hostPort(address, defaultPort string) string {
	parsed, err := url.Parse(address)
	if err != nil || parsed.Hostname() == "" {
		return ""
	}
	return net.JoinHostPort(parsed.Hostname(), cmp.Or(parsed.Port(), defaultPort))
}
