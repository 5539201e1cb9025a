package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"atoll.dev/atoll/internal/lab/cluster"
	"atoll.dev/atoll/internal/payload"
	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/supervise"
)

const (
	containerdSocket = "/run/containerd/containerd.sock"
	stopLimit        = 10 * time.Second
)

// starter starts each program the moment that it can work. Sooner, it would fail once and then back off.
type starter struct {
	ctx  context.Context
	fail context.CancelCauseFunc
	path string
	// stops has a function for each program, which returns once that has ended.
	stops []func()
}

func run(ctx context.Context, address string) error {
	programs, err := payload.Unpack(payloadDir)
	if err != nil {
		return err
	}
	roots, err := pki.ReadPool(authority.Cert)
	if err != nil {
		return err
	}
	api := func(path string) func(context.Context) error {
		return supervise.HTTPProbe(client(admin).Server+path, admin.ClientTLS(roots))
	}
	s := &starter{path: programs.SearchPath("")}
	s.ctx, s.fail = context.WithCancelCause(ctx)
	defer s.stop()

	s.start("etcd", "--data-dir=/var/lib/etcd")
	s.start("containerd")
	hasPause := make(chan struct{})
	go func() {
		s.await(supervise.DialProbe("unix", containerdSocket))
		s.importImage("pause.tar")
		close(hasPause)
		s.importImage("nginx.tar")
	}()

	s.await(supervise.DialProbe("tcp", "127.0.0.1:2379"))
	serving := []string{"--tls-cert-file=" + server.Cert, "--tls-private-key-file=" + server.Key}
	s.start("kube-apiserver", append(serving,
		"--etcd-servers=http://127.0.0.1:2379", "--advertise-address="+address, "--service-cluster-ip-range="+serviceRange,
		"--client-ca-file="+authority.Cert, "--authorization-mode=Node,RBAC", "--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file="+server.Key, "--service-account-signing-key-file="+server.Key)...)

	// The API serves administrators and nodes a second before it is ready.
	s.await(api("/api/v1/namespaces/default"))
	s.start("kube-controller-manager", append(serving, "--kubeconfig="+kubeconfig(admin),
		"--root-ca-file="+authority.Cert, "--service-account-private-key-file="+server.Key)...)
	s.start("kube-scheduler", append(serving, "--kubeconfig="+kubeconfig(admin))...)
	<-hasPause
	s.start("kubelet", append(strings.Fields(cluster.KubeletArgs), "--config="+configDir+"/kubelet.yaml", "--kubeconfig="+kubeconfig(node),
		"--hostname-override="+nodeName, "--node-ip="+address)...)

	s.await(api("/api/v1/nodes/" + nodeName))
	s.start("kube-proxy", "--config="+configDir+"/kube-proxy.yaml")
	<-s.ctx.Done()
	return context.Cause(s.ctx)
}

func (s *starter) command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(programDir, name), args...)
	cmd.Args[0], cmd.Env, cmd.Stdout, cmd.Stderr = name, []string{"PATH=" + s.path}, os.Stdout, os.Stderr
	return cmd
}

func (s *starter) start(name string, args ...string) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(s.ctx))
	cmd, ended := s.command(ctx, name, args...), make(chan struct{})
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, stopLimit
	go func() {
		defer close(ended)
		s.fail(errors.Join(fmt.Errorf("%s has ended", name), cmd.Run()))
	}()
	s.stops = append(s.stops, func() {
		cancel()
		<-ended
	})
}

func (s *starter) stop() {
	for _, stop := range slices.Backward(s.stops) {
		stop()
	}
}

func (s *starter) await(probe func(context.Context) error) {
	for s.ctx.Err() == nil && probe(s.ctx) != nil {
		time.Sleep(25 * time.Millisecond)
	}
}

// importImage removes the archive, so that a restart has no such work.
func (s *starter) importImage(name string) {
	archive := filepath.Join(imageDir, name)
	if _, err := os.Stat(archive); errors.Is(err, os.ErrNotExist) {
		return
	}
	if err := errors.Join(s.command(s.ctx, "ctr", "--namespace=k8s.io", "images", "import", archive).Run(), os.Remove(archive)); err != nil {
		s.fail(fmt.Errorf("import %s: %w", archive, err))
	}
}
