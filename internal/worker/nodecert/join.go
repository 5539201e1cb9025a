package nodecert

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"

	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/pki/token"
	"atoll.dev/atoll/internal/supervise"
)

// An API server that has just started, or has just been given the token, may not know it yet.
const unknownTokenGrace = 3 * time.Second

// Join trades a token for the node's client certificate. It waits for a controller
// that does not answer, but gives up at once on a token or a name that is refused.
func (f Files) Join(ctx context.Context, g *supervise.Group, name string, t token.Token) (Identity, error) {
	id, err := f.Prepare(name)
	if err != nil {
		return id, err
	}
	config := pki.Direct(t.Server)
	config.CAData, config.BearerToken, config.Timeout = t.CA, t.Bearer, 5*time.Second
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return id, err
	}
	request := Request{Client: client, Identity: id, Subject: pki.NodeSubject(name)}
	var cert []byte
	var unknownSince time.Time
	err = g.Until(ctx, "join", func(ctx context.Context) error {
		if cert, err = request.Obtain(ctx); !apierrors.IsUnauthorized(err) {
			unknownSince = time.Time{}
			return explain(err, t)
		}
		if unknownSince.IsZero() {
			unknownSince = time.Now()
		}
		if time.Since(unknownSince) > unknownTokenGrace {
			return supervise.Permanent(t.Refused())
		}
		return t.Refused()
	})
	if err != nil {
		return id, err
	}
	if err := errors.Join(pki.WritePublic(f.CA, t.CA), pki.WritePublic(f.Server, []byte(t.Server+"\n"))); err != nil {
		return id, err
	}
	return id, pki.WritePublic(f.Client.Cert, cert)
}

func explain(err error, t token.Token) error {
	switch {
	case err == nil, errors.Is(err, ErrPending):
		return err
	case errors.As(err, &DeniedError{}):
		return supervise.Permanent(err)
	}
	return t.ExplainDial(err)
}
