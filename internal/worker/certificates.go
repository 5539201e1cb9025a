package worker

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/nodeapi"
	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/supervise"
	"atoll.dev/atoll/internal/worker/nodecert"
)

const (
	certificatesComponent = "node-certificates"
	// Each request that comes to nothing leaves an object in the cluster.
	refusalPause = time.Minute
)

// renewal keeps a node's two certificates current. The kubelet and client-go read the files again by themselves.
type renewal struct {
	*Worker
	client, serving nodecert.Request

	refusal   error
	refusedAt time.Time
}

// keepCertificates obtains the kubelet's serving certificate, and renews both of the node's in time.
func (w *Worker) keepCertificates(ctx context.Context, g *supervise.Group) error {
	id := w.Identity
	r := &renewal{
		Worker:  w,
		client:  nodecert.Request{Client: w.client, Identity: id, Subject: pki.NodeSubject(id.Name)},
		serving: nodecert.Request{Client: w.client, Identity: id, Subject: pki.NodeSubject(id.Name, id.Name, w.Address.String())},
	}
	if cert, err := pki.ReadCert(id.Serving.Cert); err != nil || !pki.Certifies(cert, id.Key) {
		// A refused address must end the first start, before the node has registered with it.
		if err := r.renew(ctx, &r.serving, id.Serving.Cert); errors.As(err, &nodecert.DeniedError{}) {
			return err
		} else if err != nil {
			// The kubelet starts with no less, and running pods matter more than serving their logs.
			standIn, err := r.serving.Subject.SelfSigned(id.Key, time.Hour)
			if err != nil {
				return err
			}
			if err := pki.WritePublic(id.Serving.Cert, standIn); err != nil {
				return err
			}
		}
	}
	g.Loop(supervise.Loop{Name: certificatesComponent, Needs: []string{apiComponent, component.Clock}, Every: 5 * time.Second, Run: r.run})
	return nil
}

var errNotCurrent = errors.New("the new certificate is not valid here; check the clocks of this host and the controllers")

func (r *renewal) run(ctx context.Context) error {
	if time.Since(r.refusedAt) < refusalPause {
		return r.refusal
	}
	err := errors.Join(r.renew(ctx, &r.client, r.Identity.Client.Cert), r.renew(ctx, &r.serving, r.Identity.Serving.Cert))
	if errors.As(err, &nodecert.DeniedError{}) || errors.Is(err, errNotCurrent) {
		r.refusal, r.refusedAt = err, time.Now()
	}
	return err
}

func (r *renewal) renew(ctx context.Context, request *nodecert.Request, path string) error {
	if r.Identity.Current(path, request.Subject) {
		return nil
	}
	cert, err := request.Obtain(ctx)
	if err != nil {
		return fmt.Errorf("cannot obtain %s: %w", path, err)
	}
	if err := pki.WritePublic(path, cert); err != nil || r.Identity.Current(path, request.Subject) {
		return err
	}
	return errNotCurrent
}

// regainAccess is for a node whose certificate the API no longer takes, as after a long time without power.
// It proves its pinned key to a controller, which needs no certificate.
func (w *Worker) regainAccess(ctx context.Context) error {
	if time.Since(w.regainedAt) < 2*pki.ReloadInterval {
		return cmp.Or(w.regainErr, errors.New("it has a new one, and is about to use it"))
	}
	w.regainErr = w.renewByKey(ctx)
	if w.regainErr == nil || errors.As(w.regainErr, &nodeapi.Refusal{}) {
		w.regainedAt = time.Now()
	}
	return w.regainErr
}

func (w *Worker) renewByKey(ctx context.Context) error {
	request, requestErr := pki.NodeSubject(w.Identity.Name).Request(w.Identity.Key)
	roots, rootsErr := pki.ReadPool(w.Identity.CA)
	if err := errors.Join(requestErr, rootsErr); err != nil {
		return err
	}
	var problems []error
	for _, server := range w.renewalServers() {
		data, err := nodeapi.Client{Address: server, TLS: &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: roots}}.Renew(ctx, request)
		if errors.As(err, &nodeapi.Refusal{}) {
			return err
		} else if err != nil {
			problems = append(problems, err)
			continue
		}
		if cert, err := pki.ParseCert(data); err != nil || !pki.Certifies(cert, w.Identity.Key) {
			return fmt.Errorf("%s sent no certificate for this node's key", server)
		}
		return pki.WritePublic(w.Identity.Client.Cert, data)
	}
	return errors.Join(append(problems, errors.New("no controller renews it by the node's key; start the worker with a new token"))...)
}

// renewalServers lists the tunnels that the node knows, and that of the controller it joined at or was last pointed to.
func (w *Worker) renewalServers() []string {
	cached, _ := w.cachedProfile()
	port := strconv.Itoa(v1beta1.Default().Spec.Konnectivity.AgentPort)
	if len(cached.Tunnels) > 0 {
		_, port, _ = net.SplitHostPort(cached.Tunnels[0])
	}
	host, _, _ := net.SplitHostPort(w.joinAddress())
	last := net.JoinHostPort(host, port)
	if _, repointed := readRepointing(w.Identity.Files); repointed {
		return []string{last}
	}
	if host == "" || slices.Contains(cached.Tunnels, last) {
		return cached.Tunnels
	}
	return append(cached.Tunnels, last)
}
