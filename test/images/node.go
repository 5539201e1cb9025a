package images

import (
	"bytes"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"atoll.dev/atoll/hack/debian"
	"atoll.dev/atoll/internal/host/container"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/version"
)

// Node returns the image that runs a node in a privileged container. It holds atoll and the public authorities, and no shell.
func Node(executable string, certificates debian.Packages) (Image, error) {
	content, readErr := os.ReadFile(executable)
	build, buildErr := version.Identify(bytes.NewReader(content))
	authorities, err := certificates.Files("usr/share/ca-certificates/mozilla/*.crt")
	if err := errors.Join(readErr, buildErr, err); err != nil {
		return Image{}, err
	}
	var trusted []byte
	for _, name := range slices.Sorted(maps.Keys(authorities)) {
		trusted = append(append(trusted, authorities[name]...), '\n')
	}
	files := tree{}
	files.file("/etc/ssl/certs/ca-certificates.crt", 0o644, trusted)
	files.file("/usr/local/bin/atoll", 0o755, content)
	for _, name := range []string{"k0s", "kubectl", container.Entrypoint} {
		files.symlink("/usr/local/bin/"+name, "atoll")
	}
	files.dir("/root", 0o700)
	files.dir("/run", 0o755)
	files.dir("/tmp", 0o1777)
	files.symlink("/var/run", "../run")
	platform := v1.Platform{Architecture: build.Arch, Variant: map[string]string{"arm": "v7"}[build.Arch]}
	// A tag cannot have a plus sign.
	return files.imageFor(platform, "atoll.dev/atoll:"+strings.ReplaceAll(build.Version, "+", "-"), v1.Config{
		Entrypoint: []string{container.Entrypoint}, Cmd: []string{"controller", "--enable-worker", "--no-taints"},
		Env:          []string{"PATH=/usr/local/bin", "HOME=/root"},
		ExposedPorts: map[string]struct{}{"6443/tcp": {}},
		// Containers cannot be stored on an overlay.
		Volumes: map[string]struct{}{layout.DefaultDataDir: {}, "/var/log/pods": {}},
	})
}
