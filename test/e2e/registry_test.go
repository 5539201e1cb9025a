package e2e

import (
	"archive/tar"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"golang.org/x/crypto/bcrypt"

	"atoll.dev/atoll/hack/debian"
	"atoll.dev/atoll/internal/lab"
)

const (
	registryUser     = "carrier"
	registryPassword = "pa55-of-the-registry"
	// registry.trust writes these two.
	registryCAFile   = "/etc/registry/ca.crt"
	registryAuthFile = "/etc/registry/auth.json"
)

// registrySpec describes a registry. The zero value is plain HTTP, open to all.
type registrySpec struct {
	// port is 5000 if zero.
	port uint16
	// tls gives it a certificate for its address, from an authority of its own.
	tls bool
	// login makes it ask for registryUser and registryPassword.
	login bool
}

// registry is Debian's docker-registry on a lab host.
type registry struct {
	registrySpec
	host host
	// address is its host:port, with which the names of its images begin.
	address string
	ca      string
	process *exec.Cmd
}

// registry starts one on a bare host of its own, at 192.0.2.200.
func (s site) registry(t testing.TB, spec registrySpec) *registry {
	t.Helper()
	return s.host(t, lab.HostSpec{Name: "registry", Address: netip.MustParseAddr("192.0.2.200")}).serveRegistry(t, spec)
}

// serveRegistry starts one on a bare host, which may have more on other ports.
func (h host) serveRegistry(t testing.TB, spec registrySpec) *registry {
	t.Helper()
	if spec.port == 0 {
		spec.port = 5000
	}
	r := &registry{registrySpec: spec, host: h, address: netip.AddrPortFrom(h.Address(), spec.port).String()}
	program, err := debian.Packages(filepath.Join(setting(t, "ATOLL_IMAGES"), "registry")).Program("docker-registry")
	must(t, err)
	must(t, h.WriteFile("/usr/bin/docker-registry", program.Content, 0o755))
	must(t, h.WriteFile(program.LoaderPath, program.Loader, 0o755))
	for file, library := range program.Libraries {
		must(t, h.WriteFile("/usr/lib/"+file, library, 0o644))
	}
	config := fmt.Sprintf("version: 0.1\nlog: {level: warn}\nstorage: {filesystem: {rootdirectory: %s/data}}\nhttp:\n  addr: %q\n  secret: lab\n", r.dir(), r.address)
	if spec.tls {
		issueFor(t, r.dir(), h.Address().String(), h)
		r.ca = h.read(t, r.dir()+"/ca.crt")
		config += fmt.Sprintf("  tls: {certificate: %s/tls.crt, key: %[1]s/tls.key}\n", r.dir())
	}
	if spec.login {
		hash, err := bcrypt.GenerateFromPassword([]byte(registryPassword), bcrypt.MinCost)
		must(t, err)
		h.write(t, r.dir()+"/htpasswd", fmt.Sprintf("%s:%s\n", registryUser, hash))
		config += fmt.Sprintf("auth: {htpasswd: {realm: lab, path: %s/htpasswd}}\n", r.dir())
	}
	h.write(t, r.dir()+"/config.yml", config)
	r.start(t)
	return r
}

func (r *registry) dir() string { return fmt.Sprintf("/srv/registry-%d", r.port) }

// url is the registry's root, with the scheme.
func (r *registry) url() string {
	if r.tls {
		return "https://" + r.address
	}
	return "http://" + r.address
}

// start runs the registry until stop, or the end of the test. It has the images that it had.
func (r *registry) start(t testing.TB) {
	t.Helper()
	log, err := os.OpenFile(r.host.Path(r.dir()+"/log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	must(t, err)
	defer log.Close()
	r.process = r.host.Command(t.Context(), "/usr/bin/docker-registry", "serve", r.dir()+"/config.yml")
	r.process.Stdout, r.process.Stderr = log, log
	must(t, r.process.Start())
	t.Cleanup(func() { r.stop(t) })
	eventually(t, func() error {
		if err := r.ping(); err != nil {
			return fmt.Errorf("%w\n%s", err, r.requests(t))
		}
		return nil
	})
}

// stop returns once the registry answers no more.
func (r *registry) stop(t testing.TB) {
	t.Helper()
	if r.process != nil {
		_, _ = r.process.Cancel(), r.process.Wait() // It ends by a signal.
		r.process = nil
		must(t, unless(r.ping() != nil, "the registry at %s still answers", r.address))
	}
}

func (r *registry) ping() error {
	response, err := (&http.Client{Transport: r.transport()}).Get(r.url() + "/v2/")
	if err != nil {
		return err
	}
	return response.Body.Close()
}

// requests returns the registry's log, which has a line for each request.
func (r *registry) requests(t testing.TB) string { return r.host.read(t, r.dir()+"/log") }

// transport reaches the registry from the test's own process.
func (r *registry) transport() *http.Transport {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(r.ca))
	return &http.Transport{DialContext: r.host.DialContext, TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}
}

// trust gives hosts registryCAFile if the registry has TLS, and registryAuthFile in Docker's format.
func (r *registry) trust(t testing.TB, hosts ...host) {
	t.Helper()
	for _, h := range hosts {
		if r.tls {
			h.write(t, registryCAFile, r.ca)
		}
		h.write(t, registryAuthFile, fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`,
			r.address, base64.StdEncoding.EncodeToString([]byte(registryUser+":"+registryPassword))))
	}
}

// push stores an archive out of ATOLL_IMAGES under a name such as shop/nginx:1, and returns the name with the address before it.
func (r *registry) push(t testing.TB, archive, as string) string {
	t.Helper()
	return r.put(t, registryImage(t, archive), as)
}

// put is push for any image or index.
func (r *registry) put(t testing.TB, content remote.Taggable, as string) string {
	t.Helper()
	full := r.address + "/" + as
	reference, err := name.ParseReference(full, name.Insecure)
	must(t, err)
	must(t, remote.Push(reference, content, remote.WithContext(t.Context()), remote.WithTransport(r.transport()),
		remote.WithAuth(&authn.Basic{Username: registryUser, Password: registryPassword})))
	return full
}

// registryImage reads the image in an archive out of ATOLL_IMAGES.
func registryImage(t testing.TB, archive string) v1.Image {
	t.Helper()
	file, err := os.Open(filepath.Join(setting(t, "ATOLL_IMAGES"), archive))
	must(t, err)
	defer file.Close()
	dir := t.TempDir()
	must(t, os.MkdirAll(filepath.Join(dir, "blobs/sha256"), 0o755))
	for entries := tar.NewReader(file); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		must(t, err)
		if header.Typeflag == tar.TypeReg {
			data, err := io.ReadAll(entries)
			must(t, errors.Join(err, os.WriteFile(filepath.Join(dir, header.Name), data, 0o644)))
		}
	}
	index, err := layout.ImageIndexFromPath(dir)
	must(t, err)
	manifest, err := index.IndexManifest()
	must(t, err)
	image, err := index.Image(manifest.Manifests[0].Digest)
	must(t, err)
	return image
}
