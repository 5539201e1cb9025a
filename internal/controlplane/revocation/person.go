// Package revocation records people's certificates, and has the API server deny those that were revoked.
// Kubernetes reads no list of revoked certificates, so this happens when it authorises a request.
package revocation

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"
)

// Records are ConfigMaps in kube-system. The label's value says whether anything in one is revoked.
const (
	label               = "atoll.dev/person"
	inGoodStanding      = "valid"
	revoked             = "revoked"
	dataKey, namePrefix = "record.json", "atoll-person."
)

// Certificate is one that `kubeconfig create` has signed.
type Certificate struct {
	// ID is how the API server names it to an authorizer.
	ID       string    `json:"id"`
	Groups   []string  `json:"groups,omitempty"`
	NotAfter time.Time `json:"notAfter"`
	// Authority is the key ID of its signer.
	Authority []byte `json:"authority,omitempty"`
	Revoked   bool   `json:"revoked,omitempty"`
}

const idPrefix = "X509SHA256="

// Describe returns the record of a certificate.
func Describe(cert *x509.Certificate) Certificate {
	return Certificate{
		ID: fmt.Sprintf("%s%x", idPrefix, sha256.Sum256(cert.Raw)), Groups: cert.Subject.Organization, NotAfter: cert.NotAfter, Authority: cert.AuthorityKeyId,
	}
}

// Irrevocable reports whether Kubernetes lets the holder pass without asking any authorizer.
func (c Certificate) Irrevocable() bool { return slices.Contains(c.Groups, user.SystemPrivilegedGroup) }

// Person is all that is known of one user name.
type Person struct {
	Name string `json:"name"`
	// RevokedAt is when all certificates for the name were last revoked. Any revocation also ends those that are not listed.
	RevokedAt    time.Time     `json:"revokedAt,omitzero"`
	Certificates []Certificate `json:"certificates"`
}

// Denies reports whether the credential with that ID is revoked.
func (p Person) Denies(id string) bool {
	if i := slices.IndexFunc(p.Certificates, func(c Certificate) bool { return c.ID == id }); i >= 0 {
		return p.Certificates[i].Revoked
	}
	// The holder of a revoked certificate can rewrite its signature, which gives it another ID.
	return strings.HasPrefix(id, idPrefix) && p.standing() == revoked
}

// Note lists a certificate, in place of an earlier record of it.
func (p *Person) Note(c Certificate) {
	p.Certificates = append(slices.DeleteFunc(p.Certificates, func(other Certificate) bool { return other.ID == c.ID }), c)
}

// RevokeAll ends every certificate that has been made for the name so far.
func (p *Person) RevokeAll(now time.Time) {
	p.RevokedAt = now
	for i := range p.Certificates {
		p.Certificates[i].Revoked = true
	}
}

func (p Person) standing() string {
	if !p.RevokedAt.IsZero() || slices.ContainsFunc(p.Certificates, func(c Certificate) bool { return c.Revoked }) {
		return revoked
	}
	return inGoodStanding
}

func decode(cm *corev1.ConfigMap) (p Person, err error) {
	if err := json.Unmarshal([]byte(cm.Data[dataKey]), &p); err != nil || p.Name == "" {
		return p, fmt.Errorf("the ConfigMap %s/%s is damaged; delete it, and revoke that user again", cm.Namespace, cm.Name)
	}
	return p, nil
}

// Registry reads and writes the records.
type Registry struct{ Client kubernetes.Interface }

// List returns all of them, by name.
func (r Registry) List(ctx context.Context) ([]Person, error) {
	list, err := r.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: label})
	if err != nil {
		return nil, err
	}
	people := make([]Person, len(list.Items))
	for i := range list.Items {
		if people[i], err = decode(&list.Items[i]); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(people, byName)
	return people, nil
}

func byName(a, b Person) int { return cmp.Compare(a.Name, b.Name) }

// Update changes the record of a name, which it makes if need be, and returns the result.
func (r Registry) Update(ctx context.Context, name string, change func(*Person)) (p Person, err error) {
	configMaps := r.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	// A user's name may be any text.
	object := fmt.Sprintf("%s%.16x", namePrefix, sha256.Sum256([]byte(name)))
	raced := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	err = retry.OnError(retry.DefaultRetry, raced, func() error {
		cm, err := configMaps.Get(ctx, object, metav1.GetOptions{})
		isNew := apierrors.IsNotFound(err)
		if p = (Person{Name: name}); isNew {
			cm, err = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: object}}, nil
		} else if err == nil {
			p, err = decode(cm)
		}
		if err != nil {
			return err
		}
		// A day's margin, for a clock that is ahead.
		p.Certificates = slices.DeleteFunc(p.Certificates, func(c Certificate) bool { return time.Since(c.NotAfter) > 24*time.Hour })
		change(&p)
		data, err := json.Marshal(p)
		if err != nil {
			return err
		}
		metav1.SetMetaDataLabel(&cm.ObjectMeta, label, p.standing())
		if cm.Data = map[string]string{dataKey: string(data)}; isNew {
			_, err = configMaps.Create(ctx, cm, metav1.CreateOptions{})
		} else {
			_, err = configMaps.Update(ctx, cm, metav1.UpdateOptions{})
		}
		return err
	})
	return p, err
}

// UnlistedID stands for a certificate that no record lists.
const UnlistedID = idPrefix + "unlisted"

// Enforced asks the API server whether it denies that user's credential.
func (r Registry) Enforced(ctx context.Context, name, id string) (bool, error) {
	review, err := r.Client.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: name, Extra: map[string]authorizationv1.ExtraValue{user.CredentialIDKey: {id}},
		NonResourceAttributes: &authorizationv1.NonResourceAttributes{Path: "/version", Verb: "get"},
	}}, metav1.CreateOptions{})
	return err == nil && review.Status.Denied, err
}
