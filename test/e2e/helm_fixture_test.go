package e2e

import (
	"cmp"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	helmregistry "helm.sh/helm/v4/pkg/registry"
	"helm.sh/helm/v4/pkg/repo/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"oras.land/oras-go/v2/registry/remote/auth"

	helm "atoll.dev/atoll/api/helm/v1beta1"
	"atoll.dev/atoll/internal/addons/charts"
)

// helmArchive packs a chart of testdata/charts under a version.
func helmArchive(t testing.TB, name, version string) []byte {
	t.Helper()
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/charts/"+name)))
	must(t, os.WriteFile(dir+"/Chart.yaml", fmt.Appendf(nil, "{apiVersion: v2, name: %s, version: %s, appVersion: app-%[2]s}", name, version), 0o644))
	archive, err := charts.ReadLocal(dir)
	must(t, err)
	return archive
}

// helmRepository serves files and an index that Helm has made, with the address, certificate and login of a registry.
type helmRepository struct {
	url      string
	server   *http.Server
	requests atomic.Int32
}

func (r *registry) helmRepository(t testing.TB, archives ...[]byte) *helmRepository {
	t.Helper()
	dir := t.TempDir()
	for i, archive := range archives {
		must(t, os.WriteFile(filepath.Join(dir, fmt.Sprint(i, ".tgz")), archive, 0o644))
	}
	index, err := repo.IndexDirectory(dir, "")
	must(t, err)
	must(t, index.WriteFile(dir+"/index.yaml", 0o644))
	pair, err := tls.X509KeyPair([]byte(r.host.read(t, r.dir()+"/tls.crt")), []byte(r.host.read(t, r.dir()+"/tls.key")))
	must(t, err)
	var listener net.Listener
	must(t, r.host.InNetwork(func() (err error) {
		listener, err = tls.Listen("tcp", net.JoinHostPort(r.host.Address().String(), "8443"), &tls.Config{Certificates: []tls.Certificate{pair}})
		return err
	}))
	served := &helmRepository{url: "https://" + listener.Addr().String()}
	served.server = &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		served.requests.Add(1)
		if user, password, _ := request.BasicAuth(); user != registryUser || password != registryPassword {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		http.FileServer(http.Dir(dir)).ServeHTTP(w, request)
	})}
	go func() { _ = served.server.Serve(listener) }() // It ends by being closed.
	t.Cleanup(func() { _ = served.server.Close() })
	return served
}

// helmPush stores a chart with Helm's own client, under a name such as charts/notes:1.0.0.
func (r *registry) helmPush(t testing.TB, archive []byte, as string) {
	t.Helper()
	client, err := helmregistry.NewClient(
		helmregistry.ClientOptCredentialsFile(t.TempDir()+"/none.json"),
		helmregistry.ClientOptAuthorizer(auth.Client{
			Client:     &http.Client{Transport: r.transport()},
			Credential: auth.StaticCredential(r.address, auth.Credential{Username: registryUser, Password: registryPassword}),
		}))
	must(t, err)
	must(t, errorOf(client.Push(archive, r.address+"/"+as)))
}

// helmCluster looks at Charts and their releases.
type helmCluster struct{ cluster }

const helmPatience = time.Minute

func (c helmCluster) chartJSON(t testing.TB, name string) (string, error) {
	text, err := c.CoreV1().RESTClient().Get().AbsPath("/apis/helm.k0sproject.io/v1beta1/namespaces/kube-system/charts", name).DoRaw(t.Context())
	return string(text), err
}

// await waits until a Chart's JSON has all the parts.
func (c helmCluster) await(t *testing.T, name string, parts ...string) (chart helm.Chart) {
	t.Helper()
	within(t, helmPatience, func() error {
		text, err := c.chartJSON(t, name)
		if err != nil {
			return err
		}
		chart = fromJSON[helm.Chart](t, text)
		return unless(containing(text, parts...) == nil, "%s has the status %+v, want %q", name, chart.Status, parts)
	})
	return chart
}

// awaitDeployed waits until a Chart's release matches its spec, with a version.
func (c helmCluster) awaitDeployed(t *testing.T, name, version string) (chart helm.Chart) {
	t.Helper()
	within(t, helmPatience, func() error {
		chart = c.await(t, name)
		s := chart.Status
		return unless(s.DeployedGeneration == chart.Generation && s.Version == version && s.Status == "deployed" && s.Error == "", "%s has the status %+v", name, s)
	})
	return chart
}

func (c helmCluster) apply(t *testing.T, name, spec string) {
	t.Helper()
	c.put(t, fmt.Sprintf("apiVersion: helm.k0sproject.io/v1beta1\nkind: Chart\nmetadata: {name: %s, namespace: kube-system}\nspec: {namespace: apps, %s}", name, spec))
}

func (c helmCluster) put(t *testing.T, manifest string, args ...string) {
	t.Helper()
	file := "/tmp/" + rand.Text() + ".yaml"
	c.controller.write(t, file, manifest)
	c.kubectl(t, append([]string{"apply", "-f", file}, args...)...)
}

// bind lets a release of notes that has a claim get ready.
func (c helmCluster) bind(t *testing.T, claim string) {
	t.Helper()
	c.put(t, fmt.Sprintf("apiVersion: v1\nkind: PersistentVolume\nmetadata: {name: %s}\nspec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Mi}, hostPath: {path: /srv/%[1]s}}", claim))
	// Kubernetes would look at the claim again only after 15 s.
	c.kubectl(t, "annotate", "-n", "apps", "pvc", claim, "touched=now")
}

// awaitClaim returns the UID of a claim.
func (c helmCluster) awaitClaim(t *testing.T, claim string) (uid string) {
	t.Helper()
	within(t, helmPatience, func() error {
		found, err := c.CoreV1().PersistentVolumeClaims("apps").Get(t.Context(), claim, metav1.GetOptions{})
		if err == nil {
			uid, err = string(found.UID), unless(found.DeletionTimestamp == nil, "%s is being deleted", claim)
		}
		return err
	})
	return uid
}

func (c helmCluster) awaitWarning(t *testing.T, parts ...string) {
	t.Helper()
	within(t, helmPatience, func() error {
		s, err := c.controller.status(t)
		return cmp.Or(err, containing(fmt.Sprint(s.Warnings), parts...), unless(len(s.Problems) == 0, "the problems are %v", s.Problems))
	})
}

// history lists the states of a release's revisions.
func (c helmCluster) history(t testing.TB, release string) string {
	t.Helper()
	secrets, err := c.CoreV1().Secrets("").List(t.Context(), metav1.ListOptions{LabelSelector: "owner=helm,name=" + release})
	must(t, err)
	var states []string
	for _, secret := range secrets.Items {
		states = append(states, secret.Labels["status"])
	}
	return strings.Join(states, " ")
}

// field returns a JSON path of an object in the namespace apps, or nothing if there is no such object.
func (c helmCluster) field(t testing.TB, object, path string) string {
	t.Helper()
	return c.kubectl(t, "get", "-n", "apps", object, "--ignore-not-found", "-o", "jsonpath={"+path+"}")
}

func (c helmCluster) awaitGone(t *testing.T, name, release string) {
	t.Helper()
	within(t, helmPatience, func() error {
		text, err := c.chartJSON(t, name)
		return unless(err != nil && strings.Contains(text, "NotFound"), "the Chart is still there: %s", text)
	})
	equal(t, "the history of "+release, c.history(t, release), "")
}
