package worker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/supervise"
	"atoll.dev/atoll/internal/worker/nodecert"
)

// keepCertificates obtains the kubelet's serving certificate, and renews both of the node's in time.
// The kubelet and client-go read the files again by themselves.
func (w *Worker) keepCertificates(ctx context.Context, g *supervise.Group) error {
	id := w.Identity
	client := nodecert.Request{Client: w.client, Identity: id, Subject: pki.NodeSubject(id.Name)}
	serving := nodecert.Request{Client: w.client, Identity: id, Subject: pki.NodeSubject(id.Name, id.Name, w.Address.String())}
	renew := func(ctx context.Context, request *nodecert.Request, path string) error {
		if id.Current(path, request.Subject) {
			return nil
		}
		cert, err := request.Obtain(ctx)
		if err != nil {
			return fmt.Errorf("cannot obtain %s: %w", path, err)
		}
		return pki.WritePublic(path, cert)
	}

	if cert, err := pki.ReadCert(id.Serving.Cert); err != nil || !pki.Certifies(cert, id.Key) {
		// A refused address must end the first start, before the node has registered with it.
		if err := renew(ctx, &serving, id.Serving.Cert); errors.As(err, &nodecert.DeniedError{}) {
			return err
		} else if err != nil {
			// The kubelet starts with no less, and running pods matter more than serving their logs.
			standIn, err := serving.Subject.SelfSigned(id.Key, time.Hour)
			if err != nil {
				return err
			}
			if err := pki.WritePublic(id.Serving.Cert, standIn); err != nil {
				return err
			}
		}
	}
	var refusal error
	var refusedAt time.Time
	g.Loop(supervise.Loop{Name: "node-certificates", Needs: []string{apiComponent}, Every: 15 * time.Second, Run: func(ctx context.Context) error {
		// Each refusal leaves an object in the cluster.
		if time.Since(refusedAt) < time.Minute {
			return refusal
		}
		err := errors.Join(renew(ctx, &client, id.Client.Cert), renew(ctx, &serving, id.Serving.Cert))
		if errors.As(err, &nodecert.DeniedError{}) {
			refusal, refusedAt = err, time.Now()
		}
		return err
	}})
	return nil
}
