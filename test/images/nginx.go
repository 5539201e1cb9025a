package images

import (
	_ "embed"
	"errors"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"atoll.dev/atoll/hack/debian"
)

// NginxName is the name of the image that Nginx returns.
const NginxName = "atoll.test/nginx:1"

//go:embed nginx.conf
var nginxConfig []byte

// Nginx returns the distribution's nginx with BusyBox for a shell. On port 80 it serves a page
// with the word atoll, its host name and the client's address, and logs each request to standard output.
func Nginx(packages debian.Packages) (Image, error) {
	files := tree{}
	if err := errors.Join(files.program(packages, "/usr/sbin/nginx"), files.shell(packages)); err != nil {
		return Image{}, err
	}
	files.file("/etc/nginx/nginx.conf", 0o644, nginxConfig)
	files.file("/etc/passwd", 0o644, []byte("root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"))
	files.file("/etc/group", 0o644, []byte("root:x:0:\nnogroup:x:65534:\n"))
	for _, dir := range []string{"/run", "/var/lib/nginx", "/var/log/nginx"} {
		files.dir(dir, 0o755)
	}
	files.dir("/tmp", 0o1777)
	files.symlink("/var/run", "../run")

	// Cmd and not Entrypoint, so that a pod can replace it with either command or args.
	return files.image(NginxName, v1.Config{
		Cmd:          []string{"nginx"},
		Env:          []string{"PATH=/usr/sbin:/bin"},
		ExposedPorts: map[string]struct{}{"80/tcp": {}},
	})
}
