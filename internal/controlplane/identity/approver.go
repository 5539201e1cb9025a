package identity

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	certv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/pki/token"
)

// Approver answers the certificate requests of nodes. The controller manager signs what it approves.
type Approver struct {
	Registry Registry
	Ranges   Ranges
	Log      *slog.Logger
	// LeaveServing leaves acceptable serving requests for another approver.
	LeaveServing bool
}

// Policy returns the policy over the cluster's present state.
func (r Registry) Policy(ctx context.Context, ranges Ranges) (Policy, error) {
	records, err := r.Load(ctx)
	if err != nil {
		return Policy{}, err
	}
	// Read after the pins: a Node that registers in between then still holds its name.
	nodes, err := r.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return Policy{}, err
	}
	names := sets.New[string]()
	for _, node := range nodes.Items {
		names.Insert(node.Name)
	}
	underK0s, err := r.underK0s(ctx, records)
	return Policy{Records: records, NodeExists: names.Has, UnderK0s: underK0s, Ranges: ranges, Now: time.Now()}, err
}

func (r Registry) underK0s(ctx context.Context, records Records) (sets.Set[string], error) {
	live := sets.New[string]()
	if !slices.ContainsFunc(records.Pins, func(pin Pin) bool { return pin.FromK0s }) {
		return live, nil
	}
	leases, err := r.Client.CoordinationV1().Leases(corev1.NamespaceNodeLease).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for _, lease := range leases.Items {
		if pin, _ := records.Pin(lease.Name); pin.FromK0s && lease.Spec.RenewTime != nil && time.Since(lease.Spec.RenewTime.Time).Abs() < heartbeatGrace {
			live.Insert(lease.Name)
		}
	}
	return live, nil
}

// Review answers the open requests among csrs, oldest first.
func (a Approver) Review(ctx context.Context, csrs []*certv1.CertificateSigningRequest) error {
	csrs = slices.DeleteFunc(slices.Clone(csrs), func(csr *certv1.CertificateSigningRequest) bool {
		return len(csr.Status.Conditions) > 0 || !fromNode(csr)
	})
	slices.SortFunc(csrs, func(a, b *certv1.CertificateSigningRequest) int {
		return a.CreationTimestamp.Compare(b.CreationTimestamp.Time)
	})
	var problems []error
	for _, csr := range csrs {
		// A conflict means that the request was answered after the cache saw it.
		if err := a.review(ctx, csr); !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
			problems = append(problems, err)
		}
	}
	return errors.Join(problems...)
}

// fromNode leaves other people's requests to the administrator.
func fromNode(csr *certv1.CertificateSigningRequest) bool {
	signer, groups := csr.Spec.SignerName, csr.Spec.Groups
	return (signer == certv1.KubeAPIServerClientKubeletSignerName || signer == certv1.KubeletServingSignerName) &&
		(slices.Contains(groups, pki.NodeGroup) || slices.Contains(groups, bootstrapapi.BootstrapDefaultGroup))
}

func (a Approver) review(ctx context.Context, csr *certv1.CertificateSigningRequest) error {
	if id, ok := strings.CutPrefix(csr.Spec.Username, bootstrapapi.BootstrapUserPrefix); ok {
		// The API server remembers a token for some seconds after it has ended.
		if err := token.NewStore(a.Registry.Client.CoreV1()).Valid(ctx, id, token.Worker); errors.Is(err, token.ErrInvalid) {
			return a.answer(ctx, csr, err)
		} else if err != nil {
			return err
		}
	}
	policy, err := a.Registry.Policy(ctx, a.Ranges)
	if err != nil {
		return err
	}
	pin, refusal := decide(policy, csr)
	if old, _ := policy.Pin(pin.Name); pin.Name != "" && old != pin {
		if err := a.Registry.Assign(ctx, policy.Records, pin); err != nil {
			return err
		}
	}
	if refusal != nil {
		return a.answer(ctx, csr, refusal)
	}
	if a.LeaveServing && csr.Spec.SignerName == certv1.KubeletServingSignerName {
		return nil
	}
	return a.answer(ctx, csr, nil)
}

func decide(policy Policy, csr *certv1.CertificateSigningRequest) (Pin, error) {
	request, name, err := pki.ParseNodeRequest(csr.Spec.Request)
	if err != nil {
		return Pin{}, err
	}
	key := pki.Fingerprint(request.PublicKey)
	serving := csr.Spec.SignerName == certv1.KubeletServingSignerName
	switch {
	case strings.HasPrefix(csr.Spec.Username, bootstrapapi.BootstrapUserPrefix) && !serving:
		return policy.Join(name, key)
	case csr.Spec.Username != request.Subject.CommonName:
		return Pin{}, fmt.Errorf("%s may not ask on behalf of the node %s", csr.Spec.Username, name)
	case serving:
		return policy.Serve(name, request)
	}
	pin, _ := policy.Pin(name)
	return pin, policy.Renew(name, key)
}

func (a Approver) answer(ctx context.Context, csr *certv1.CertificateSigningRequest, refusal error) error {
	condition := certv1.CertificateSigningRequestCondition{
		Type: certv1.CertificateApproved, Status: corev1.ConditionTrue,
		Reason: "NodeIdentity", Message: "The request matches the node's pinned identity.",
	}
	if refusal != nil {
		condition.Type, condition.Message = certv1.CertificateDenied, refusal.Error()
	}
	csr = csr.DeepCopy()
	csr.Status.Conditions = append(csr.Status.Conditions, condition)
	if _, err := a.Registry.Client.CertificatesV1().CertificateSigningRequests().UpdateApproval(ctx, csr.Name, csr, metav1.UpdateOptions{}); err != nil {
		return err
	}
	a.Log.Info("answered a certificate request", "request", csr.Name, "from", csr.Spec.Username, "answer", condition.Type, "why", condition.Message)
	return nil
}

// MarkRegistered notes which pinned nodes have been seen. cached tells whether there is anything to do.
func (r Registry) MarkRegistered(ctx context.Context, cached Records, nodeExists func(string) bool) error {
	due := func(pin Pin) bool { return !pin.Registered && nodeExists(pin.Name) }
	if !slices.ContainsFunc(cached.Pins, due) {
		return nil
	}
	policy, err := r.Policy(ctx, Ranges{})
	if err != nil {
		return err
	}
	for _, pin := range policy.Pins {
		if !pin.Registered && policy.NodeExists(pin.Name) {
			pin.Registered = true
			if err := r.SavePin(ctx, pin); err != nil {
				return err
			}
		}
	}
	return nil
}
