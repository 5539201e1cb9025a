package token

import (
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"atoll.dev/atoll/internal/host/hosttest"
)

func TestAuthenticateAController(t *testing.T) {
	set := func(key, value string) func(*corev1.Secret) {
		return func(s *corev1.Secret) { s.Data[key] = []byte(value) }
	}
	asIs := func(*corev1.Secret) {}
	for _, tt := range []struct {
		name, bearer string
		change       func(*corev1.Secret)
		want         error
	}{
		{"valid", bearer, asIs, nil},
		{"without an end", bearer, set("expiration", ""), nil},
		{"only the legacy usage", bearer, set("usage-bootstrap-controller-join", ""), nil},
		{"only the present usage", bearer, set("usage-controller-join", ""), nil},
		{"a worker's", bearer, func(s *corev1.Secret) { *s = *Token{Role: Worker, Bearer: bearer}.Secret(0) }, ErrInvalid},
		{"wrong secret", "abc123.0000000000000000", asIs, ErrInvalid},
		{"unknown ID", "zzz999." + secret, asIs, ErrInvalid},
		{"nothing", "", asIs, ErrInvalid},
		{"no secret on either side", "abc123.", set("token-secret", ""), ErrInvalid},
		{"expired", bearer, set("expiration", "2001-01-01T00:00:00Z"), ErrInvalid},
		{"unreadable end", bearer, set("expiration", "tomorrow"), ErrInvalid},
		{"being deleted", bearer, func(s *corev1.Secret) { s.DeletionTimestamp = new(metav1.Now()) }, ErrInvalid},
		{"Secret of another type", bearer, func(s *corev1.Secret) { s.Type = corev1.SecretTypeOpaque }, ErrInvalid},
	} {
		stored := Token{Role: Controller, Bearer: bearer}.Secret(time.Hour)
		tt.change(stored)
		if err := NewStore(fake.NewSimpleClientset(stored).CoreV1()).Authenticate(t.Context(), tt.bearer, Controller); !errors.Is(err, tt.want) {
			t.Errorf("%s: %v, want %v", tt.name, err, tt.want)
		}
	}
}

func TestControllerTokenDoesNotOpenTheAPI(t *testing.T) {
	for role, want := range map[Role]string{Worker: "true", Controller: ""} {
		if got := string(Token{Role: role, Bearer: bearer}.Secret(0).Data["usage-bootstrap-authentication"]); got != want {
			t.Errorf("%s: %q, want %q", role, got, want)
		}
	}
}

func TestOutageIsNoVerdictOnAToken(t *testing.T) {
	client := fake.NewSimpleClientset()
	client.PrependReactor("get", "secrets", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, io.EOF })
	if err := NewStore(client.CoreV1()).Valid(t.Context(), "abc123", Worker); !errors.Is(err, io.EOF) {
		t.Errorf("got %v, want the API's error", err)
	}
}

func TestAddListInvalidate(t *testing.T) {
	unrelated := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "signing-only"}, Type: corev1.SecretTypeBootstrapToken}
	ctx, store := t.Context(), NewStore(fake.NewSimpleClientset(unrelated).CoreV1())
	must(t, store.Add(ctx, Token{Role: Worker, Bearer: bearer}, 0))
	list, err := store.List(ctx)
	if err != nil || !slices.Equal(list, []Info{{ID: "abc123", Role: Worker}}) {
		t.Errorf("listed %v, %v", list, err)
	}

	_, err = store.Invalidate(ctx, bearer)
	if hosttest.WantError(t, err, "six lower-case"); strings.Contains(err.Error(), secret) {
		t.Errorf("the error quotes the secret: %v", err)
	}
	must(t, store.Valid(ctx, "abc123", Worker))
	for _, want := range []bool{true, false} {
		if existed, err := store.Invalidate(ctx, "abc123"); err != nil || existed != want {
			t.Errorf("existed %t, %v; want %t", existed, err, want)
		}
	}
	if err := store.Valid(ctx, "abc123", Worker); !errors.Is(err, ErrInvalid) {
		t.Errorf("after invalidation: %v", err)
	}
}
