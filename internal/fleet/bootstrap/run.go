// Package bootstrap has the lifecycle engine of `cluster apply` work on a cluster's machines.
package bootstrap

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"slices"
	"time"

	"golang.org/x/crypto/ssh"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	k0s "atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/internal/airgap/kit"
	"atoll.dev/atoll/internal/clusterfile"
	"atoll.dev/atoll/internal/remote"
	"atoll.dev/atoll/internal/rollout"
	"atoll.dev/atoll/internal/rollout/atoll"
	"atoll.dev/atoll/internal/rollout/k3s"
)

// Host is a machine that has been logged in to.
type Host struct {
	v1alpha1.Make
	Name           string
	SSH            v1beta1.SSH
	Key            ssh.Signer `json:"-"`
	PrivateAddress string
	// Leaves has it removed. If it is Gone too, the cluster only forgets it.
	Leaves, Gone, AbandonVolumes bool
}

// Run is one cluster, as it is to be.
type Run struct {
	Cluster *v1alpha1.Cluster
	// Mark tells it from another manager's of the same name.
	Mark  string
	Hosts []Host
	Kit   *kit.Kit
	// Exists forbids founding it. Restore is the path of the backup to make it from, if any.
	Exists  bool
	Restore string

	// Atoll is the driver for that distribution.
	Atoll atoll.Driver
	// Doing and Notice are told how it goes, from many goroutines. Either may be nil.
	Doing, Notice func(host, text string)
}

// name is what the hosts record. It is the same for no other deployment.
func (r Run) name() string { return r.Cluster.Namespace + "." + r.Cluster.Name + "." + r.Mark }

// config is the k0s.yaml.
func (r Run) config() ([]byte, error) {
	spec := map[string]any{}
	if text := r.Cluster.Spec.Config; text != nil {
		if err := json.Unmarshal(text, &spec); err != nil {
			return nil, err
		}
	}
	if text := r.Cluster.Spec.VirtualIP; text != "" {
		virtual, err := netip.ParsePrefix(text)
		if err != nil {
			return nil, fmt.Errorf("the API's address %q is none; write it like 192.0.2.200/24", text)
		}
		// On most segments the last byte differs from that of each other cluster.
		last := virtual.Addr().As16()[15]
		instance := map[string]any{"virtualIPs": []any{text}, "virtualRouterID": int64(max(1, last)), "authPass": fmt.Sprintf("%.4x", sha256.Sum256([]byte(r.name())))}
		balancing := map[string]any{"enabled": true, "keepalived": map[string]any{"vrrpInstances": []any{instance}}}
		if _, own, _ := unstructured.NestedFieldNoCopy(spec, "network", "controlPlaneLoadBalancing"); own {
			return nil, errors.New("the config has its own controlPlaneLoadBalancing; give either that or the API's address")
		} else if err := unstructured.SetNestedField(spec, balancing, "network", "controlPlaneLoadBalancing"); err != nil {
			return nil, err
		}
	}
	return json.Marshal(map[string]any{"apiVersion": k0s.APIVersion, "kind": k0s.ClusterConfigKind, "spec": spec})
}

func (r Run) engine() (*rollout.Engine, error) {
	cluster := v1beta1.Default()
	cluster.Metadata.Name, cluster.Spec.Distribution = r.name(), v1beta1.Distribution(r.Cluster.Spec.Distribution)
	e := &rollout.Engine{Driver: r.Atoll, Report: reporter{r}, Options: rollout.Options{Operator: "the fleet", WaitLimit: 5 * time.Minute, Kit: r.Kit, Exists: r.Exists}}
	if cluster.Spec.Distribution == v1beta1.K3s {
		e.Driver = k3s.Driver{}
	}
	keys := map[string]ssh.Signer{}
	for _, h := range r.Hosts {
		host := v1beta1.Host{
			Hostname: h.Name, Role: v1beta1.Role(h.Role), NoTaints: h.NoTaints, InstallFlags: h.Flags,
			SSH: &h.SSH, PrivateAddress: h.PrivateAddress, Reset: h.Leaves, AbandonVolumes: h.Leaves && h.AbandonVolumes,
		}
		if h.Gone {
			// Its address may be another's by now.
			host.SSH, host.PrivateAddress, e.Gone = &v1beta1.SSH{Address: h.Name}, "", append(e.Gone, h.Name)
		}
		cluster.Spec.Hosts, keys[host.SSH.Address] = append(cluster.Spec.Hosts, host), h.Key
	}
	e.Dialer = &remote.Dialer{Key: func(address string) ssh.Signer { return keys[address] }}
	if r.Restore != "" {
		e.Restore = func() (io.ReadCloser, error) { return os.Open(r.Restore) }
	}
	config, err := r.config()
	if err == nil {
		e.File, err = clusterfile.New(cluster, config)
	}
	return e, err
}

