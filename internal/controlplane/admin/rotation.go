package admin

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/pki/token"
)

// ForgetOldAuthority removes what the cluster's objects hold of an authority that every host has retired. It returns the number of tokens that it ended.
func ForgetOldAuthority(ctx context.Context, paths layout.Paths) (tokensEnded int, err error) {
	client, err := connect(paths)
	if err != nil {
		return 0, err
	}
	// The API servers only ever add to this list of authorities for aggregated APIs, and write it anew when it is gone.
	if err := client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Delete(ctx, "extension-apiserver-authentication", metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
		return 0, Explain(err)
	}
	// A token carries the authority, and a host that joined with it would trust the old one.
	store := token.NewStore(client.CoreV1())
	tokens, err := store.List(ctx)
	for _, info := range tokens {
		_, endErr := store.Invalidate(ctx, info.ID)
		err = errors.Join(err, endErr)
	}
	return len(tokens), Explain(err)
}
