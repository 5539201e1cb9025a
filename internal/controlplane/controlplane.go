// Package controlplane makes a host a controller: keys, datastore, the Kubernetes servers, and what joins nodes to them.
package controlplane

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/controlplane/datastore"
	"atoll.dev/atoll/internal/controlplane/identity"
	"atoll.dev/atoll/internal/controlplane/joinapi"
	"atoll.dev/atoll/internal/controlplane/keys"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/kubewatch"
	"atoll.dev/atoll/internal/nodeapi"
	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/pki/token"
	"atoll.dev/atoll/internal/supervise"
)

// Options are a controller's settings.
type Options struct {
	Paths layout.Paths
	// Config has been through Complete.
	Config *v1beta1.ClusterConfig
	// Hostname names a new controller. One that has run keeps the name it had.
	Hostname string
	// Token is called only when this host belongs to no cluster yet. It is nil to found one.
	Token func() (token.Token, error)

	// DynamicConfig takes the cluster-wide settings from the ClusterConfig object.
	DynamicConfig         bool
	Single                bool
	Disabled              component.Disabled
	LogLevels             component.LogLevels
	ControllerManagerArgs []string
	APIServerStopTimeout  time.Duration
	// Backups serves the nodes that keep copies.
	Backups nodeapi.Backups
	// TakeBackup takes one before an update, and returns its path.
	TakeBackup func(context.Context) (string, error)
}

// Plane is this host's control plane.
type Plane struct {
	Options
	spec        v1beta1.ClusterSpec
	pki         keys.Dir
	users       accounts
	record      record
	hosts       []string
	authorities keys.Authorities
	// fromObject says that spec came from the ClusterConfig object while the controller ran.
	fromObject bool

	// founded says that this start has made the cluster's keys.
	founded bool
	// lostFiles is set when the member must be fetched anew before it can start.
	lostFiles error

	client  kubernetes.Interface
	objects dynamic.Interface
	members *datastore.Members
}

// Prepare does everything short of starting a process: it founds or joins the
// cluster if need be, checks what is on disk, and issues the certificates.
func Prepare(ctx context.Context, g *supervise.Group, o Options) (*Plane, error) {
	p := &Plane{Options: o, spec: o.Config.Spec, pki: keys.Dir(o.Paths.PKI())}
	p.users = p.chooseAccounts(g.Log)
	if p.removed() {
		return nil, datastore.ErrRemoved
	}
	var err error
	if p.record, err = p.loadRecord(); err != nil {
		return nil, err
	}
	if err := errors.Join(p.checkRecord(), p.checkPorts(ctx)); err != nil {
		return nil, err
	}
	if err := p.enterCluster(ctx, g); err != nil {
		return nil, err
	}
	if p.authorities, err = p.pki.Load(p.managesEtcd(), p.users.apiServer); err != nil {
		return nil, err
	}
	if p.DynamicConfig {
		p.spec = p.recallSettings(ctx)
	}
	if p.hosts, err = p.apiHosts(); err != nil {
		return nil, err
	}
	if err := p.issueCertificates(); err != nil {
		return nil, err
	}
	var clientErr, objectsErr error
	p.client, clientErr = kubernetes.NewForConfig(p.credential("admin").REST())
	p.objects, objectsErr = dynamic.NewForConfig(p.credential("admin").REST())
	return p, errors.Join(clientErr, objectsErr, p.saveRecord())
}

// Name is the controller's lasting name.
func (p *Plane) Name() string { return p.record.Name }

// ClusterID is known once the control plane has started.
func (p *Plane) ClusterID() string { return p.record.ClusterID }

// HasPeers reports whether the cluster had other controllers when this one last heard of it. One that has not heard yet assumes so.
func (p *Plane) HasPeers() bool { return len(p.known().All) != 1 }

