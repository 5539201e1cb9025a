package departure

import (
	"context"
	"errors"
	"fmt"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"atoll.dev/atoll/internal/controlplane/identity"
	"atoll.dev/atoll/internal/controlplane/leader"
	"atoll.dev/atoll/internal/controlplane/membership"
	"atoll.dev/atoll/internal/host/hosttest"
)

var must = hosttest.Must

// etcd has the one member a, unless it has no quorum.
type etcd struct {
	err     error
	dropped []string
}

func (e *etcd) Confirmed(context.Context) (membership.List, error) {
	if e.err != nil {
		return membership.List{}, e.err
	}
	return membership.List{Members: []membership.Member{{ID: "a"}}}, nil
}

func (e *etcd) DropAPIServer(_ context.Context, address string) error {
	e.dropped = append(e.dropped, address)
	return nil
}

func TestSweep(t *testing.T) {
	const untouched = "[c1 c2] [192.0.2.1 192.0.2.2] leases:1 []"
	for name, tt := range map[string]struct {
		second identity.Controller
		err    error
		want   string
	}{
		"a controller that left":        {identity.Controller{EtcdMember: "b", Address: "192.0.2.2"}, nil, "[c1] [192.0.2.1] leases:0 [192.0.2.2]"},
		"whose successor has its place": {identity.Controller{EtcdMember: "b", Address: "192.0.2.1"}, nil, "[c1] [192.0.2.1 192.0.2.2] leases:0 []"},
		"a record without a member":     {identity.Controller{Address: "192.0.2.2"}, nil, untouched},
		"no answer from etcd":           {identity.Controller{EtcdMember: "b", Address: "192.0.2.2"}, errors.New("no quorum"), untouched},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, members := t.Context(), &etcd{err: tt.err}
			client := fake.NewClientset(
				&corev1.Endpoints{ //nolint:staticcheck // API servers still write it.
					ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: apiService},
					Subsets:    []corev1.EndpointSubset{{Addresses: []corev1.EndpointAddress{{IP: "192.0.2.1"}, {IP: "192.0.2.2"}}}}, //nolint:staticcheck // As above.
				},
				&coordinationv1.Lease{
					ObjectMeta: metav1.ObjectMeta{Namespace: corev1.NamespaceNodeLease, Name: leader.LeaseName},
					Spec:       coordinationv1.LeaseSpec{HolderIdentity: new("c2")},
				})
			registry := identity.Registry{Client: client}
			tt.second.Name = "c2"
			must(t, errors.Join(registry.SaveController(ctx, identity.Controller{Name: "c1", EtcdMember: "a", Address: "192.0.2.1"}), registry.SaveController(ctx, tt.second)))

			if err := (Cluster{Client: client, Members: members}).Sweep(ctx); !errors.Is(err, tt.err) {
				t.Fatalf("got %v, want %v", err, tt.err)
			}
			records, recordsErr := registry.Load(ctx)
			endpoints, endpointsErr := client.CoreV1().Endpoints(metav1.NamespaceDefault).Get(ctx, apiService, metav1.GetOptions{})
			leases, leasesErr := client.CoordinationV1().Leases("").List(ctx, metav1.ListOptions{})
			must(t, errors.Join(recordsErr, endpointsErr, leasesErr))
			var names, addresses []string
			for _, c := range records.Controllers {
				names = append(names, c.Name)
			}
			for _, address := range endpoints.Subsets[0].Addresses {
				addresses = append(addresses, address.IP)
			}
			if got := fmt.Sprintf("%s %s leases:%d %s", names, addresses, len(leases.Items), members.dropped); got != tt.want {
				t.Errorf("got %s, want %s", got, tt.want)
			}
		})
	}
}
