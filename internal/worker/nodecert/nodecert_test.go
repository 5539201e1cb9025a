package nodecert

import (
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	certv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/pki/token"
	"atoll.dev/atoll/internal/supervise"
)

var must = hosttest.Must

type (
	csr        = certv1.CertificateSigningRequest
	conditions = []certv1.CertificateSigningRequestCondition
)

// unjoined returns an identity that has only its key, and the certificate that a cluster would give it.
func unjoined(t *testing.T, subject pki.Subject) (Identity, []byte) {
	id, err := FilesIn(t.TempDir()).Prepare("w1")
	must(t, err)
	files := pki.PairIn(t.TempDir(), "ca")
	must(t, pki.FoundAuthority(files, "ca", time.Hour))
	ca, err := pki.LoadAuthority(files)
	must(t, err)
	cert, err := ca.Sign(subject, id.Key.Public(), time.Hour)
	must(t, err)
	return id, cert
}

func TestLoadNamesTheFileAtFault(t *testing.T) {
	id, cert := unjoined(t, pki.NodeSubject("w1"))
	_, otherKeys := unjoined(t, pki.NodeSubject("w1"))
	_, admins := unjoined(t, pki.Subject{Name: "admin"})
	for _, tt := range []struct {
		cert []byte
		want string
	}{
		{nil, "client.crt is unusable"},
		{admins, "client.crt is no node's"},
		{otherKeys, "node.key is unusable (it does not match"},
		{cert, "ca.crt is unusable"},
	} {
		must(t, pki.WritePublic(id.Client.Cert, tt.cert))
		_, err := id.Load()
		hosttest.WantError(t, err, tt.want)
	}
}

func TestStandInCertificateIsNeverCurrent(t *testing.T) {
	subject := pki.NodeSubject("w1", "w1", "192.0.2.4")
	id, issued := unjoined(t, subject)
	standIn, err := subject.SelfSigned(id.Key, time.Hour)
	must(t, err)
	for cert, want := range map[string]bool{string(issued): true, string(standIn): false, "": false} {
		if hosttest.Write(t, id.Serving.Cert, cert); id.Current(id.Serving.Cert, subject) != want {
			t.Errorf("want %t for %q", want, cert)
		}
	}
}

func TestObtainKeepsOneRequestOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		id, _ := unjoined(t, pki.NodeSubject("w1"))
		client := fake.NewSimpleClientset()
		var made []*csr
		client.PrependReactor("create", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
			request := action.(clienttesting.CreateAction).GetObject().(*csr)
			made = append(made, request)
			request.Name = fmt.Sprint(request.GenerateName, len(made))
			return false, nil, nil
		})
		api := client.CertificatesV1().CertificateSigningRequests()
		answer := func(status certv1.CertificateSigningRequestStatus) {
			latest := made[len(made)-1]
			latest.Status = status
			_, err := api.Update(t.Context(), latest, metav1.UpdateOptions{})
			must(t, err)
		}
		request := Request{Client: client, Identity: id, Subject: pki.NodeSubject("w1", "192.0.2.4")}
		want := func(text string) {
			t.Helper()
			cert, err := request.Obtain(t.Context())
			hosttest.WantText(t, fmt.Sprintf("%s%v", cert, err), text)
		}

		want("w1-1 waits for approval")
		answer(certv1.CertificateSigningRequestStatus{Conditions: conditions{{Type: certv1.CertificateApproved}}})
		want("w1-1 waits for the controller manager")
		must(t, api.Delete(t.Context(), "w1-1", metav1.DeleteOptions{}))
		want("not found")
		want("w1-2 waits for approval")
		answer(certv1.CertificateSigningRequestStatus{Conditions: conditions{{Type: certv1.CertificateDenied, Message: "taken"}}})
		want("refuses this node: taken")
		want("w1-3 waits for approval")
		answer(certv1.CertificateSigningRequestStatus{Certificate: []byte("the certificate")})
		want("the certificate<nil>")
		want("w1-4 waits for approval")
		hosttest.WantText(t, made[0].Spec.SignerName, certv1.KubeletServingSignerName)
	})
}

func TestJoin(t *testing.T) {
	const bearer = "abc123.0123456789abcdef"
	for _, tt := range []struct {
		name string
		// The API gives this status to so many calls, before it works.
		status, calls   int32
		denial, refusal string
	}{
		{name: "token not known yet", status: http.StatusUnauthorized, calls: 1},
		{name: "no permissions yet", status: http.StatusForbidden, calls: 2},
		{name: "token never known", status: http.StatusUnauthorized, calls: 1000, refusal: "refuses the worker token abc123:"},
		{name: "name taken", denial: "taken", refusal: "refuses this node: taken"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			t.Parallel()
			earlier, cert := unjoined(t, pki.NodeSubject("w1"))
			answer := csr{ObjectMeta: metav1.ObjectMeta{Name: "request"}, Status: certv1.CertificateSigningRequestStatus{Certificate: cert}}
			if tt.denial != "" {
				answer.Status.Conditions = conditions{{Type: certv1.CertificateDenied, Message: tt.denial}}
			}
			var calls atomic.Int32
			server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				hosttest.WantText(t, r.Header.Get("Authorization"), bearer)
				if calls.Add(1) <= tt.calls {
					w.WriteHeader(int(tt.status))
					return
				}
				w.Header().Set("Content-Type", "application/json")
				_ = json.NewEncoder(w).Encode(answer)
			}))
			defer server.Close()
			ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
			log := slog.New(slog.DiscardHandler)

			_, err := earlier.Join(t.Context(), supervise.NewGroup(log, health.NewTracker(log), nil, nil), "w1",
				token.Token{Role: token.Worker, Server: server.URL, CA: ca, Bearer: bearer})
			id, loadErr := earlier.Load()
			if tt.refusal != "" {
				hosttest.WantError(t, err, tt.refusal)
				if _, statErr := os.Stat(earlier.CA); !errors.Is(loadErr, ErrNotJoined) || statErr == nil {
					t.Errorf("the refused join left a trace: %v", loadErr)
				}
			} else if err != nil || loadErr != nil || id.Name != "w1" || id.JoinedAt() != server.URL {
				// Load also proves that the key of the earlier attempt was kept.
				t.Errorf("%s joined at %q: %v, %v", id.Name, id.JoinedAt(), err, loadErr)
			}
		})
	}
}
