package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"atoll.dev/atoll/internal/controlplane/membership"
	"atoll.dev/atoll/internal/lab"
)

const (
	virtualIP = "192.0.2.200"
	// The config that gives the controllers that address.
	withVirtualIP = "network: {controlPlaneLoadBalancing: {enabled: true, keepalived: {vrrpInstances: [{virtualIPs: [" + virtualIP + "/24], authPass: s1te}]}}}"
)

// plant is a cluster of several controllers and two workers that serve the sample, with a virtual IP.
type plant struct {
	cluster
	site                 site
	controllers, workers []host
	outsider             host
	// database is the host of a datastore that is not on the controllers, and process the name of its server if a fault may kill that.
	database []host
	process  string
	// kubeconfig is the administrator's, and config the controllers', in which SELF and PEERS stand for their addresses.
	kubeconfig, config string
	// flags holds those of each controller that has any.
	flags map[string][]string
}

func newPlant(t testing.TB, kind store, prepare ...func(*plant)) *plant {
	t.Helper()
	p := &plant{site: newSite(t)}
	add := func(prefix string, count int) (hosts []host) {
		for i := range count {
			h := p.site.host(t, lab.HostSpec{Name: fmt.Sprint(prefix, i+1), RestartDaemon: true})
			h.ownDaemon = true
			hosts = append(hosts, h)
		}
		return hosts
	}
	p.controllers, p.workers, p.outsider = add("c", kind.controllers), add("w", 2), p.site.host(t, lab.HostSpec{Name: "outsider"})
	storage := map[bool]string{true: "{type: kine}", false: "{type: etcd}"}[kind.controllers == 1]
	if kind.serve != nil {
		p.database = make([]host, 1)
		storage, p.database[0], p.process = kind.serve(t, p.site, p.controllers)
	}
	p.config = fmt.Sprintf("spec: {storage: %s, %s}", storage, withVirtualIP)
	for _, change := range prepare {
		change(p)
	}
	p.configure(t, p.controllers[0])
	p.cluster = found(t, p.controllers[0], append([]string{"controller"}, p.flags["c1"]...)...)
	p.kubeconfig = p.controller.atoll(t, "kubeconfig", "admin")
	for _, c := range p.controllers[1:] {
		p.enlist(t, c)
	}
	p.join(t, p.workers...)
	awaitHealthy(t, p.controllers...)
	if len(p.workers) > 0 {
		p.deployWeb(t)
	}
	return p
}

func (p *plant) configure(t testing.TB, c host) {
	t.Helper()
	var peers []string
	for _, other := range without(p.controllers, c) {
		peers = append(peers, other.Address().String())
	}
	c.write(t, configFile, strings.NewReplacer("SELF", c.Address().String(), "PEERS", strings.Join(peers, ", ")).Replace(p.config))
}

// enlist starts a further controller.
func (p *plant) enlist(t testing.TB, c host) {
	t.Helper()
	p.configure(t, c)
	c.write(t, tokenFile, p.token(t, "--role=controller"))
	c.start(t, append([]string{"controller", "--token-file", tokenFile}, p.flags[c.Name()]...)...)
}

func (p *plant) hosts() []host { return slices.Concat(p.controllers, p.workers) }

// via returns the administrator's client of an address, as seen from a host.
func (p *plant) via(t testing.TB, from host, address string) kubernetes.Interface {
	t.Helper()
	config := from.restConfig(t, p.kubeconfig)
	config.Host = "https://" + address
	return clientFor(t, config)
}

// through returns the cluster as one controller serves it.
func (p *plant) through(t testing.TB, c host) cluster {
	return cluster{c, p.via(t, c, c.Address().String()+":6443")}
}

const balancerAddress = "127.0.0.1:7443"

func (h host) holds(address string) (holds bool) {
	_ = h.InNetwork(func() error {
		addresses, err := net.InterfaceAddrs()
		holds = slices.ContainsFunc(addresses, func(a net.Addr) bool { return strings.HasPrefix(a.String(), address+"/") })
		return err
	})
	return holds
}

// holder returns the one out of some controllers that has the virtual IP, and answers there.
func (p *plant) holder(t testing.TB, among ...host) (host, error) {
	holders := slices.DeleteFunc(slices.Clone(among), func(h host) bool { return !h.holds(virtualIP) })
	if len(holders) != 1 {
		return host{}, fmt.Errorf("%d controllers hold the virtual IP", len(holders))
	}
	return holders[0], ready(t.Context(), p.via(t, p.outsider, virtualIP+":6443"))
}

