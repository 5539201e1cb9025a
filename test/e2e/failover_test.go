package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http/httptrace"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"k8s.io/client-go/kubernetes"

	"atoll.dev/atoll/internal/pki"
)

// BenchmarkFailover cuts the power of the controller that leads etcd, holds the virtual IP and has a client's connection.
// It reports how long that client cannot write through a worker's balancer, and how long the virtual IP is silent.
func BenchmarkFailover(b *testing.B) {
	const rounds = 9
	p := newPlant(b, managedEtcd)
	var write, answer []float64
	for b.Loop() {
		for range rounds {
			victim := p.awaitHolder(b, p.controllers...)
			p.makeLeader(b, victim)
			writer, outside := p.connectedTo(b, victim), p.via(b, p.outsider, virtualIP+":6443")
			var wrote, answered time.Duration
			var waiting sync.WaitGroup
			killed := time.Now()
			cut(b, victim)
			waiting.Go(func() {
				wrote = firstSuccess(killed, func(ctx context.Context) error { return put(ctx, writer, "beat", time.Now().String()) })
			})
			waiting.Go(func() {
				answered = firstSuccess(killed, func(ctx context.Context) error { return ready(ctx, outside) })
			})
			waiting.Wait()
			equal(b, "coming back", max(wrote, answered) < patience, true)
			write, answer = append(write, wrote.Seconds()), append(answer, answered.Seconds())
			boot(b, victim)
			awaitHealthy(b, p.hosts()...)
		}
	}
	b.ReportMetric(0, "ns/op")
	for name, seconds := range map[string][]float64{"write": write, "virtual-ip": answer} {
		slices.Sort(seconds)
		b.ReportMetric(seconds[len(seconds)/2], "s/"+name+"-median")
		b.ReportMetric(seconds[len(seconds)-1], "s/"+name+"-worst")
	}
}

// firstSuccess is a client that gives each try half a second.
func firstSuccess(since time.Time, try func(context.Context) error) time.Duration {
	for ticks := time.Tick(50 * time.Millisecond); time.Since(since) < patience; <-ticks {
		ctx, cancel := context.WithTimeout(context.Background(), 500*time.Millisecond)
		err := try(ctx)
		if cancel(); err == nil {
			break
		}
	}
	return time.Since(since)
}

// connectedTo returns a client of the first worker's balancer whose connection leads to c.
func (p *plant) connectedTo(t testing.TB, c host) (client kubernetes.Interface) {
	eventually(t, func() error {
		var server *x509.Certificate
		client = p.via(t, p.workers[0], balancerAddress)
		if err := put(httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{TLSHandshakeDone: func(state tls.ConnectionState, err error) {
			if err == nil {
				server = state.PeerCertificates[0]
			}
		}}), client, "beat", "before"); err != nil {
			return err
		}
		return server.VerifyHostname(c.Address().String())
	})
	return client
}

const etcdURL = "https://127.0.0.1:2379"

func (h host) etcdClient(t testing.TB) *clientv3.Client {
	dir := h.Path(dataDir + "/pki")
	roots, rootsErr := pki.ReadPool(dir + "/etcd/ca.crt")
	client, err := clientv3.New(clientv3.Config{
		Endpoints: []string{etcdURL}, TLS: pki.PairIn(dir, "apiserver-etcd-client").ClientTLS(roots), Logger: zap.NewNop(),
		DialOptions: []grpc.DialOption{grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			return h.DialContext(ctx, "tcp", address)
		})},
	})
	must(t, errors.Join(rootsErr, err))
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func (p *plant) makeLeader(t testing.TB, next host) {
	id, err := strconv.ParseUint(p.memberID(t, next), 16, 64)
	must(t, err)
	eventually(t, func() (err error) {
		for _, c := range p.controllers {
			// Only the leader takes this.
			client := c.etcdClient(t)
			_, err = client.MoveLeader(t.Context(), id)
			if _ = client.Close(); err == nil {
				break
			}
		}
		return err
	})
}
