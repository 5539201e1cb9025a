package k3s

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"atoll.dev/atoll/internal/rollout"
	"atoll.dev/atoll/internal/rollout/kube"
)

const (
	etcdLabel         = "node-role.kubernetes.io/etcd"
	removeAnnotation  = "etcd.k3s.cattle.io/remove"
	removedAnnotation = "etcd.k3s.cattle.io/removed-node-name"
)

// Token names this server's CA too, so that the new host can tell it from an impostor. K3s needs it at every start, so it is never revoked.
func (n *node) Token(ctx context.Context, forController bool, _ time.Duration) (string, func(context.Context) error, error) {
	told, toldErr := n.readJoining(ctx)
	config, configErr := n.script(ctx, `cat "$1"`, n.host.ConfigPath())
	file, j := "agent-token", joining{}
	if forController {
		file, j.AgentToken = "token", told.AgentToken
	}
	token, err := n.script(ctx, `cat "$1/server/$2"`, n.dataDir, file)
	if err := errors.Join(toldErr, configErr, err); err != nil {
		return "", nil, err
	}
	spec, err := parseConfig([]byte(config))
	j.Server, j.Token = "https://"+net.JoinHostPort(spec.API.Address, fmt.Sprint(apiPort)), token
	return string(j.encode()), func(context.Context) error { return nil }, err
}

// Kubeconfig has the server's own address in the place of the loopback one.
func (n *node) Kubeconfig(ctx context.Context) ([]byte, error) {
	kubeconfig, err := n.script(ctx, `cat "$1"`, kubeconfigFile)
	config, _ := n.script(ctx, `cat "$1"`, n.host.ConfigPath())
	if spec, _ := parseConfig([]byte(config)); spec.API.Address != "" {
		kubeconfig = strings.Replace(kubeconfig, "https://127.0.0.1:", "https://"+spec.API.Address+":", 1)
	}
	return []byte(kubeconfig), err
}

func (n *node) DialAPI(ctx context.Context) (net.Conn, error) {
	return n.conn.DialContext(ctx, "tcp", fmt.Sprint("127.0.0.1:", apiPort))
}

func (n *node) api(ctx context.Context) (*kube.Client, error) {
	kubeconfig, err := n.Kubeconfig(ctx)
	if err != nil {
		return nil, err
	}
	return kube.Connect(kubeconfig, n.DialAPI)
}

// Members are the Nodes that K3s has marked, as it removes a member by its Node.
func (n *node) Members(ctx context.Context, api *kube.Client) (members []rollout.Member, err error) {
	nodes, err := api.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: etcdLabel + "=true"})
	if err != nil {
		return nil, err
	}
	for _, server := range nodes.Items {
		if server.Annotations[removedAnnotation] == "" {
			address := kube.Summarise(&server).Address
			// A Node stays Ready for a while after its host has died.
			members = append(members, rollout.Member{Name: server.Name, Seat: server.Name, Address: address, Alive: n.dial(ctx, netip.AddrPortFrom(address, apiPort)) == nil})
		}
	}
	return members, nil
}

func (n *node) Dismiss(ctx context.Context, member rollout.Member) error {
	api, err := n.api(ctx)
	if err != nil {
		return err
	}
	return kube.Until(ctx, 2*time.Minute, func(ctx context.Context) error {
		server, err := api.CoreV1().Nodes().Get(ctx, member.Seat, metav1.GetOptions{})
		switch {
		// The deletion of a Node removes its member too.
		case apierrors.IsNotFound(err), err == nil && server.Annotations[removedAnnotation] != "":
			return nil
		case err == nil && server.Annotations[removeAnnotation] != "true":
			err = api.EditNode(ctx, member.Seat, func(node *corev1.Node) { metav1.SetMetaDataAnnotation(&node.ObjectMeta, removeAnnotation, "true") })
		}
		return errors.Join(fmt.Errorf("K3s has not removed the etcd member of %s", member.Seat), err)
	})
}

// Migrate is never called, as every server has etcd from the start.
func (n *node) Migrate(context.Context) error { return errOnlyAtoll }