// Start brings the control plane up, and returns when its API works.
func (p *Plane) Start(ctx context.Context, g *supervise.Group) error {
	if err := p.startDatastore(ctx, g); err != nil {
		return err
	}
	revoked, err := p.guardAgainstRevoked(g)
	if err != nil {
		return err
	}
	running, refusing := newParts(p, g), g.Sub()
	defer refusing.Stop()
	if err := errors.Join(p.refuseTunnels(ctx, refusing), running.apiServer().use(ctx, p)); err != nil {
		return err
	}
	if p.startsEmpty() {
		serves := p.probeAPI("/api/v1/namespaces/" + metav1.NamespaceDefault)
		awaitQuickly(ctx, func(ctx context.Context) bool { return serves(ctx) == nil })
	} else if err := running.apiServer().process.Ready(ctx); err != nil {
		return err
	}
	// Before anything can be written that would be missed if the datastore were lost.
	if err := g.Until(ctx, recordComponent, p.announce); err != nil {
		return err
	}
	if err := p.finishRestore(ctx, g); err != nil {
		return err
	}
	refusing.Stop()
	running.nodes, running.records = kubewatch.Nodes(g, p.client), kubewatch.ConfigMaps(g, p.client, identity.Label, "")
	if p.DynamicConfig {
		err = p.followObject(ctx, g, running)
	} else {
		err = running.Keep(ctx)
	}
	if err != nil {
		return err
	}
	p.forgetDeparted(g, running.records)
	p.compareFlags(g, running.records)
	p.rememberControllers(g, running.records)
	revoked.Follow(g, p.client)
	if err := p.startJoinAPI(ctx, g); err != nil {
		return err
	}
	return p.holdVirtualIPs(ctx, g)
}

// announce learns the cluster's ID, and tells the cluster of this controller.
func (p *Plane) announce(ctx context.Context) error {
	system, err := p.client.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if err := p.recordClusterID(string(system.UID)); err != nil {
		return supervise.Permanent(err)
	}
	return p.register(ctx)
}

func (p *Plane) startJoinAPI(ctx context.Context, g *supervise.Group) error {
	if !p.admitsControllers() {
		return nil
	}
	listener, err := p.joinPort().Listen(ctx)
	if err != nil {
		return err
	}
	server := joinapi.Server{
		Log: g.Log.With("component", component.ControlAPI), Tokens: token.NewStore(p.client.CoreV1()),
		PKI: p.pki, Shape: p.shape(), Members: p.members,
	}
	tlsConfig := p.pki.Pair("k0s-api").ServerTLS()
	if p.members != nil {
		tlsConfig.ClientAuth, tlsConfig.ClientCAs = tls.VerifyClientCertIfGiven, p.authorities.Etcd.Pool()
	}
	g.Serve(tls.NewListener(listener, tlsConfig), server.Handler())
	return nil
}

// LocalURL is where this host's programs reach its API server.
func (p *Plane) LocalURL() string {
	return "https://" + net.JoinHostPort(cmp.Or(p.apiBindHost(), "127.0.0.1"), strconv.Itoa(p.spec.API.Port))
}

func (p *Plane) credential(name string) pki.Client {
	return pki.Client{Server: p.LocalURL(), CAFile: p.pki.CA().Cert, Pair: p.pki.Pair(name)}
}

// CertifyNode issues the certificates of the node on this controller, which needs no token.
func (p *Plane) CertifyNode(name string, addr netip.Addr, client, serving pki.Pair) error {
	lifetime := p.spec.API.CA.CertificatesExpireAfter.Duration
	return errors.Join(
		p.authorities.Cluster.Ensure(client, pki.NodeSubject(name), lifetime, daemonUser),
		p.authorities.Cluster.Ensure(serving, pki.NodeSubject(name, name, addr.String()), lifetime, daemonUser))
}

// PinNode reserves the name and address of the node on this controller. The API must be up.
func (p *Plane) PinNode(ctx context.Context, name string, addr netip.Addr, keyFingerprint string) error {
	registry := identity.Registry{Client: p.client}
	policy, err := registry.Policy(ctx, p.ranges())
	if err != nil {
		return err
	}
	pin, err := policy.Local(identity.Pin{Name: name, Key: keyFingerprint, Address: addr, Controller: p.Name()})
	if err != nil {
		return supervise.Permanent(err)
	}
	return registry.Assign(ctx, policy.Records, pin)
}
