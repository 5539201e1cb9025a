package e2e

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"atoll.dev/atoll/internal/lab"
	"atoll.dev/atoll/internal/pki"
)

// robot returns the token of a service account that may do anything. Unlike a kubeconfig, it outlives certificates and authorities.
func (c cluster) robot(t testing.TB) string {
	t.Helper()
	c.kubectl(t, "create", "serviceaccount", "robot")
	c.kubectl(t, "create", "clusterrolebinding", "robot", "--clusterrole=cluster-admin", "--serviceaccount=default:robot")
	return strings.TrimSpace(c.kubectl(t, "create", "token", "robot", "--duration=24h"))
}

func (h host) asRobot(t testing.TB, token, address, caFile string) kubernetes.Interface {
	t.Helper()
	return clientFor(t, &rest.Config{
		Host: "https://" + address, BearerToken: token, TLSClientConfig: rest.TLSClientConfig{CAData: []byte(caFile)},
		Dial: h.DialContext, Timeout: 20 * time.Second, QPS: -1,
	})
}

// leaves lists the host's certificates but for the authorities.
func (h host) leaves(t testing.TB) (leaves []pki.Info) {
	t.Helper()
	must(t, json.Unmarshal([]byte(h.atoll(t, "certs", "list", "-o", "json")), &leaves))
	return slices.DeleteFunc(leaves, func(info pki.Info) bool { return info.Authority })
}

func lastExpiry(t testing.TB, hosts ...host) (last time.Time) {
	t.Helper()
	for _, h := range hosts {
		for _, info := range h.leaves(t) {
			if info.NotAfter.After(last) {
				last = info.NotAfter
			}
		}
	}
	return last
}

// keepTrying runs check several times a second. stop returns the number of runs, and all failures.
func keepTrying(t testing.TB, check func() error) (stop func() (int, error)) {
	var runs int
	var failures []error
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for ticks := time.Tick(250 * time.Millisecond); ctx.Err() == nil; runs++ {
			if err := check(); err != nil && len(failures) < 20 {
				failures = append(failures, wrap(time.Now().Format(time.TimeOnly), err))
			}
			<-ticks
		}
	})
	t.Cleanup(running.Wait)
	return func() (int, error) {
		cancel()
		running.Wait()
		return runs, errors.Join(failures...)
	}
}

func TestShortCertificates(t *testing.T) {
	t.Parallel()
	const lifetime = 2 * time.Minute
	p := newPlant(t, store{name: "etcd", controllers: 2}, func(p *plant) {
		p.config = fmt.Sprintf("spec: {api: {ca: {certificatesExpireAfter: %s}}, storage: {etcd: {ca: {certificatesExpireAfter: %[1]s}}}}", lifetime)
	})
	w1, w2 := p.workers[0], p.workers[1]
	token, ca := p.robot(t), p.controller.read(t, dataDir+"/pki/ca.crt")
	p.Interface = p.outsider.asRobot(t, token, p.controller.Address().String()+":6443", ca)
	p.run(t, probePod("one", w1))
	p.awaitLogs(t, "one")
	clients := []kubernetes.Interface{p, p.outsider.asRobot(t, token, p.controllers[1].Address().String()+":6443", ca), w1.asRobot(t, token, balancerAddress, ca)}
	// Between them these use the certificates of the API, etcd, the tunnel and the kubelet.
	traffic := func() error {
		var problems []error
		for _, client := range clients {
			problems = append(problems, put(t.Context(), client, "traffic", time.Now().String()),
				errorOf(client.CoreV1().Pods(namespace).GetLogs("one", &corev1.PodLogOptions{}).DoRaw(t.Context())), ready(t.Context(), client))
		}
		return errors.Join(problems...)
	}
	worksWhole := func(t *testing.T, name string, hosts ...host) {
		awaitHealthy(t, hosts...)
		eventually(t, traffic)
		p.kubectl(t, "create", "deployment", name, "--image", probeImage)
		p.kubectl(t, "rollout", "status", "deployment/"+name, "--timeout", patience.String())
		p.kubectl(t, "create", "service", "clusterip", name, "--tcp=80:8080")
		p.awaitFetch(t, "one", "http://"+name+"/hostname", "200 ")
		for _, controller := range p.controllers {
			metricsAwait(t, controller, "top pod one", "Mi")
		}
	}
	step := steps(t)

	step("RenewUnderTraffic", func(t *testing.T) {
		eventually(t, traffic)
		end, before, stop := lastExpiry(t, p.hosts()...), children(p.hosts()...), keepTrying(t, traffic)
		equal(t, "ending within the lifetime", time.Until(end) <= lifetime, true)
		// A connection that still has an old certificate fails a little after that has ended.
		<-time.After(time.Until(end.Add(15 * time.Second)))
		runs, err := stop()
		must(t, err)
		t.Logf("%d requests, of which none failed", 3*len(clients)*runs)
		worksWhole(t, "renewed", p.hosts()...)
		wantRestarted(t, before, children(p.hosts()...))
	})
	step("SiteOffUntilAllHaveExpired", func(t *testing.T) {
		// The workers still have their token, which would admit any host.
		p.kubectl(t, "-n", "kube-system", "delete", "secrets", "--field-selector=type=bootstrap.kubernetes.io/token")
		w2.stop(t)
		p.kubectl(t, "delete", "node", "w2")
		cut(t, p.hosts()...)
		<-time.After(lifetime)
		boot(t, p.hosts()...)
		worksWhole(t, "back", without(p.hosts(), w2)...)
		must(t, containing(p.controller.log(t)+p.controllers[1].log(t), "renewed a node's certificate by its pinned key"))
		w2.awaitStatus(t, "the cluster refuses this node", "was deleted")
		equal(t, "the nodes", p.kubectl(t, "get", "nodes", "-o", "name"), "node/w1\n")
	})
}

