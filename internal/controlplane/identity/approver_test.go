package identity

import (
	"crypto"
	"encoding/pem"
	"io"
	"log/slog"
	"testing"
	"time"

	certv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/pki/token"
)

const (
	tokenUser  = "system:bootstrap:worker"
	unanswered = "unanswered"
)

type csr = certv1.CertificateSigningRequest

// newApprover serves a cluster with the node w1, which has this key.
func newApprover(t *testing.T, fingerprint string) (Approver, *fake.Clientset) {
	client := fake.NewClientset(
		&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "w1"}},
		token.Token{Role: token.Worker, Bearer: "worker.0123456789abcdef"}.Secret(0),
		token.Token{Role: token.Worker, Bearer: "lapsed.0123456789abcdef"}.Secret(-time.Hour),
		token.Token{Role: token.Controller, Bearer: "ctrler.0123456789abcdef"}.Secret(0),
	)
	registry := Registry{Client: client}
	must(t, registry.SaveController(t.Context(), c1))
	must(t, registry.SavePin(t.Context(), Pin{Name: "w1", Key: fingerprint}))
	return Approver{Registry: registry, Ranges: ranges, Log: slog.New(slog.DiscardHandler)}, client
}

func newRequest(t *testing.T, user string, subject pki.Subject, key crypto.Signer) *csr {
	request, err := subject.Request(key)
	must(t, err)
	spec := certv1.CertificateSigningRequestSpec{
		Request: request, Username: user, Groups: []string{"system:bootstrappers"}, SignerName: certv1.KubeAPIServerClientKubeletSignerName,
	}
	if user == pki.NodeSubject("w1").Name {
		spec.Groups = []string{pki.NodeGroup}
	}
	if len(subject.Hosts) > 0 {
		spec.SignerName = certv1.KubeletServingSignerName
	}
	return &csr{ObjectMeta: metav1.ObjectMeta{Name: "request"}, Spec: spec}
}

// review submits the requests, and returns the answer to each.
func review(t *testing.T, a Approver, requests ...*csr) ([]string, error) {
	t.Helper()
	api := a.Registry.Client.CertificatesV1().CertificateSigningRequests()
	for _, request := range requests {
		_, err := api.Create(t.Context(), request, metav1.CreateOptions{})
		must(t, err)
	}
	reviewErr := a.Review(t.Context(), requests)
	var answers []string
	for _, request := range requests {
		stored, err := api.Get(t.Context(), request.Name, metav1.GetOptions{})
		must(t, err)
		answer := unanswered
		for _, condition := range stored.Status.Conditions {
			answer = string(condition.Type) + ": " + condition.Message
		}
		answers = append(answers, answer)
	}
	return answers, reviewErr
}

func stored(t *testing.T, a Approver, name string) Pin {
	t.Helper()
	records, err := a.Registry.Load(t.Context())
	must(t, err)
	pin, _ := records.Pin(name)
	return pin
}

func TestReview(t *testing.T) {
	key, fingerprint := newKey(t)
	other, otherFingerprint := newKey(t)
	const node = "system:node:w1"
	w1, w2, serving := pki.NodeSubject("w1"), pki.NodeSubject("w2"), pki.NodeSubject("w1", "w1", "192.0.2.10")
	altered := func(change func(*csr)) *csr {
		request := newRequest(t, tokenUser, w2, other)
		change(request)
		return request
	}
	for _, tt := range []struct {
		name    string
		request *csr
		want    string
		// What the pins hold afterwards.
		w1HasAddress, w2Joined bool
	}{
		{name: "join", request: newRequest(t, tokenUser, w2, other), want: "Approved", w2Joined: true},
		{name: "renewal", request: newRequest(t, node, w1, key), want: "Approved"},
		{name: "serving", request: newRequest(t, node, serving, key), want: "Approved", w1HasAddress: true},
		{name: "join as a live node", request: newRequest(t, tokenUser, w1, other), want: "Denied: the name w1 belongs"},
		{name: "expired token", request: newRequest(t, "system:bootstrap:lapsed", w2, other), want: "Denied: the token has expired"},
		{name: "invalidated token", request: newRequest(t, "system:bootstrap:absent", w2, other), want: "Denied: the token has expired"},
		{name: "controller token", request: newRequest(t, "system:bootstrap:ctrler", w2, other), want: "Denied: the token has expired"},
		{name: "token asks to serve", request: newRequest(t, tokenUser, serving, key), want: "Denied: " + tokenUser + " may not ask"},
		{name: "node asks for another", request: newRequest(t, node, w2, key), want: "Denied: " + node + " may not ask"},
		{name: "renewal with another key", request: newRequest(t, node, w1, other), want: "Denied: this is not the key"},
		{name: "serving as the API", request: newRequest(t, node, pki.NodeSubject("w1", "192.0.2.1"), key), want: "Denied: 192.0.2.1 is in the API certificate"},
		{
			name: "extra group", want: "Denied: the subject is no node",
			request: newRequest(t, tokenUser, pki.Subject{Name: w2.Name, Groups: []string{pki.NodeGroup, "system:masters"}}, other),
		},
		{name: "not PEM", request: altered(func(r *csr) { r.Spec.Request = []byte("text") }), want: "Denied: the request is not in PEM"},
		{name: "wrong signature", want: "Denied: the request is damaged", request: altered(func(r *csr) {
			block, _ := pem.Decode(r.Spec.Request)
			block.Bytes[len(block.Bytes)-1] ^= 1
			r.Spec.Request = pem.EncodeToMemory(block)
		})},
		{name: "another signer", request: altered(func(r *csr) { r.Spec.SignerName = certv1.KubeAPIServerClientSignerName }), want: unanswered},
		{name: "a person's request", request: altered(func(r *csr) { r.Spec.Username, r.Spec.Groups = "ann", nil }), want: unanswered},
		{name: "already answered", want: "Denied: by hand", request: altered(func(r *csr) {
			r.Status.Conditions = []certv1.CertificateSigningRequestCondition{{Type: certv1.CertificateDenied, Message: "by hand"}}
		})},
	} {
		t.Run(tt.name, func(t *testing.T) {
			approver, _ := newApprover(t, fingerprint)
			answers, err := review(t, approver, tt.request)
			must(t, err)
			hosttest.WantText(t, answers[0], tt.want)
			if pin := stored(t, approver, "w1"); pin.Key != fingerprint || pin.Address.IsValid() != tt.w1HasAddress {
				t.Errorf("w1 is pinned as %+v", pin)
			}
			if pin := stored(t, approver, "w2"); (pin.Key == otherFingerprint) != tt.w2Joined || (pin.Name != "") != tt.w2Joined {
				t.Errorf("w2 is pinned as %+v", pin)
			}
		})
	}
}

