package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"k8s.io/client-go/tools/clientcmd"

	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/lab"
	"atoll.dev/atoll/internal/lab/hostinit"
)

const apiForwardName = "API"

// hostPaths are those of a daemon that was given no --data-dir.
var hostPaths = layout.Paths{Data: layout.DefaultDataDir}

// Kubeconfig returns the administrator's kubeconfig, for use on the machine.
func Kubeconfig(l *lab.Lab) ([]byte, error) {
	forward, ok := apiForward(l)
	if !ok {
		return nil, fmt.Errorf("lab %s has no cluster yet; wait for `atoll lab up` to finish", l.Name())
	}
	config, err := clientcmd.LoadFromFile(kubeconfigFile(l))
	if err != nil {
		return nil, err
	}
	// The port is filled in last, since it changes if it was taken while the lab was off.
	for _, cluster := range config.Clusters {
		cluster.Server = "https://" + forward.Address().String()
	}
	return clientcmd.Write(*config)
}

func kubeconfigFile(l *lab.Lab) string { return filepath.Join(l.Dir(), "admin.conf") }

func apiForward(l *lab.Lab) (lab.Forward, bool) {
	forwards := l.Forwards()
	if i := slices.IndexFunc(forwards, func(f lab.Forward) bool { return f.Name == apiForwardName }); i >= 0 {
		return forwards[i], true
	}
	return lab.Forward{}, false
}

// offerAPI takes the kubeconfig from the first controller, and forwards a port to the controllers.
func offerAPI(ctx context.Context, l *lab.Lab, first *lab.Host, controllers []string) error {
	var kubeconfig []byte
	err := await(ctx, "the kubeconfig of "+first.Name(), func(ctx context.Context) (err error) {
		// Looking for the file is far cheaper than starting the executable.
		if _, err := os.Stat(first.Path(hostPaths.AdminKubeconfig())); err != nil {
			return err
		}
		kubeconfig, err = first.Output(ctx, hostinit.Executable, "kubeconfig", "admin")
		return err
	})
	if err != nil {
		return err
	}
	port, err := serverPort(kubeconfig)
	if err != nil {
		return fmt.Errorf("read the kubeconfig of %s: %w", first.Name(), err)
	}
	if err := durable.WriteFile(kubeconfigFile(l), kubeconfig, 0o600); err != nil {
		return err
	}
	_, err = l.AddForward(ctx, lab.Forward{Name: apiForwardName, AnyPort: true, Hosts: controllers, HostPort: port})
	return err
}

func serverPort(kubeconfig []byte) (uint16, error) {
	config, err := clientcmd.RESTConfigFromKubeConfig(kubeconfig)
	if err != nil {
		return 0, err
	}
	server, err := url.Parse(config.Host)
	if err != nil {
		return 0, err
	}
	port, err := strconv.ParseUint(server.Port(), 10, 16)
	if err != nil {
		return 0, errors.New("its server has no port")
	}
	return uint16(port), nil
}