// Check says what the engine would refuse of a cluster whose machines have those makes. It needs no machine.
func Check(driver atoll.Driver, cluster *v1alpha1.Cluster, makes []v1alpha1.Make) error {
	r := Run{Cluster: cluster, Atoll: driver}
	for i, made := range makes {
		name := fmt.Sprint("machine-", i)
		r.Hosts = append(r.Hosts, Host{Make: made, Name: name, SSH: v1beta1.SSH{Address: name}})
	}
	e, err := r.engine()
	if err != nil {
		return err
	}
	for _, h := range e.File.Cluster.Spec.Hosts {
		if _, err := e.Driver.Setup(rollout.Placement{Host: h, Address: netip.MustParseAddr("192.0.2.1"), Config: e.File.ConfigSource()}); err != nil {
			return fmt.Errorf("the flags of a %s: %w", h.Role, err)
		}
	}
	return nil
}

// Declaration stands for all that is asked of the hosts.
func (r Run) Declaration() string {
	hosts := slices.Clone(r.Hosts)
	for i, h := range hosts {
		hosts[i] = Host{Name: h.Name, Leaves: h.Leaves, AbandonVolumes: h.AbandonVolumes, Make: v1alpha1.Make{Role: h.Role, NoTaints: h.NoTaints, Flags: h.Flags}}
	}
	sum := sha256.New()
	// These types cannot fail.
	_ = json.NewEncoder(sum).Encode([]any{r.Cluster.Spec.Config, r.Cluster.Spec.VirtualIP, r.Kit.Contents, hosts})
	return fmt.Sprintf("%.8x", sum.Sum(nil))
}

// Apply converges the hosts.
func (r Run) Apply(ctx context.Context) error {
	e, err := r.engine()
	if err == nil {
		_, err = e.Apply(ctx)
	}
	return err
}

// With reaches the cluster through one controller that serves.
func (r Run) With(ctx context.Context, work func(*rollout.Access) error) error {
	e, err := r.engine()
	if err != nil {
		return err
	}
	access, err := e.Access(ctx)
	if err != nil {
		return err
	}
	defer access.Close()
	return work(access)
}

// ErrLeft means that a host was not wiped, and that trying again is of no use.
var ErrLeft = errors.New("it is left as it is")

// Wipe resets one host of a cluster that ends, if it is provably that cluster's.
func (r Run) Wipe(ctx context.Context, h Host) error {
	h.Leaves = true
	r.Hosts = []Host{h}
	e, err := r.engine()
	if err == nil {
		err = e.Reset(ctx, func(found []*rollout.HostFacts) error {
			if len(found) > 0 && found[0].Record.Cluster != r.name() {
				return fmt.Errorf("%w, as this cluster did not install it", ErrLeft)
			}
			return nil
		})
	}
	if refusal, refused := errors.AsType[*rollout.Refusal](err); refused {
		return fmt.Errorf("%w: %s", ErrLeft, refusal.Problems[0].Message)
	}
	return err
}

type reporter struct{ run Run }

func (p reporter) Doing(host, activity string) {
	if p.run.Doing != nil {
		p.run.Doing(host, activity)
	}
}

func (p reporter) Notice(host, text string) {
	if p.run.Notice != nil {
		p.run.Notice(host, text)
	}
}

func (reporter) Looking(_, _ string)       {}
func (reporter) Sent(_ string, _, _ int64) {}
func (reporter) Idle(_, _ string)          {}
