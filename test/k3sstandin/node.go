package main

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

func (c config) nodeArgs() ([]string, error) {
	kubelet := "--hostname-override=" + c.NodeName + " --node-ip=" + c.NodeIP
	for _, arg := range c.KubeletArg {
		kubelet += " --" + arg
	}
	tokenFile := c.inner() + ".token"
	args := []string{"worker", "--data-dir=" + c.inner(), "--kubelet-root-dir=/var/lib/kubelet", "--kubelet-extra-args=" + kubelet}
	for flag, values := range map[string]list{"--labels=": c.NodeLabel, "--taints=": c.NodeTaint} {
		for _, value := range values {
			args = append(args, flag+value)
		}
	}
	if c.Server != "" {
		token, err := c.join()
		if c.hasJoined() && err == nil && !c.isServer {
			// An agent of K3s goes to that server at each start, whichever others it has known.
			_, err = c.atoll("repoint", c.Server)
		} else if c.hasJoined() && !errors.As(err, &violation{}) {
			// Whom it first joined may be gone.
			token, err = "", nil
		}
		if err := errors.Join(err, write(tokenFile, []byte(token))); err != nil {
			return nil, err
		}
		args = append(args, "--token-file="+tokenFile)
	}
	if !c.isServer {
		return args, nil
	}
	sans, _ := json.Marshal(append(list{"127.0.0.1"}, c.TLSSAN...))
	args[0] = "controller"
	return append(args, "--enable-worker", "--no-taints", "--disable-components=metrics-server,autopilot", "--config="+c.inner()+".yaml"), write(c.inner()+".yaml", fmt.Appendf(nil,
		"spec: {api: {address: %q, sans: %s}, network: {podCIDR: %q, serviceCIDR: %q, clusterDomain: %q}, backup: {disabled: true}}", c.NodeIP, sans, c.ClusterCIDR, c.ServiceCIDR, c.ClusterDomain))
}

func (c config) serve() error {
	if err := c.check(); err != nil {
		return err
	}
	args, err := c.nodeArgs()
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	node := exec.CommandContext(ctx, atoll, args...)
	node.Stdout, node.Stderr, node.SysProcAttr = os.Stdout, os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	node.Cancel = func() error { return node.Process.Signal(syscall.SIGTERM) }
	if err := node.Start(); err != nil {
		return err
	}
	go c.accompany(ctx)
	if err := node.Wait(); ctx.Err() == nil {
		return fmt.Errorf("the node has ended: %w", err)
	}
	return nil
}

// accompany tells systemd when the node works, and then does what K3s's own controllers would.
func (c config) accompany(ctx context.Context) {
	for ; ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
		if _, err := c.atoll("agent", "await", "--limit=5s"); err == nil && c.showState() == nil {
			break
		}
	}
	archives, _ := filepath.Glob(c.path("agent/images/*.tar"))
	for _, archive := range archives {
		inner := filepath.Join(c.inner(), "images", filepath.Base(archive))
		_, _, _ = os.MkdirAll(filepath.Dir(inner), 0o755), os.Remove(inner), os.Link(archive, inner)
	}
	if c.isServer {
		// The etcd of K3s takes clients there too.
		if etcd, err := net.Listen("tcp", c.NodeIP+":2379"); err == nil {
			defer etcd.Close()
		}
		go c.admit()
		for ctx.Err() == nil && c.keepMembers(ctx) != nil {
			time.Sleep(200 * time.Millisecond)
		}
	}
	_, _ = daemon.SdNotify(false, daemon.SdNotifyReady)
	for ; c.isServer && ctx.Err() == nil; time.Sleep(time.Second) {
		_ = c.keepMembers(ctx) // The next round tries again.
	}
}

// showState writes the files by which one knows K3s.
func (c config) showState() error {
	ca, err := os.ReadFile(c.inner() + "/pki/ca.crt")
	if err != nil {
		return err
	}
	if c.isServer {
		secure := func(user, token string) []byte {
			return fmt.Appendf(nil, "K10%x::%s:%s\n", sha256.Sum256(ca), user, password(token))
		}
		if kubeconfig, err := c.atoll("kubeconfig", "admin"); err == nil {
			_ = write(kubeconfigFile, regexp.MustCompile(`server: .*`).ReplaceAll(kubeconfig, []byte("server: https://127.0.0.1:6443")))
		}
		err = errors.Join(write(c.path("server/tls/server-ca.crt"), ca), write(c.path("server/db/etcd/name"), []byte(c.NodeName)),
			write(c.path("server/token"), secure("server", c.Token)), write(c.path("server/agent-token"), secure("node", strings.TrimSpace(c.AgentToken))))
	}
	return errors.Join(err, write(c.path("agent/server-ca.crt"), ca), write(c.path("agent/etc/crictl.yaml"), nil), write(c.path("agent/client-kubelet.crt"), nil))
}
