package cluster

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"atoll.dev/atoll/internal/lab"
)

const (
	checkInterval = 200 * time.Millisecond
	checkTimeout  = 10 * time.Second
)

// await repeats check until it passes. When ctx ends first, the error says what was still wrong.
func await(ctx context.Context, what string, check func(context.Context) error) error {
	tick := time.NewTicker(checkInterval)
	defer tick.Stop()
	var last error
	for {
		err := check(ctx)
		if err == nil {
			return nil
		}
		if last == nil || ctx.Err() == nil {
			last = err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w while waiting for %s: %w", context.Cause(ctx), what, last)
		case <-tick.C:
		}
	}
}

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// newClient reaches the API through the lab's port, unless dial is given.
func newClient(l *lab.Lab, dial dialFunc) (*coreclient.CoreV1Client, error) {
	kubeconfig, err := Kubeconfig(l)
	if err != nil {
		return nil, err
	}
	config, err := clientcmd.RESTConfigFromKubeConfig(kubeconfig)
	if err != nil {
		return nil, err
	}
	config.Dial, config.Timeout, config.QPS = dial, checkTimeout, -1
	config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	return coreclient.NewForConfig(config)
}

func awaitReadyz(ctx context.Context, l *lab.Lab, what string, dial dialFunc) error {
	client, err := newClient(l, dial)
	if err != nil {
		return err
	}
	return await(ctx, what, func(ctx context.Context) error {
		return client.RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error()
	})
}

func awaitAPI(ctx context.Context, l *lab.Lab) error { return awaitReadyz(ctx, l, "the API", nil) }

func awaitController(ctx context.Context, l *lab.Lab, host *lab.Host) error {
	forward, _ := apiForward(l)
	return awaitReadyz(ctx, l, "the API of "+host.Name(), func(ctx context.Context, network, _ string) (net.Conn, error) {
		return host.DialContext(ctx, network, netip.AddrPortFrom(host.Address(), forward.HostPort).String())
	})
}

// awaitNodes waits until a pod could be created and, if mustBeReady, run on each of the nodes.
func awaitNodes(ctx context.Context, l *lab.Lab, names []string, mustBeReady bool) error {
	client, err := newClient(l, nil)
	if err != nil {
		return err
	}
	for _, name := range names {
		err := await(ctx, "node "+name, func(ctx context.Context) error {
			node, err := client.Nodes().Get(ctx, name, metav1.GetOptions{})
			if err != nil || !mustBeReady {
				return err
			}
			return checkReady(node)
		})
		if err != nil {
			return err
		}
	}
	// Pods are refused until their namespace has this account.
	return await(ctx, "the default ServiceAccount", func(ctx context.Context) error {
		_, err := client.ServiceAccounts(metav1.NamespaceDefault).Get(ctx, "default", metav1.GetOptions{})
		return err
	})
}

func checkReady(node *corev1.Node) error {
	reason := "it has not reported yet"
	for _, condition := range node.Status.Conditions {
		if condition.Type != corev1.NodeReady {
			continue
		}
		if condition.Status == corev1.ConditionTrue {
			return nil
		}
		reason = condition.Message
	}
	return fmt.Errorf("not Ready: %s", reason)
}
