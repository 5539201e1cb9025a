package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/supervise"
	"atoll.dev/atoll/internal/trial"
)

const (
	apiComponent = "api-connection"
	apiTimeout   = 5 * time.Second
	// During an outage `status` should not hang on what is known already.
	cutOffTimeout = time.Second
)

var errNotAccepted = errors.New("the API does not accept")

// ProbeAPI checks that the API takes the node's credentials.
func (w *Worker) ProbeAPI(ctx context.Context) error {
	if w.cutOff.Load() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, cutOffTimeout)
		defer cancel()
	}
	_, err := w.ownNode(ctx)
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func (w *Worker) ownNode(ctx context.Context) (*corev1.Node, error) {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	node, err := w.client.CoreV1().Nodes().Get(ctx, w.Identity.Name, metav1.GetOptions{})
	switch {
	case err == nil, apierrors.IsNotFound(err):
		return node, err
	case apierrors.IsUnauthorized(err):
		return nil, fmt.Errorf("%w %s", errNotAccepted, w.Identity.Client.Cert)
	}
	return nil, fmt.Errorf("cannot reach the API; running pods go on, but nothing new starts: %w", err)
}

// monitorControllers has the balancer leave one whose API takes connections and does not work.
func (w *Worker) monitorControllers(g *supervise.Group) error {
	roots, err := pki.ReadPool(w.Identity.CA)
	if err != nil || w.balancer == nil {
		return err
	}
	config := w.Identity.Client.ClientTLS(roots)
	config.ServerName = apiServiceName
	client := &http.Client{Timeout: 3 * time.Second, Transport: &http.Transport{TLSClientConfig: config, IdleConnTimeout: time.Minute}}
	g.OnStop(client.CloseIdleConnections)
	g.Go(func(ctx context.Context) {
		w.balancer.Monitor(ctx, func(ctx context.Context, server string) error {
			err := supervise.ClientProbe(client, "https://"+server+"/readyz")(ctx)
			if err != nil {
				// The connection may have outlived its certificate.
				client.CloseIdleConnections()
			}
			return err
		})
	})
	return nil
}

// watchNode reports whether the API is in reach, and what the cluster thinks of this node.
func (w *Worker) watchNode(g *supervise.Group) {
	g.Health.Expect(apiComponent, component.APIServer, component.Clock)
	needs := []string{apiComponent, component.Kubelet, component.Containerd, networkComponent, profileComponent}
	g.Loop(supervise.Loop{Name: "node", Needs: needs, Every: 10 * time.Second, Trigger: w.apiFound, Run: func(ctx context.Context) error {
		node, err := w.ownNode(ctx)
		if errors.Is(err, errNotAccepted) && w.LocalAPI == "" {
			err = fmt.Errorf("%w: %w", err, cmp.Or(w.regainAccess(ctx), errors.New("it has been renewed by the node's key")))
		}
		w.cutOff.Store(err != nil && !apierrors.IsNotFound(err))
		if apierrors.IsNotFound(err) {
			g.Health.Report(apiComponent, nil)
			return fmt.Errorf("there is no Node %s in the cluster yet; if it was deleted, restart this daemon to register it again", w.Identity.Name)
		}
		if g.Health.Report(apiComponent, err); err != nil {
			return errors.New("is cut off from the API")
		}
		return nodeProblems(node)
	}})
}

func nodeProblems(node *corev1.Node) error {
	var problems []error
	for _, c := range node.Status.Conditions {
		switch {
		case c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue:
			problems = append(problems, fmt.Errorf("%s: %s", trial.NotReady, c.Message))
		case c.Status == corev1.ConditionTrue && (c.Type == corev1.NodeDiskPressure || c.Type == corev1.NodeMemoryPressure || c.Type == corev1.NodePIDPressure):
			problems = append(problems, fmt.Errorf("evicts pods: %s", c.Message))
		}
	}
	return errors.Join(problems...)
}
