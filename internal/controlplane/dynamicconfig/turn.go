package dynamicconfig

import (
	"context"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"atoll.dev/atoll/internal/controlplane/clusterconfig"
)

const (
	turnLease = "atoll-api-restart"
	// A controller that holds the turn this long has died with it.
	turnLimit = 3 * time.Minute
)

// Turn lets controllers restart their API servers one after the other.
type Turn struct {
	Client     kubernetes.Interface
	Controller string

	// The holder's clock may be ahead, so its time is also counted from when it was first seen.
	seen   string
	seenAt time.Time
}

// Take fails while another controller has the turn.
func (t *Turn) Take(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	leases := t.Client.CoordinationV1().Leases(clusterconfig.Namespace)
	mine := coordinationv1.LeaseSpec{HolderIdentity: &t.Controller, AcquireTime: new(metav1.NowMicro())}
	lease, err := leases.Get(ctx, turnLease, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		_, err = leases.Create(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: turnLease}, Spec: mine}, metav1.CreateOptions{})
		return err
	} else if err != nil {
		return err
	}
	if t.seenAt.IsZero() || t.seen != lease.ResourceVersion {
		t.seen, t.seenAt = lease.ResourceVersion, time.Now()
	}
	holder, since := lease.Spec.HolderIdentity, lease.Spec.AcquireTime
	if holder != nil && since != nil && *holder != t.Controller && max(time.Since(since.Time), time.Since(t.seenAt)) < turnLimit {
		return fmt.Errorf("is waiting for %s to restart its API server", *holder)
	}
	lease.Spec = mine
	_, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
	return err
}

// Pass gives the turn up. If that fails, the others wait until it runs out.
func (t *Turn) Pass(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	leases := t.Client.CoordinationV1().Leases(clusterconfig.Namespace)
	if lease, err := leases.Get(ctx, turnLease, metav1.GetOptions{}); err == nil && lease.Spec.HolderIdentity != nil && *lease.Spec.HolderIdentity == t.Controller {
		_ = leases.Delete(ctx, turnLease, *metav1.NewRVDeletionPrecondition(lease.ResourceVersion))
	}
}