// TestCertificatesOfAWrongClock plants what hosts would have made with one, as all lab hosts share the machine's.
func TestCertificatesOfAWrongClock(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	c1, w1 := s.host(t, lab.HostSpec{Name: "c1"}), s.host(t, lab.HostSpec{Name: "w1"})
	c := found(t, c1, "controller")
	c.join(t, w1)
	c.run(t, probePod("one", w1))
	pods := workload(t, w1)
	for name, madeAt := range map[string]time.Time{"HoursAhead": time.Now().Add(5 * time.Hour), "In1970": time.Unix(7200, 0)} {
		steps(t)(name, func(t *testing.T) {
			for _, h := range []host{w1, c1} {
				h.stop(t)
				h.redate(t, c1, madeAt)
			}
			w1.start(t, w1.DaemonArgs()...)
			c = found(t, c1, "controller")
			awaitHealthy(t, w1)
			c.awaitLogs(t, "one")
			for _, info := range slices.Concat(c1.leaves(t), w1.leaves(t)) {
				must(t, unless(info.NotBefore.Before(time.Now()) && info.NotAfter.After(time.Now()), "%+v is not valid now", info))
			}
			sameWorkload(t, pods, w1)
		})
	}
}

// redate signs the host's certificates again with the controller's authorities, as of another time.
func (h host) redate(t *testing.T, controller host, madeAt time.Time) {
	authorities := map[string]tls.Certificate{}
	for _, name := range []string{"ca", "front-proxy-ca", "etcd/ca"} {
		files := pki.PairIn(controller.Path(dataDir+"/pki"), name)
		pair, err := tls.LoadX509KeyPair(files.Cert, files.Key)
		must(t, err)
		authorities[pair.Leaf.Subject.CommonName] = pair
	}
	leaves := h.leaves(t)
	equal(t, "having certificates", len(leaves) >= 2, true)
	for _, info := range leaves {
		path, authority := h.Path(dataDir+"/pki/"+info.File), authorities[info.Issuer]
		cert, err := pki.ReadCert(path)
		must(t, err)
		cert.NotBefore, cert.NotAfter = madeAt.Add(-time.Hour), madeAt.Add(cert.NotAfter.Sub(cert.NotBefore)-time.Hour)
		der, err := x509.CreateCertificate(rand.Reader, cert, authority.Leaf, cert.PublicKey, authority.PrivateKey)
		must(t, err)
		must(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0))
	}
}
