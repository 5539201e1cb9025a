package images

import (
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"atoll.dev/atoll/hack/debian"
)

// Parts are what the images of Kubernetes' own suite are rebuilt from.
type Parts struct {
	Packages debian.Packages
	// Programs is the directory of those that were compiled, and Sources test/images in the Kubernetes module.
	Programs, Sources string
	// Applets are the commands of the packages' BusyBox.
	Applets []string
}

// ErrNoRecipe is for an image that only other tests than those for conformance use.
var ErrNoRecipe = errors.New("there is no recipe for it")

//go:embed conformance-nginx.conf
var suiteNginxConfig []byte

//go:embed conformance-sh.bash
var suiteShell []byte

// ForSuite rebuilds one of the suite's images. BusyBox and glibc stand in for the base that upstream gives it.
func (p Parts) ForSuite(imageName string) (Image, error) {
	tag, err := name.NewTag(imageName)
	if err != nil {
		return Image{}, errors.Join(ErrNoRecipe, err)
	}
	r := &recipe{Parts: p, files: tree{}}
	r.config.Env = []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
	switch kind := path.Base(tag.RepositoryStr()); kind {
	case "agnhost":
		r.agnhost()
	case "kitten", "nautilus":
		r.agnhost()
		r.copy(filepath.Join(p.Sources, kind, "html/data.json"), "/data.json")
		r.copy(filepath.Join(p.Sources, kind, "html", kind+".jpg"), "/"+kind+".jpg")
		r.config.Cmd = []string{"test-webserver"}
	case "busybox":
		r.base("bash")
		r.files.file("/bin/sh", 0o755, suiteShell)
	case "glibc-dns-testing":
		r.base("bash", "dig", "nslookup", "getent")
	case "nginx":
		r.nginx()
	case "etcd":
		r.compiled("etcd", "/usr/local/bin/etcd")
	case "nonewprivs":
		r.base()
		r.compiled(kind, "/usr/local/bin/nnp")
		r.files.file("/usr/local/bin/nnp", 0o4755, r.files["/usr/local/bin/nnp"].content)
		r.config.Cmd = []string{"/usr/local/bin/nnp"}
	case "pause", "sample-apiserver":
		r.compiled(kind, "/"+kind)
		r.config.Entrypoint = []string{"/" + kind}
		if kind == "pause" {
			r.config.User = "65535:65535"
		}
	default:
		return Image{}, ErrNoRecipe
	}
	if r.err != nil {
		return Image{}, fmt.Errorf("%s: %w", imageName, r.err)
	}
	// Tests that change a pod's image expect another digest.
	r.config.Labels = map[string]string{"org.opencontainers.image.version": tag.TagStr()}
	return r.files.image(imageName, r.config)
}

type recipe struct {
	Parts
	files  tree
	config v1.Config
	err    error
}

func (r *recipe) copy(from, to string) {
	content, err := os.ReadFile(from)
	r.files.file(to, 0o755, content)
	r.err = errors.Join(r.err, err)
}

func (r *recipe) compiled(program, at string) { r.copy(filepath.Join(r.Programs, program), at) }

func (r *recipe) text(at, content string) { r.files.file(at, 0o644, []byte(content)) }

// base puts the programs ahead of BusyBox's of the same name.
func (r *recipe) base(programs ...string) {
	for _, applet := range r.Applets {
		r.files.symlink("/bin/"+applet, "busybox")
	}
	r.err = errors.Join(r.err, r.files.program(r.Packages, "/bin/busybox"))
	for _, program := range programs {
		r.err = errors.Join(r.err, r.files.program(r.Packages, "/usr/bin/"+program))
		r.files.symlink("/bin/"+program, "../usr/bin/"+program)
	}
	r.text("/etc/passwd", "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n")
	r.text("/etc/group", "root:x:0:\nnogroup:x:65534:\n")
	r.text("/etc/nsswitch.conf", "hosts: files dns\n")
	// The test of image volumes looks for the name of upstream's base.
	r.text("/etc/os-release", "ID=atoll-test\nNAME=\"A stand-in for Alpine Linux\"\n")
	for _, dir := range []string{"/root", "/run", "/home", "/var/www"} {
		r.files.dir(dir, 0o755)
	}
	r.files.dir("/tmp", 0o1777)
	r.files.symlink("/var/run", "../run")
	r.config.Cmd = []string{"sh"}
}

func (r *recipe) agnhost() {
	r.base("bash", "curl", "dig", "nslookup", "getent", "ip", "ss", "socat", "nc.openbsd")
	r.files.symlink("/usr/bin/nc", "nc.openbsd")
	r.compiled("agnhost", "/agnhost")
	r.files.symlink("/agnhost-2", "agnhost")
	for _, file := range []string{"localhost.crt", "localhost.key"} {
		r.copy(filepath.Join(r.Sources, "agnhost/porter", file), "/"+file)
	}
	r.files.dir("/uploads", 0o755)
	r.text("/etc/passwd", string(r.files["/etc/passwd"].content)+"user-defined-in-image:x:1000:1000::/home:/bin/sh\n")
	r.text("/etc/group", string(r.files["/etc/group"].content)+"user-defined-in-image:x:1000:\ngroup-defined-in-image:x:50000:user-defined-in-image\n")
	r.config.Entrypoint, r.config.Cmd = []string{"/agnhost"}, []string{"pause"}
}

func (r *recipe) nginx() {
	r.base("nginx", "curl")
	r.text("/etc/nginx/nginx.conf", string(suiteNginxConfig))
	r.text("/usr/share/nginx/html/index.html", "<h1>Welcome to nginx!</h1>\n")
	r.files.dir("/var/lib/nginx", 0o755)
	r.files.dir("/var/log/nginx", 0o755)
	r.config.Cmd = []string{"nginx"}
}
