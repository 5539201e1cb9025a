package clustercmd

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"sigs.k8s.io/yaml"

	k0s "atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/internal/clusterfile"
)

type initFlags struct {
	name, user, keyPath string
	controllers         int
	withConfig          bool
}

func newInit() *cobra.Command {
	var f initFlags
	cmd := &cobra.Command{
		Use:   "init [[USER@]ADDRESS[:PORT]...]",
		Short: "Print a cluster file for some hosts, named here or on standard input",
		Example: "  atoll cluster init root@192.0.2.10 root@192.0.2.11 > k0sctl.yaml\n" +
			"  atoll cluster init -C 3 < hosts.txt > k0sctl.yaml",
		RunE: func(cmd *cobra.Command, args []string) error {
			addresses, err := hostAddresses(args, cmd.InOrStdin())
			if err != nil {
				return err
			}
			text, err := f.clusterFile(addresses)
			if err == nil {
				_, err = cmd.OutOrStdout().Write(text)
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&f.withConfig, "k0s", false, "also print the default k0s config")
	flags.StringVarP(&f.name, "cluster-name", "n", v1beta1.Default().Metadata.Name, "name of the cluster")
	flags.IntVarP(&f.controllers, "controller-count", "C", 1, "how many of the first hosts are controllers")
	flags.StringVarP(&f.user, "user", "u", "", "SSH user of the hosts that name none")
	flags.StringVarP(&f.keyPath, "key-path", "i", "", "SSH private key")
	return cmd
}

// hostAddresses reads standard input only without arguments, so that a script's open pipe cannot hold it up.
func hostAddresses(args []string, stdin io.Reader) ([]string, error) {
	if file, ok := stdin.(*os.File); len(args) > 0 || ok && term.IsTerminal(int(file.Fd())) {
		return args, nil
	}
	var addresses []string
	lines := bufio.NewScanner(stdin)
	for lines.Scan() {
		line, _, _ := strings.Cut(strings.TrimPrefix(lines.Text(), "\ufeff"), "#")
		addresses = append(addresses, strings.Fields(line)...)
	}
	return addresses, lines.Err()
}

func (f initFlags) clusterFile(addresses []string) ([]byte, error) {
	if f.controllers < 1 {
		return nil, fmt.Errorf("--controller-count is %d, and a cluster needs a controller; give 1 or more", f.controllers)
	}
	if len(addresses) == 0 {
		// Addresses reserved for examples, which are no one's machines.
		const first, last = 10, 254
		for i := first; i <= min(first+f.controllers, last); i++ {
			addresses = append(addresses, "192.0.2."+strconv.Itoa(i))
		}
	}
	if f.controllers > len(addresses) {
		return nil, fmt.Errorf("--controller-count is %d, but only %d hosts are named; name more, or lower it", f.controllers, len(addresses))
	}
	cluster := &v1beta1.Cluster{APIVersion: v1beta1.APIVersion, Kind: v1beta1.ClusterKind, Metadata: v1beta1.Metadata{Name: f.name}}
	for i, address := range addresses {
		ssh, err := f.connection(address)
		if err != nil {
			return nil, err
		}
		host := v1beta1.Host{Role: v1beta1.RoleWorker, SSH: ssh}
		if i < f.controllers {
			host.Role = v1beta1.RoleController
		}
		// Without a worker, nothing else would run pods.
		if f.controllers == len(addresses) {
			host.Role, host.NoTaints = v1beta1.RoleControllerWorker, true
		}
		cluster.Spec.Hosts = append(cluster.Spec.Hosts, host)
	}
	if f.withConfig {
		config, err := yaml.Marshal(k0s.Default().ForPrinting(false))
		if err != nil {
			return nil, err
		}
		if cluster.Spec.K0s.Config, err = yaml.YAMLToJSON(config); err != nil {
			return nil, err
		}
	}
	if _, err := clusterfile.New(cluster, nil); err != nil {
		return nil, fmt.Errorf("these hosts make no valid cluster file:\n%w", err)
	}
	text, err := yaml.Marshal(cluster)
	return []byte(strings.ReplaceAll(string(text), "$", "$$")), err
}

func (f initFlags) connection(text string) (*v1beta1.SSH, error) {
	// A user's name may hold an "@" itself.
	at := strings.LastIndex(text, "@")
	ssh := &v1beta1.SSH{Address: text[at+1:], User: cmp.Or(text[:max(at, 0)], f.user), KeyPath: f.keyPath}
	if host, port, err := net.SplitHostPort(ssh.Address); err == nil {
		number, err := strconv.ParseUint(port, 10, 16)
		if err != nil || number == 0 {
			return nil, fmt.Errorf("%q has no valid port; write [USER@]ADDRESS[:PORT]", text)
		}
		ssh.Address, ssh.Port = host, int(number)
	}
	ssh.Address = strings.Trim(ssh.Address, "[]")
	return ssh, nil
}
