package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/lab"
	"atoll.dev/atoll/internal/lab/hostinit"
)

// role is the daemon's command, and the role of its join token.
type role string

const (
	controllerRole role = "controller"
	workerRole     role = "worker"

	enableWorker = "--enable-worker"
	tokenFile    = "/etc/k0s/k0stoken"
)

// KubeletArgs are for every node in a lab. The hosts share the machine's disk: by percentages,
// a large one that is nearly full would get pods evicted and images deleted for good.
const KubeletArgs = "--eviction-hard=memory.available<100Mi,nodefs.available<256Mi,imagefs.available<256Mi " +
	"--image-gc-high-threshold=100 --image-gc-low-threshold=99"

// Up makes a lab and returns once its cluster can run pods. If it fails, is
// cancelled or is killed, the lab is removed. It reports its steps to progress.
func Up(ctx context.Context, spec Spec, progress io.Writer) (*lab.Lab, error) {
	p, err := spec.plan()
	if err != nil {
		return nil, err
	}
	l, err := lab.Create(ctx, lab.Spec{Name: spec.Name, Executable: spec.Executable, Egress: spec.Egress, Ephemeral: true})
	if err != nil {
		return nil, err
	}
	// Loading the module would send the machine's own bridges through its firewall, so that is the user's choice.
	if _, err := os.Stat("/proc/sys/net/bridge"); err != nil && !p.ownCNI {
		fmt.Fprintln(progress, "Warning: pods cannot reach Services on their own node until you run `sudo modprobe br_netfilter`")
	}
	b := builder{plan: p, lab: l, progress: progress}
	err = watchingDaemons(ctx, l, b.build)
	if err == nil {
		err = l.Keep(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, l.Down())
	}
	return l, nil
}

type builder struct {
	*plan
	lab      *lab.Lab
	progress io.Writer
	// first is the controller that founded the cluster.
	first *lab.Host
}

func (b *builder) build(ctx context.Context) error {
	// Ports come first, since one that is taken should not cost a wait for the cluster.
	for _, p := range b.Publish {
		forward := lab.Forward{Name: "NodePort", Port: p.Port, AnyPort: p.Port == 0, Hosts: b.nodes(), HostPort: p.NodePort}
		if _, err := b.lab.AddForward(ctx, forward); err != nil {
			return err
		}
	}
	for _, name := range b.controllers {
		if err := b.addController(ctx, name); err != nil {
			return err
		}
	}
	for _, name := range b.workers {
		if _, err := b.addHost(ctx, workerRole, name); err != nil {
			return err
		}
	}
	if b.ownCNI {
		fmt.Fprintln(b.progress, "Waiting for the nodes to register; they become Ready once you install a pod network")
	} else {
		fmt.Fprintln(b.progress, "Waiting for the nodes to be Ready")
	}
	return awaitNodes(ctx, b.lab, b.nodes(), !b.ownCNI)
}

// addController waits for the controller's API, because etcd admits one new member at a time.
func (b *builder) addController(ctx context.Context, name string) error {
	host, err := b.addHost(ctx, controllerRole, name)
	if err != nil {
		return err
	}
	if b.first == nil {
		b.first = host
		if err := offerAPI(ctx, b.lab, host, b.controllers); err != nil {
			return err
		}
	}
	return awaitController(ctx, b.lab, host)
}

func (b *builder) addHost(ctx context.Context, r role, name string) (*lab.Host, error) {
	host, err := b.lab.AddHost(ctx, lab.HostSpec{Name: name, RestartDaemon: true})
	if err != nil {
		return nil, err
	}
	fmt.Fprintf(b.progress, "Starting %s at %s\n", name, host.Address())
	args := []string{string(r)}
	if r == controllerRole && b.config != nil {
		// It may hold the password of a database or a chart repository.
		if err := host.WriteFile(layout.DefaultConfigFile, b.config, 0o600); err != nil {
			return nil, err
		}
	}
	if b.first != nil {
		token, err := b.first.Output(ctx, hostinit.Executable, "token", "create", "--role", string(r), "--expiry", "1h", "--wait")
		if err != nil {
			return nil, err
		}
		if err := host.WriteFile(tokenFile, token, 0o600); err != nil {
			return nil, err
		}
		args = append(args, "--token-file="+tokenFile)
	}
	if b.runsPods(name) {
		if r == controllerRole {
			args = append(args, enableWorker, "--no-taints")
		}
		args = append(args, "--kubelet-extra-args="+KubeletArgs)
	}
	return host, host.StartDaemon(ctx, args...)
}

// Start boots all the hosts of a lab and waits for the API to answer.
func Start(ctx context.Context, l *lab.Lab) error {
	// Controllers need each other for a quorum, so none is waited for alone.
	for _, host := range l.Hosts() {
		if err := host.Start(ctx); err != nil {
			return err
		}
	}
	if _, ok := apiForward(l); !ok {
		return nil
	}
	return watchingDaemons(ctx, l, func(ctx context.Context) error { return awaitAPI(ctx, l) })
}

// isNode reports whether a host's daemon runs pods.
func isNode(host *lab.Host) bool {
	args := host.DaemonArgs()
	return slices.Contains(args, string(workerRole)) || slices.Contains(args, enableWorker) || slices.Contains(args, "--single")
}
