package objects

import (
	"context"
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"

	"golang.org/x/crypto/ssh"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"atoll.dev/atoll/api/fleet/v1alpha1"
)

// Seed is the manager's one secret. Each cluster's key and mark follow from it, so
// a manager that has lost a cluster's objects still knows and opens its machines.
type Seed []byte

const seedName = "atoll-fleet-seed"

// LoadSeed makes one only for a manager that has no machine.
func LoadSeed(ctx context.Context, c client.Client) (Seed, error) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: seedName}}
	err := c.Get(ctx, client.ObjectKeyFromObject(secret), secret)
	if apierrors.IsNotFound(err) {
		var machines []*v1alpha1.Machine
		if machines, err = List[v1alpha1.Machine](ctx, c, client.Limit(1)); err == nil && len(machines) == 0 {
			secret.Immutable, secret.Data = new(true), map[string][]byte{"seed": []byte(rand.Text() + rand.Text())}
			err = c.Create(ctx, secret)
		}
	}
	if err == nil && len(secret.Data["seed"]) == 0 {
		err = errors.New("the Secret kube-system/" + seedName + " is gone, and no other opens the machines; take it from a backup of this cluster")
	}
	return secret.Data["seed"], err
}

func (s Seed) derive(purpose string, cluster client.ObjectKey) []byte {
	mac := hmac.New(sha256.New, s)
	mac.Write([]byte(purpose + " " + cluster.String()))
	return mac.Sum(nil)
}

// Mark is public, and the same only for this manager's cluster of that namespace and name.
func (s Seed) Mark(cluster client.ObjectKey) string {
	return hex.EncodeToString(s.derive("mark", cluster)[:8])
}

// Key opens the machines that were made for a cluster.
func (s Seed) Key(cluster client.ObjectKey) ssh.Signer {
	signer, _ := ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(s.derive("ssh", cluster))) // It knows that type.
	return signer
}
