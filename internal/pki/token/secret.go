package token

import (
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"
)

const (
	usageControllerJoin       = "usage-bootstrap-controller-join"
	legacyUsageControllerJoin = "usage-controller-join"
	enabled                   = "true"
)

// Secret returns the object that makes the token valid. A lifetime of 0 never ends.
func (t Token) Secret(lifetime time.Duration) *corev1.Secret {
	id, secret, _ := strings.Cut(t.Bearer, ".")
	data := map[string][]byte{
		bootstrapapi.BootstrapTokenIDKey:          []byte(id),
		bootstrapapi.BootstrapTokenSecretKey:      []byte(secret),
		bootstrapapi.BootstrapTokenDescriptionKey: fmt.Appendf(nil, "Lets a %s join", t.Role),
	}
	if t.Role == Worker {
		data[bootstrapapi.BootstrapTokenUsageAuthentication] = []byte(enabled)
	} else {
		data[usageControllerJoin] = []byte(enabled)
		data[legacyUsageControllerJoin] = []byte(enabled)
	}
	if lifetime != 0 {
		data[bootstrapapi.BootstrapTokenExpirationKey] = []byte(time.Now().Add(lifetime).UTC().Format(time.RFC3339))
	}
	return &corev1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: bootstraputil.BootstrapTokenSecretName(id)},
		Type:       corev1.SecretTypeBootstrapToken,
		Data:       data,
	}
}

// Info is what may be shown of a token.
type Info struct {
	ID   string
	Role Role
	// Expires is in RFC 3339 form, or empty for never.
	Expires string
}

func describe(s *corev1.Secret) Info {
	info := Info{ID: string(s.Data[bootstrapapi.BootstrapTokenIDKey]), Expires: string(s.Data[bootstrapapi.BootstrapTokenExpirationKey])}
	switch {
	case s.Type != corev1.SecretTypeBootstrapToken:
	case string(s.Data[usageControllerJoin]) == enabled || string(s.Data[legacyUsageControllerJoin]) == enabled:
		info.Role = Controller
	case string(s.Data[bootstrapapi.BootstrapTokenUsageAuthentication]) == enabled:
		info.Role = Worker
	}
	return info
}

func (i Info) expired() bool {
	if i.Expires == "" {
		return false
	}
	end, err := time.Parse(time.RFC3339, i.Expires)
	return err != nil || !time.Now().Before(end)
}

// ErrInvalid is the one answer for every token that joins nothing, so that it gives nothing away.
var ErrInvalid = errors.New("the token has expired, was invalidated, or is not one of this cluster's")

// Store keeps tokens in the cluster.
type Store struct{ secrets corev1client.SecretInterface }

// NewStore returns the cluster's store.
func NewStore(client corev1client.SecretsGetter) Store {
	return Store{client.Secrets(metav1.NamespaceSystem)}
}

// Add makes a token valid.
func (s Store) Add(ctx context.Context, t Token, lifetime time.Duration) error {
	_, err := s.secrets.Create(ctx, t.Secret(lifetime), metav1.CreateOptions{})
	return err
}

// List returns the join tokens in order of their IDs.
func (s Store) List(ctx context.Context) ([]Info, error) {
	secrets, err := s.secrets.List(ctx, metav1.ListOptions{FieldSelector: "type=" + string(corev1.SecretTypeBootstrapToken)})
	if err != nil {
		return nil, err
	}
	var list []Info
	for i := range secrets.Items {
		if info := describe(&secrets.Items[i]); info.Role != "" {
			list = append(list, info)
		}
	}
	return list, nil
}

// Invalidate ends a token, and reports whether there was one.
func (s Store) Invalidate(ctx context.Context, id string) (bool, error) {
	if !bootstraputil.IsValidBootstrapTokenID(id) {
		return false, errors.New("a token ID has six lower-case letters or digits; `atoll token list` shows them")
	}
	err := s.secrets.Delete(ctx, bootstraputil.BootstrapTokenSecretName(id), metav1.DeleteOptions{})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil, err
}

// Valid checks that the token with this ID still stands for role. It returns ErrInvalid if not.
func (s Store) Valid(ctx context.Context, id string, role Role) error {
	_, err := s.get(ctx, id, role)
	return err
}

// Authenticate checks a bearer token for role. It returns ErrInvalid for a wrong one.
func (s Store) Authenticate(ctx context.Context, bearer string, role Role) error {
	id, secret, _ := strings.Cut(bearer, ".")
	stored, err := s.get(ctx, id, role)
	if err != nil {
		return err
	}
	if secret == "" || subtle.ConstantTimeCompare([]byte(secret), stored.Data[bootstrapapi.BootstrapTokenSecretKey]) != 1 {
		return ErrInvalid
	}
	return nil
}

func (s Store) get(ctx context.Context, id string, role Role) (*corev1.Secret, error) {
	if !bootstraputil.IsValidBootstrapTokenID(id) {
		return nil, ErrInvalid
	}
	secret, err := s.secrets.Get(ctx, bootstraputil.BootstrapTokenSecretName(id), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, ErrInvalid
	} else if err != nil {
		return nil, err
	}
	if info := describe(secret); info.Role != role || info.expired() || secret.DeletionTimestamp != nil {
		return nil, ErrInvalid
	}
	return secret, nil
}
