package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"atoll.dev/atoll/internal/lab"
	"atoll.dev/atoll/internal/lab/cluster"
	"atoll.dev/atoll/internal/lab/hostinit"
)

const (
	labName        = "conformance"
	kubeconfigFile = "kubeconfig"
)

// runInLab makes the cluster that `atoll lab up --workers 2` would, and a host beside it for the suite and its registry.
func (s suite) runInLab(ctx context.Context, tests []test, book ledger) (err error) {
	l, err := cluster.Up(ctx, cluster.Spec{Name: labName, Executable: s.executable, Controllers: 1, Workers: 2}, os.Stderr)
	if err != nil {
		return err
	}
	nodes, scratch := l.Hosts(), filepath.Join(l.Dir(), "suite")
	defer func() { err = errors.Join(err, s.keepLogs(nodes), l.Down()) }()
	desk, err := l.AddHost(ctx, lab.HostSpec{Name: "suite"})
	if err != nil {
		return err
	}
	controller, err := l.Host("controller1")
	if err != nil {
		return err
	}
	kubeconfig, err := controller.Output(ctx, hostinit.Executable, "kubeconfig", "admin")
	if err := errors.Join(err, os.Mkdir(scratch, 0o700), os.WriteFile(filepath.Join(scratch, kubeconfigFile), kubeconfig, 0o600),
		os.Symlink(s.executable, filepath.Join(scratch, "kubectl"))); err != nil {
		return err
	}
	rebuilt, err := s.rebuildImages(ctx, scratch)
	if err != nil {
		return fmt.Errorf("rebuild the images: %w", err)
	}
	server, err := serveImages(desk, nodes, rebuilt)
	if err != nil {
		return fmt.Errorf("serve the images: %w", err)
	}
	defer server.Close()
	for _, b := range batches(tests, s.parallel) {
		if err := s.run(ctx, desk, scratch, b, book); err != nil {
			return err
		}
	}
	return nil
}

func (s suite) keepLogs(hosts []*lab.Host) (err error) {
	for _, h := range hosts {
		text, readErr := os.ReadFile(h.LogFile())
		err = errors.Join(err, readErr, os.WriteFile(filepath.Join(s.dir, h.Name()+".log"), text, 0o644))
	}
	return err
}
