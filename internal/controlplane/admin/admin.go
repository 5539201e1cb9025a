// Package admin does what an administrator asks of a controller from its command line.
package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"atoll.dev/atoll/internal/controlplane"
	"atoll.dev/atoll/internal/controlplane/keys"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/pki/token"
	"atoll.dev/atoll/internal/rollout/kube"
	"atoll.dev/atoll/internal/status"
)

// ErrRefused marks what this cluster will not do, however long one waits.
var ErrRefused = errors.New("no token was made")

// CreateToken makes a token on the running controller, and returns its text.
func CreateToken(ctx context.Context, paths layout.Paths, role token.Role, lifetime time.Duration) (string, error) {
	s, err := status.Get(ctx, paths.StatusSocket)
	if err != nil {
		return "", err
	}
	switch {
	case s.Role != status.Controller:
		return "", fmt.Errorf("%w: this host is a worker; run the command on a controller", ErrRefused)
	case s.SingleNode:
		return "", fmt.Errorf("%w: a --single cluster admits no other host; start a cluster that is to grow with --enable-worker --no-taints", ErrRefused)
	case role == token.Controller && !s.ClusterConfig.Spec.Storage.Joinable():
		return "", fmt.Errorf("%w: controllers cannot share SQLite; use etcd or a database server", ErrRefused)
	}
	server := controlplane.APIAddress(s.ClusterConfig.Spec.API)
	if role == token.Controller {
		server = controlplane.JoinAddress(s.ClusterConfig.Spec.API)
	}
	store, err := Tokens(paths)
	if err != nil {
		return "", err
	}
	ca, err := os.ReadFile(keys.Dir(paths.PKI()).CA().Cert)
	if err != nil {
		return "", err
	}
	t, err := token.New(role, "https://"+server, ca)
	if err != nil {
		return "", err
	}
	if err := store.Add(ctx, t, lifetime); err != nil {
		return "", Explain(err)
	}
	return t.Encode()
}

// Tokens returns the store of the cluster that this host is a controller of.
func Tokens(paths layout.Paths) (token.Store, error) {
	client, err := connect(paths)
	if err != nil {
		return token.Store{}, err
	}
	return token.NewStore(client.CoreV1()), nil
}

func connect(paths layout.Paths) (*kubernetes.Clientset, error) {
	config, err := RESTConfig(paths)
	if err != nil {
		return nil, err
	}
	return kubernetes.NewForConfig(config)
}

// API returns the administrator's client of the cluster that this host is a controller of.
func API(paths layout.Paths) (*kube.Client, error) {
	config, err := RESTConfig(paths)
	if err != nil {
		return nil, err
	}
	return kube.ForConfig(config)
}

// RESTConfig is the administrator's, for a command.
func RESTConfig(paths layout.Paths) (*rest.Config, error) {
	if err := checkController(paths); err != nil {
		return nil, err
	}
	config, err := clientcmd.BuildConfigFromFlags("", paths.AdminKubeconfig())
	if err != nil {
		return nil, err
	}
	config.Timeout, config.Proxy, config.WarningHandler = 15*time.Second, pki.Direct("").Proxy, rest.NoWarnings{}
	return config, nil
}

// Explain adds what to do to an error from the API.
func Explain(err error) error {
	var network net.Error
	if errors.As(err, &network) {
		return fmt.Errorf("the API does not answer; `atoll status` says why: %w", err)
	}
	return err
}

func checkController(paths layout.Paths) error {
	file, err := os.Open(paths.AdminKubeconfig())
	switch {
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%s is closed to this user; use sudo", paths.AdminKubeconfig())
	case err != nil:
		return fmt.Errorf("no controller has run with the data directory %s; run the command on one, or give --data-dir", paths.Data)
	}
	return file.Close()
}

// Table returns the first few thousand objects at a path of the API, in the columns that kubectl shows.
func Table(ctx context.Context, paths layout.Paths, path string) (*metav1.Table, error) {
	client, err := connect(paths)
	if err != nil {
		return nil, err
	}
	data, err := client.CoreV1().RESTClient().Get().AbsPath(path).Param("limit", "5000").
		SetHeader("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io").DoRaw(ctx)
	if err != nil {
		return nil, Explain(err)
	}
	table := &metav1.Table{}
	return table, json.Unmarshal(data, table)
}