func (p *plant) awaitHolder(t testing.TB, among ...host) (holder host) {
	t.Helper()
	eventually(t, func() (err error) {
		holder, err = p.holder(t, among...)
		return err
	})
	return holder
}

// ready leaves no connection behind.
func ready(ctx context.Context, client kubernetes.Interface) error {
	api, _ := client.CoreV1().RESTClient().(*rest.RESTClient)
	defer utilnet.CloseIdleConnectionsFor(api.Client.Transport)
	return api.Get().AbsPath("/readyz").Timeout(3 * time.Second).MaxRetries(0).Do(ctx).Error()
}

func (h host) members(t testing.TB) (list membership.List, err error) {
	output, err := h.try(t, "etcd", "member-list", "--details")
	if err != nil {
		return list, fmt.Errorf("%w: %s", err, output)
	}
	return list, json.Unmarshal([]byte(output), &list)
}

// voters fails unless etcd has a vote at the address of each of the controllers, and no other member.
func voters(t testing.TB, controllers ...host) error {
	list, err := controllers[0].members(t)
	if err != nil {
		return err
	}
	for _, c := range controllers {
		if m, found := list.At(c.Address().String()); !found || m.Learner || !m.Reachable || !list.Quorum || len(list.Members) != len(controllers) {
			return fmt.Errorf("looking for %s among %d voters, the members are %+v", c.Name(), len(controllers), list.Members)
		}
	}
	return nil
}

func awaitVoters(t testing.TB, controllers ...host) {
	t.Helper()
	eventually(t, func() error { return voters(t, controllers...) })
}

func without(hosts []host, gone ...host) []host {
	return slices.DeleteFunc(slices.Clone(hosts), func(h host) bool {
		return slices.ContainsFunc(gone, func(other host) bool { return other.Name() == h.Name() })
	})
}

// cut switches hosts off, and boot on again.
func cut(t testing.TB, hosts ...host) {
	t.Helper()
	for _, h := range hosts {
		must(t, h.Stop())
	}
}

func boot(t testing.TB, hosts ...host) {
	t.Helper()
	for _, h := range hosts {
		must(t, h.Start(t.Context()))
	}
}

// put replaces or creates a ConfigMap, and repeats no request.
func put(ctx context.Context, client kubernetes.Interface, name, value string) error {
	object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{"value": value}}
	send := func(request *rest.Request) error {
		return request.UseProtobufAsDefault().Namespace(namespace).Resource("configmaps").Body(object).MaxRetries(0).Do(ctx).Error()
	}
	err := send(client.CoreV1().RESTClient().Put().Name(name))
	if apierrors.IsNotFound(err) {
		return send(client.CoreV1().RESTClient().Post())
	}
	return err
}

func awaitWrite(t testing.TB, client kubernetes.Interface, name, value string) {
	t.Helper()
	eventually(t, func() error { return put(t.Context(), client, name, value) })
}

func valueOf(t testing.TB, client kubernetes.Interface, name string) (value string) {
	t.Helper()
	eventually(t, func() error {
		object, err := client.CoreV1().ConfigMaps(namespace).Get(t.Context(), name, metav1.GetOptions{})
		if err == nil {
			value = object.Data["value"]
		}
		return err
	})
	return value
}

// mountDisk gives the host a file system of its own at path, until it is switched off.
func (h host) mountDisk(t testing.TB, path, size string) {
	t.Helper()
	must(t, h.InMounts(func() error {
		return errors.Join(os.MkdirAll(path, 0o755), unix.Mount("disk", path, "tmpfs", 0, "mode=755,size="+size))
	}))
}

// block drops the host's packets that match, such as "ip saddr 192.0.2.10", until lift is called.
func (h host) block(t testing.TB, incoming, outgoing string) (lift func()) {
	t.Helper()
	h.nft(t, fmt.Sprintf(`table ip fault {
		chain in { type filter hook prerouting priority -400; %s drop; }
		chain out { type filter hook postrouting priority 400; %s drop; }
	}`, incoming, outgoing))
	return func() { h.nft(t, "delete table ip fault") }
}

func (h host) partFrom(t testing.TB, other host) (lift func()) {
	t.Helper()
	return h.block(t, "ip saddr "+other.Address().String(), "ip daddr "+other.Address().String())
}

// steps runs parts of a test that build on each other, until one fails.
func steps(t *testing.T) func(name string, run func(*testing.T)) {
	return func(name string, run func(*testing.T)) {
		if !t.Failed() {
			t.Run(name, run)
		}
	}
}
