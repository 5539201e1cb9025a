// Package support collects what it takes to understand a node from afar, without its secrets.
package support

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"sigs.k8s.io/yaml"

	"atoll.dev/atoll/internal/host/layout"
)

// Options say which node to look at.
type Options struct {
	Paths layout.Paths
	// Config and LogFile are for a daemon that is no service.
	Config, LogFile string
	LogLines        int
	// Warn is told of each part that could not be collected.
	Warn func(message string)
}

// A node that is in trouble may answer nothing.
const partLimit = 20 * time.Second

// part is one file of the bundle. One that does not apply to this node is empty.
type part struct {
	name    string
	collect func(context.Context) (string, error)
}

// Name is that of a bundle, and of the directory in it.
func Name(now time.Time) string {
	host, _ := os.Hostname()
	return fmt.Sprintf("atoll-support-%s-%s", url.PathEscape(host), now.UTC().Format("20060102T150405Z"))
}

// Collect returns a gzipped tar archive. What cannot be collected is listed in it, and is no error.
func Collect(ctx context.Context, o Options) ([]byte, error) {
	if _, err := os.ReadDir(o.Paths.PKI()); errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("%s is closed to this user; use sudo", o.Paths.Data)
	}
	n := &node{Options: o}
	n.prepare(ctx)
	parts := slices.Concat(n.parts(), n.clusterParts())
	texts, failures := make([]string, len(parts)), make([]error, len(parts))
	var collecting sync.WaitGroup
	for i, p := range parts {
		collecting.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, partLimit)
			defer cancel()
			texts[i], failures[i] = p.collect(ctx)
		})
	}
	collecting.Wait()

	var missing strings.Builder
	for i, err := range failures {
		if err != nil {
			note := fmt.Sprintf("%s is missing or incomplete: %v", parts[i].name, err)
			o.Warn(n.scrubber.scrub(note))
			missing.WriteString(note + "\n")
		}
	}
	return n.pack(append(parts, part{name: "missing.txt"}), append(texts, missing.String()))
}

func (n *node) pack(parts []part, texts []string) ([]byte, error) {
	var bundle bytes.Buffer
	zip, now := gzip.NewWriter(&bundle), time.Now()
	archive := tar.NewWriter(zip)
	for i, p := range parts {
		if strings.HasSuffix(p.name, ".yaml") {
			texts[i] = n.scrubber.scrubValues(texts[i])
		}
		// Everything passes here, whatever has been done to it before.
		text := n.scrubber.scrub(texts[i])
		if text == "" {
			continue
		}
		if err := archive.WriteHeader(&tar.Header{Name: Name(now) + "/" + p.name, Mode: 0o600, Size: int64(len(text)), ModTime: now}); err != nil {
			return nil, err
		}
		if _, err := io.WriteString(archive, text); err != nil {
			return nil, err
		}
	}
	err := errors.Join(archive.Close(), zip.Close())
	return bundle.Bytes(), err
}

func asYAML[T any](value T, err error) (string, error) {
	if err != nil {
		return "", err
	}
	data, err := yaml.Marshal(value)
	return string(data), err
}
