package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"atoll.dev/atoll/internal/lab/cluster"
	"atoll.dev/atoll/internal/payload"
	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/supervise"
)

const containerdSocket = "/run/containerd/containerd.sock"

// starter starts each program the moment that it can work. Sooner, it would fail once and then back off.
type starter struct {
	ctx     context.Context
	fail    context.CancelCauseFunc
	path    string
	running sync.WaitGroup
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
	defer s.running.Wait()

	s.start("etcd", "--data-dir=/var/lib/etcd")
	s.start("containerd")
	imported := make(chan struct{})
	go func() {
		defer close(imported)
		s.importImages()
	}()

	s.await(dial("tcp", "127.0.0.1:2379"))
	serving := []string{"--tls-cert-file=" + server.Cert, "--tls-private-key-file=" + server.Key}
	s.start("kube-apiserver", append(serving,
		"--etcd-servers=http://127.0.0.1:2379", "--advertise-address="+address, "--service-cluster-ip-range="+serviceRange,
		"--client-ca-file="+authority.Cert, "--authorization-mode=Node,RBAC", "--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file="+server.Key, "--service-account-signing-key-file="+server.Key)...)

	s.await(api("/readyz"))
	s.start("kube-controller-manager", append(serving, "--kubeconfig="+kubeconfig(admin),
		"--root-ca-file="+authority.Cert, "--service-account-private-key-file="+server.Key)...)
	s.start("kube-scheduler", append(serving, "--kubeconfig="+kubeconfig(admin))...)
	<-imported
	s.start("kubelet", append(strings.Fields(cluster.KubeletArgs), "--config="+configDir+"/kubelet.yaml", "--kubeconfig="+kubeconfig(node),
		"--hostname-override="+nodeName, "--node-ip="+address)...)

	s.await(api("/api/v1/nodes/" + nodeName))
	s.start("kube-proxy", "--config="+configDir+"/kube-proxy.yaml")
	<-s.ctx.Done()
	return context.Cause(s.ctx)
}

func (s *starter) command(name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(s.ctx, filepath.Join(programDir, name), args...)
	cmd.Args[0], cmd.Env, cmd.Stdout, cmd.Stderr = name, []string{"PATH=" + s.path}, os.Stdout, os.Stderr
	return cmd
}

func (s *starter) start(name string, args ...string) {
	s.running.Go(func() { s.fail(errors.Join(fmt.Errorf("%s has ended", name), s.command(name, args...).Run())) })
}

func (s *starter) await(probe func(context.Context) error) {
	for s.ctx.Err() == nil && probe(s.ctx) != nil {
		time.Sleep(25 * time.Millisecond)
	}
}

func dial(network, address string) func(context.Context) error {
	return func(ctx context.Context) error {
		conn, err := (&net.Dialer{}).DialContext(ctx, network, address)
		if err != nil {
			return err
		}
		return conn.Close()
	}
}

// importImages removes each archive, so that a restart has no such work.
func (s *starter) importImages() {
	s.await(dial("unix", containerdSocket))
	archives, _ := filepath.Glob(imageDir + "/*.tar")
	for _, archive := range archives {
		if err := errors.Join(s.command("ctr", "--namespace=k8s.io", "images", "import", archive).Run(), os.Remove(archive)); err != nil {
			s.fail(fmt.Errorf("import %s: %w", archive, err))
		}
	}
}