func TestOlderOfTwoJoinsGetsTheName(t *testing.T) {
	approver, _ := newApprover(t, "key")
	var requests []*csr
	for i, name := range []string{"newer", "older"} {
		key, _ := newKey(t)
		request := newRequest(t, tokenUser, pki.NodeSubject("w2"), key)
		request.Name, request.CreationTimestamp = name, metav1.NewTime(now.Add(-time.Duration(i)*time.Second))
		requests = append(requests, request)
	}
	answers, err := review(t, approver, requests...)
	must(t, err)
	hosttest.WantText(t, answers[0], "Denied: another host has just joined")
	hosttest.WantText(t, answers[1], "Approved")
}

func TestLeaveServingStillPinsTheAddress(t *testing.T) {
	key, fingerprint := newKey(t)
	approver, _ := newApprover(t, fingerprint)
	approver.LeaveServing = true
	answers, err := review(t, approver, newRequest(t, "system:node:w1", pki.NodeSubject("w1", "192.0.2.10"), key))
	if pin := stored(t, approver, "w1"); err != nil || answers[0] != unanswered || pin.Address != addr("192.0.2.10") {
		t.Errorf("got %q, %+v, %v", answers, pin, err)
	}
}

func TestRequestStaysOpenWhileTheAPIFails(t *testing.T) {
	key, _ := newKey(t)
	for _, call := range [][2]string{{"get", "secrets"}, {"list", "configmaps"}, {"list", "nodes"}, {"patch", "configmaps"}} {
		approver, client := newApprover(t, "key")
		client.PrependReactor(call[0], call[1], func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, io.EOF })
		if answers, err := review(t, approver, newRequest(t, tokenUser, pki.NodeSubject("w2"), key)); err == nil || answers[0] != unanswered {
			t.Errorf("%s fails: %q, %v", call, answers, err)
		}
	}
}

func TestDamagedRecordFreesNoName(t *testing.T) {
	key, _ := newKey(t)
	approver, client := newApprover(t, "key")
	must(t, client.Tracker().Add(&corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "atoll-node.w2", Labels: map[string]string{Label: kindNode}},
	}))
	answers, err := review(t, approver, newRequest(t, tokenUser, pki.NodeSubject("w2"), key))
	hosttest.WantError(t, err, "kube-system/atoll-node.w2 is damaged")
	hosttest.WantText(t, answers[0], unanswered)
}

func TestMarkRegisteredTrustsTheAPIOverTheCache(t *testing.T) {
	approver, _ := newApprover(t, "key")
	must(t, approver.Registry.SavePin(t.Context(), Pin{Name: "w2", Key: "key"}))
	stale := Records{Pins: []Pin{{Name: "w1", Key: "stale"}, {Name: "w2", Key: "stale"}}}
	must(t, approver.Registry.MarkRegistered(t.Context(), stale, func(string) bool { return true }))
	if w1, w2 := stored(t, approver, "w1"), stored(t, approver, "w2"); !w1.Registered || w1.Key != "key" || w2.Registered {
		t.Errorf("got %+v and %+v; only w1 has a Node", w1, w2)
	}
}
