package helm

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"helm.sh/helm/v4/pkg/action"
	"helm.sh/helm/v4/pkg/kube"
	"helm.sh/helm/v4/pkg/storage"
	"helm.sh/helm/v4/pkg/storage/driver"
	"k8s.io/apimachinery/pkg/api/meta"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// The default is the executable's name, which varies. With that of Helm's command, the two do not conflict.
func init() { kube.ManagedFieldsManager = "helm" }

// session is Helm, for one release and one run. Once its context ends, no request gets through: the release
// stays as if the controller had been killed, and Helm can neither call it failed nor undo anything.
type session struct {
	ctx    context.Context
	end    context.CancelCauseFunc
	client kubernetes.Interface
	helm   *action.Configuration
	guard  *guard
	log    *slog.Logger

	namespace, name string
	timeout         time.Duration
	force           bool
	history         history
}

type opener func(ctx context.Context, namespace string) (*session, error)

// equip gives the session its clients. Helm's own log is dropped, as it quotes the objects.
func (s *session) equip(client kubernetes.Interface, objects kube.Interface) {
	s.client, s.guard = client, &guard{Interface: objects, session: s}
	s.helm = action.NewConfiguration(action.ConfigurationSetLogger(slog.DiscardHandler))
	secrets := driver.NewSecrets(client.CoreV1().Secrets(s.namespace))
	secrets.SetLogger(slog.DiscardHandler)
	s.helm.KubeClient, s.helm.Releases = s.guard, storage.Init(secrets)
}

// connection is shared by the sessions of a term, and made for the first.
type connection struct {
	config *rest.Config

	mu        sync.Mutex
	transport http.RoundTripper
}

func (c *connection) open(ctx context.Context, namespace string) (_ *session, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.transport == nil {
		if c.transport, err = rest.TransportFor(c.config); err != nil {
			return nil, err
		}
	}
	s := &session{namespace: namespace}
	s.ctx, s.end = context.WithCancelCause(ctx)
	config := &rest.Config{
		Host: c.config.Host, UserAgent: c.config.UserAgent, QPS: c.config.QPS, Burst: c.config.Burst,
		Transport: fence{s, c.transport}, WarningHandler: rest.NoWarnings{},
	}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		s.end(err)
		return nil, err
	}
	kinds := memory.NewMemCacheClient(client.Discovery())
	getter := clientGetter{config, kinds, restmapper.NewDeferredDiscoveryRESTMapper(kinds)}
	objects := kube.New(getter)
	objects.Namespace = namespace
	objects.SetLogger(slog.DiscardHandler)
	s.equip(client, boundClient{objects, s})
	s.helm.RESTClientGetter = getter
	return s, nil
}

func (c *connection) close() { utilnet.CloseIdleConnectionsFor(c.transport) }

// boundClient ends its waits with the session.
type boundClient struct {
	*kube.Client
	session *session
}

func (c boundClient) GetWaiter(strategy kube.WaitStrategy) (kube.Waiter, error) {
	return c.GetWaiterWithOptions(strategy, kube.WithWaitContext(c.session.ctx))
}

// fence ends all requests with the session, since Helm's have no context. It also ends the session
// when the API server goes away, which says nothing about the chart.
type fence struct {
	session *session
	next    http.RoundTripper
}

func (f fence) RoundTrip(request *http.Request) (*http.Response, error) {
	if f.session.ctx.Err() != nil {
		if request.Body != nil {
			_ = request.Body.Close() // It was only read.
		}
		return nil, context.Canceled
	}
	ctx, cancel := context.WithCancel(request.Context())
	context.AfterFunc(f.session.ctx, cancel)
	response, err := f.next.RoundTrip(request.WithContext(ctx))
	if err != nil && ctx.Err() == nil {
		f.session.end(fmt.Errorf("was interrupted, and will go on when the API server is back: %w", err))
	}
	return response, err
}

// clientGetter keeps Helm from reading kubeconfigs and from caching on disk.
type clientGetter struct {
	config *rest.Config
	kinds  discovery.CachedDiscoveryInterface
	mapper meta.RESTMapper
}

func (g clientGetter) ToRESTConfig() (*rest.Config, error) { return rest.CopyConfig(g.config), nil }

func (g clientGetter) ToDiscoveryClient() (discovery.CachedDiscoveryInterface, error) {
	return g.kinds, nil
}

func (g clientGetter) ToRESTMapper() (meta.RESTMapper, error) { return g.mapper, nil }

func (g clientGetter) ToRawKubeConfigLoader() clientcmd.ClientConfig {
	return clientcmd.NewDefaultClientConfig(clientcmdapi.Config{}, &clientcmd.ConfigOverrides{})
}
