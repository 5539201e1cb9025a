package support

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"strings"

	"github.com/vishvananda/netlink"
	"sigs.k8s.io/yaml"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/clusterfile"
	"atoll.dev/atoll/internal/cmdline"
	"atoll.dev/atoll/internal/controlplane/admin"
	"atoll.dev/atoll/internal/host/address"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/host/preflight"
	"atoll.dev/atoll/internal/host/service"
	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/status"
	"atoll.dev/atoll/internal/version"
)

// node is this host, as far as it could be read before the parts are.
type node struct {
	Options
	scrubber scrubber

	service    service.State
	serviceErr error
	// config is nil on a worker.
	config    *v1beta1.ClusterConfig
	configErr error
}

func (n *node) isController() bool {
	_, err := os.Stat(n.Paths.ClusterFile())
	return err == nil
}

// prepare learns the node's secrets, so that they are found wherever they turn up.
func (n *node) prepare(ctx context.Context) {
	n.service, n.serviceErr = service.Show(ctx)
	for i, variable := range n.service.Environment {
		name, value, _ := strings.Cut(variable, "=")
		if !clusterfile.HarmlessVariable(name, value) {
			n.scrubber.learn(value)
			n.service.Environment[i] = name + "=" + hidden
		}
	}
	stored, _ := cmdline.Value(n.service.Args, "config")
	file := cmp.Or(n.Config, stored, layout.DefaultConfigFile)
	if text, err := os.ReadFile(file); err == nil {
		// The file itself is never included: one that does not parse cannot be searched for secrets.
		if n.config, _, n.configErr = v1beta1.Parse(file, text, v1beta1.IPv6SingleStack); n.config != nil {
			n.scrubber.learnConfig(n.config)
		}
	} else if n.Config != "" || stored != "" {
		n.configErr = err
	}
	var running v1beta1.ClusterConfig
	if text, err := os.ReadFile(n.Paths.RunningConfig()); err == nil && yaml.Unmarshal(text, &running) == nil {
		n.config = &running
		n.scrubber.learnConfig(n.config)
	}
}

func (n *node) parts() []part {
	file := func(path string) func(context.Context) (string, error) {
		return func(context.Context) (string, error) {
			data, err := os.ReadFile(path)
			if errors.Is(err, fs.ErrNotExist) {
				return "", nil
			}
			return string(data), err
		}
	}
	return []part{
		{"version.txt", func(context.Context) (string, error) { return version.Atoll() + "\n", nil }},
		{"status.yaml", func(ctx context.Context) (string, error) { return asYAML(admin.Status(ctx, n.Paths)) }},
		{"components.yaml", func(ctx context.Context) (string, error) {
			return asYAML(status.Components(ctx, n.Paths.StatusSocket, math.MaxInt))
		}},
		{"config.yaml", n.redactedConfig},
		{"service.yaml", func(context.Context) (string, error) { return asYAML(n.service, n.serviceErr) }},
		{"daemon.log", n.log},
		{"certificates.yaml", func(context.Context) (string, error) { return asYAML(pki.List(n.Paths.PKI())) }},
		{"sysinfo.yaml", func(context.Context) (string, error) {
			_, notJoined := os.Stat(n.Paths.KubeletKubeconfig())
			return asYAML(preflight.Run(preflight.Options{Controller: n.isController(), Worker: notJoined == nil, DataDir: n.Paths.Data}), nil)
		}},
		{"network.txt", describeNetwork},
		{"cluster.json", file(n.Paths.ClusterFile())},
		{"controllers.json", file(n.Paths.ControllersFile())},
		{"worker-profile.yaml", file(n.Paths.WorkerProfile())},
	}
}

func (n *node) redactedConfig(context.Context) (string, error) {
	if n.config == nil {
		return "", n.configErr
	}
	text, err := asYAML(n.config.Redacted(), nil)
	return text, errors.Join(err, n.configErr)
}

func (n *node) log(ctx context.Context) (string, error) {
	if n.LogFile != "" {
		return lastLines(n.LogFile, n.LogLines)
	}
	s, err := service.Find()
	if errors.Is(err, service.ErrNotInstalled) {
		return "", errors.New("the daemon is no service, so its log is wherever you sent its output; name that with --log-file")
	} else if err != nil {
		return "", err
	}
	return s.Log(ctx, n.LogLines)
}

func lastLines(path string, count int) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	var lines []string
	for reader := bufio.NewReader(file); err == nil; {
		var line string
		if line, err = reader.ReadString('\n'); line != "" {
			lines = append(lines[max(0, len(lines)-count+1):], line)
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return strings.Join(lines, ""), err
}

func describeNetwork(context.Context) (string, error) {
	var text strings.Builder
	network, err := address.Observe()
	for _, local := range network.Addresses {
		fmt.Fprintf(&text, "address %s on %s (index %d), MTU %d, up: %t\n", local.Prefix, local.Interface, local.Index, local.MTU, local.Up)
	}
	routes, routesErr := address.Dump(func() ([]netlink.Route, error) { return netlink.RouteList(nil, netlink.FAMILY_ALL) })
	for _, route := range routes {
		fmt.Fprintf(&text, "route %s via %s on index %d\n", address.Prefix(route.Dst), route.Gw, route.LinkIndex)
	}
	return text.String(), errors.Join(err, routesErr)
}
