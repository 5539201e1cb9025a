package nodecert

import (
	"context"
	"errors"
	"fmt"
	"time"

	certv1 "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"atoll.dev/atoll/internal/pki"
)

const (
	// How long one call of Obtain waits for an answer.
	patience     = 10 * time.Second
	pollInterval = 100 * time.Millisecond
)

// DeniedError carries the cluster's reason.
type DeniedError struct{ Reason string }

func (e DeniedError) Error() string { return "the cluster refuses this node: " + e.Reason }

// ErrPending says that the request stands, but has no certificate yet.
var ErrPending = errors.New("no certificate has been issued yet")

// Request asks the cluster for one certificate. It remembers the request that is
// open, so that trying again does not pile up more.
type Request struct {
	Client   kubernetes.Interface
	Identity Identity
	Subject  pki.Subject

	open string
}

// Obtain returns the certificate in PEM form.
func (r *Request) Obtain(ctx context.Context) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*patience)
	defer cancel()
	if r.open == "" {
		if err := r.submit(ctx); err != nil {
			return nil, err
		}
	}
	for deadline := time.Now().Add(patience); ; time.Sleep(pollInterval) {
		csr, err := r.Client.CertificatesV1().CertificateSigningRequests().Get(ctx, r.open, metav1.GetOptions{})
		if err != nil {
			if apierrors.IsNotFound(err) {
				r.open = ""
			}
			return nil, err
		}
		waitsFor := "approval"
		for _, condition := range csr.Status.Conditions {
			if condition.Type != certv1.CertificateApproved {
				r.open = ""
				return nil, DeniedError{condition.Message}
			}
			waitsFor = "the controller manager to sign it"
		}
		if len(csr.Status.Certificate) > 0 {
			r.open = ""
			return csr.Status.Certificate, nil
		}
		if time.Now().After(deadline) {
			return nil, fmt.Errorf("%w: the request %s waits for %s", ErrPending, csr.Name, waitsFor)
		}
	}
}

func (r *Request) submit(ctx context.Context) error {
	request, err := r.Subject.Request(r.Identity.Key)
	if err != nil {
		return err
	}
	signer, usage := certv1.KubeAPIServerClientKubeletSignerName, certv1.UsageClientAuth
	if len(r.Subject.Hosts) > 0 {
		signer, usage = certv1.KubeletServingSignerName, certv1.UsageServerAuth
	}
	csr, err := r.Client.CertificatesV1().CertificateSigningRequests().Create(ctx, &certv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{GenerateName: r.Identity.Name + "-"},
		Spec: certv1.CertificateSigningRequestSpec{
			Request: request, SignerName: signer, Usages: []certv1.KeyUsage{certv1.UsageDigitalSignature, usage},
		},
	}, metav1.CreateOptions{})
	if err == nil {
		r.open = csr.Name
	}
	return err
}
