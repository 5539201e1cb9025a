// Package kube is what a rollout does through the Kubernetes API, whatever the distribution.
package kube

import (
	"context"
	"errors"
	"net"
	"time"

	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
)

const (
	fieldManager = "atoll-cluster"
	pollInterval = 100 * time.Millisecond
)

// Client is an administrator's connection to one controller.
type Client struct {
	kubernetes.Interface
	Dynamic dynamic.Interface

	mapper *restmapper.DeferredDiscoveryRESTMapper
}

// Connect uses the credentials of a kubeconfig, but reaches the API through dial and never at the kubeconfig's address.
func Connect(kubeconfig []byte, dial func(context.Context) (net.Conn, error)) (*Client, error) {
	config, err := PlainConfig(kubeconfig)
	if err != nil {
		return nil, err
	}
	config.Host, config.Timeout = "https://"+ServerName, 30*time.Second
	config.Dial = func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) }
	return ForConfig(config)
}

// ForConfig returns a client that reaches the API as config says.
func ForConfig(config *rest.Config) (*Client, error) {
	// One transport, since each connection costs a process on the controller.
	shared, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	typed, typedErr := kubernetes.NewForConfigAndClient(config, shared)
	untyped, untypedErr := dynamic.NewForConfigAndClient(config, shared)
	if err := errors.Join(typedErr, untypedErr); err != nil {
		return nil, err
	}
	return Wrap(typed, untyped), nil
}

// Wrap makes one of two clients of the same API.
func Wrap(typed kubernetes.Interface, untyped dynamic.Interface) *Client {
	return &Client{typed, untyped, restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(typed.Discovery()))}
}

// Ping fails unless the API server is ready.
func (c *Client) Ping(ctx context.Context) error {
	return c.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
}

// Until repeats attempt until it succeeds. When the time is up, it returns the last reason why not.
func Until(ctx context.Context, limit time.Duration, attempt func(context.Context) error) error {
	bounded, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var last error
	for pause := pollInterval; ; pause = min(pause+pollInterval/10, time.Second) {
		err := attempt(bounded)
		if err == nil {
			return nil
		}
		if last == nil || bounded.Err() == nil {
			last = err
		}
		select {
		case <-bounded.Done():
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			return last
		case <-time.After(pause):
		}
	}
}
