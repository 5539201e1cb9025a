package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/registry"
	"k8s.io/client-go/util/cert"

	"atoll.dev/atoll/hack/debian"
	"atoll.dev/atoll/internal/lab"
	"atoll.dev/atoll/test/images"
)

func (s suite) rebuildImages(ctx context.Context, scratch string) (rebuilt []images.Image, err error) {
	packages := filepath.Join(s.dir, "packages")
	applets, err := exec.CommandContext(ctx, filepath.Join(s.dir, "bin", "busybox"), "--list").Output()
	if err != nil {
		return nil, err
	}
	parts := images.Parts{Packages: debian.Packages(packages), Programs: filepath.Join(s.dir, "bin"), Sources: s.sources, Applets: strings.Fields(string(applets))}
	names, err := s.imageNames(ctx, scratch)
	for _, name := range names {
		if image, failure := parts.ForSuite(name); failure == nil {
			rebuilt = append(rebuilt, image)
		} else if !errors.Is(failure, images.ErrNoRecipe) {
			return nil, failure
		}
	}
	return rebuilt, err
}

// serveImages has one host pass for the images' registries, by the nodes' /etc/hosts and trusted certificates.
// Some tests pull at each start, so archives would not do. No setting of the cluster changes.
func serveImages(on *lab.Host, nodes []*lab.Host, rebuilt []images.Image) (io.Closer, error) {
	handler := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	var names []string
	for _, image := range rebuilt {
		if err := image.PushTo(handler); err != nil {
			return nil, err
		}
		names = append(names, image.Registry())
	}
	slices.Sort(names)
	names = slices.Compact(names)
	chain, key, err := cert.GenerateSelfSignedCertKey(on.Name(), nil, names)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return nil, err
	}
	for _, node := range nodes {
		known, err := node.ReadFile("/etc/hosts")
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		known = fmt.Appendln(known, on.Address(), strings.Join(names, " "))
		if err := errors.Join(err, node.WriteFile("/etc/hosts", known, 0o644), node.WriteFile("/etc/ssl/certs/ca-certificates.crt", chain, 0o644)); err != nil {
			return nil, err
		}
	}
	var listener net.Listener
	if err := on.InNetwork(func() (err error) {
		listener, err = tls.Listen("tcp", ":443", &tls.Config{Certificates: []tls.Certificate{pair}})
		return err
	}); err != nil {
		return nil, err
	}
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }()
	return server, nil
}
