package e2e

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
)

const (
	shopURL    = "http://192.0.2.50/"
	shopConfig = `  k0s:
    config:
      spec:
        localStorage: {enabled: true}
        network:
          loadBalancer: {enabled: true, addresses: [192.0.2.50]}
        extensions:
          helm:
            repositories: [{name: site, url: "oci://%[1]s", username: %[2]s, password: %[3]s, caFile: %[4]s}]
            charts:
              - {name: shop, namespace: shop, chartname: "oci://%[1]s/charts/shop", version: 1.0.0, values: "{registry: '%[1]s', password: 'till open'}"}`
)

// shop is PostgreSQL and nginx from a chart, on a controller and two workers that have never seen a registry.
type shop struct {
	desk
	controller host
}

func TestShopAcrossTheAirGap(t *testing.T) {
	t.Parallel()
	site := newSite(t)
	d, registry := site.desk(t), site.registry(t, registrySpec{tls: true, login: true})
	hosts := append(site.machines(t, "c", 10, 1), site.machines(t, "w", 20, 2)...)
	registry.trust(t, d.host)
	registry.push(t, "postgresql.tar", "shop/postgresql:1")
	registry.push(t, "nginx.tar", "shop/nginx:1")
	registry.helmPush(t, helmArchive(t, "shop", "1.0.0"), "charts/shop:1.0.0")
	d.declare(t, []string{entry(hosts[0], "controller"), entry(hosts[1], "worker", flags()), entry(hosts[2], "worker", flags())},
		fmt.Sprintf(shopConfig, registry.address, registryUser, registryPassword, registryCAFile))

	d.atoll(t, "airgap", "kit", "-c", clusterFile, "--ca-file", registryCAFile, "--registries-config", registryAuthFile, "-o", "/root/shop.kit")
	registry.stop(t)
	d.says(t, []string{"apply", "--kit", "shop.kit"})

	s := shop{d, hosts[0]}
	s.awaitSQL(t, "create table if not exists orders as select generate_series(1, 1000) as id; select sum(id) from orders", "500500")
	s.awaitPage(t, shopURL, "Hello from nginx")
	s.keepsStrangersOut(t)
	must(t, containing(s.look(t, "get", "pvc", "rows-database-0"), "Bound", "local-path"))
	s.scalesUnderLoad(t)
	s.awaitSQL(t, "insert into orders select 1001 where not exists (select from orders where id = 1001); select sum(id) from orders", "501501")
	started := s.look(t, "exec", "database-0", "--", "psql", "-U", "postgres", "-tAc", "select pg_postmaster_start_time()")

	for _, h := range hosts {
		must(t, h.Stop())
	}
	for _, h := range hosts {
		must(t, h.Start(t.Context()))
	}
	s.awaitSQL(t, "select count(*), sum(id), pg_postmaster_start_time() > '"+strings.TrimSpace(started)+"' from orders", "1001|501501|t")
	s.awaitPage(t, shopURL, "Hello from nginx")
	s.keepsStrangersOut(t)
	awaitHealthy(t, hosts...)
	must(t, containing(s.look(t, "get", "chart", "--namespace=kube-system", "-o", "jsonpath={.items[*].status.status} {.items[*].status.revision}."), "deployed 1."))
}

// look returns what kubectl prints about the shop, its errors included.
func (s shop) look(t *testing.T, args ...string) string {
	output, _ := s.controller.try(t, append([]string{"kubectl", "--namespace=shop"}, args...)...)
	return output
}

func (s shop) sql(t *testing.T, client, query string) string {
	return s.look(t, "exec", "deployment/"+client, "--", "psql", "--host=database", "--username=postgres", "-tAc", query)
}

func (s shop) awaitSQL(t *testing.T, query, want string) {
	t.Helper()
	eventually(t, func() error {
		if err := containing(s.sql(t, "clerk", query), want); err != nil {
			return fmt.Errorf("%w\n%s", err, s.look(t, "get", "pods,pvc,charts", "--all-namespaces"))
		}
		return nil
	})
}

// keepsStrangersOut has a client with the password resolve the database's name, and get no further.
func (s shop) keepsStrangersOut(t *testing.T) {
	t.Helper()
	eventually(t, func() error {
		answer := s.sql(t, "stranger", "select 'let' || ' in'")
		if strings.Contains(answer, "let in") {
			t.Fatal("the stranger has reached the database")
		}
		return containing(answer, `connection to server at "database" (10.`, "timeout expired")
	})
}

func (s shop) scalesUnderLoad(t *testing.T) {
	t.Helper()
	equal(t, "the replicas before the load", s.look(t, "get", "deployment/web", "-o", "jsonpath={.spec.replicas}"), "1")
	ctx, stop := context.WithCancel(t.Context())
	var customers sync.WaitGroup
	defer customers.Wait()
	defer stop()
	customers.Go(func() {
		for ctx.Err() == nil {
			_, _ = s.get(shopURL)
		}
	})
	eventually(t, func() error {
		ready := s.look(t, "get", "deployment/web", "-o", "jsonpath={.status.readyReplicas}")
		return unless(ready == "2", "%s replicas are ready:\n%s", ready, s.look(t, "describe", "hpa"))
	})
	must(t, containing(s.look(t, "top", "pods"), "database-0", "web-"))
}
