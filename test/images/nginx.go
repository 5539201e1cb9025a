package images

import (
	_ "embed"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"atoll.dev/atoll/hack/debian"
)

// NginxName is the name of the image that Nginx returns.
const NginxName = "atoll.test/nginx:1"

//go:embed nginx.conf
var nginxConfig []byte

// applets are the BusyBox commands that get a name of their own. wget is not one: the static build
// crashes when it looks up a name.
const applets = "sh awk cat chmod cp date dd df echo env false find grep head hostname id ip kill ln ls mkdir mount mv " +
	"nc netstat nslookup ping printf ps rm sed sleep stat tail tar tee test timeout touch true uname wc"

// Nginx returns the distribution's nginx with BusyBox for a shell. On port 80 it serves a page
// with the word atoll, its host name and the client's address, and logs each request to standard output.
func Nginx(packages debian.Packages) (Image, error) {
	nginx, err := packages.Program("nginx")
	if err != nil {
		return Image{}, err
	}
	busybox, err := packages.Program("busybox")
	if err != nil {
		return Image{}, err
	}

	files := tree{}
	files.file("/usr/sbin/nginx", 0o755, nginx.Content)
	files.file(nginx.LoaderPath, 0o755, nginx.Loader)
	for name, library := range nginx.Libraries {
		files.file("/usr/lib/"+name, 0o644, library)
	}
	files.file("/bin/busybox", 0o755, busybox.Content)
	for applet := range strings.FieldsSeq(applets) {
		files.symlink("/bin/"+applet, "busybox")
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
