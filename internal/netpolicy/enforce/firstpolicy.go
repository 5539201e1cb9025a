package enforce

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"atoll.dev/atoll/internal/netpolicy/attach"
)

// awaitFirstPolicy holds a pod back while the API has a policy for its namespace and the feed has
// none, as when one chart brings both. If the API is away or refuses, the feed alone decides.
func (n *Node) awaitFirstPolicy(ctx context.Context, r attach.Request) error {
	a, err := readAttachment(r)
	if err != nil {
		return err
	}
	namespace := a.ref.Namespace
	guarded, fed := n.guards(namespace)
	if guarded || namespace == "" || !n.hasPolicy(ctx, namespace) {
		return nil
	}
	for limit := time.After(n.Patience); !guarded; guarded, fed = n.guards(namespace) {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-limit:
			return errNoFeed
		case <-fed:
		}
	}
	return nil
}

func (n *Node) hasPolicy(ctx context.Context, namespace string) bool {
	ctx, cancel := context.WithTimeout(ctx, fetchLimit)
	defer cancel()
	policies, err := n.Client.NetworkingV1().NetworkPolicies(namespace).List(ctx, metav1.ListOptions{Limit: 1})
	return err == nil && len(policies.Items) > 0
}

// guards reports whether the feed knows of a policy in a namespace. The channel is closed by the next feed.
func (e *Enforcer) guards(namespace string) (bool, <-chan struct{}) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.feed != nil && e.feed.Guards(namespace), e.fed
}
