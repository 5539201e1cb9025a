package charts

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/registry"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	helmregistry "helm.sh/helm/v4/pkg/registry"
	"oras.land/oras-go/v2/content"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/pki"
)

var must = hosttest.Must

// chartDir writes a chart named app. files are names and contents by turns.
func chartDir(t *testing.T, version string, files ...string) string {
	dir := t.TempDir()
	must(t, os.Mkdir(dir+"/templates", 0o755))
	hosttest.Write(t, dir+"/Chart.yaml", "{apiVersion: v2, name: app, version: "+version+"}")
	for i := 0; i < len(files); i += 2 {
		must(t, os.MkdirAll(filepath.Dir(dir+"/"+files[i]), 0o755))
		hosttest.Write(t, dir+"/"+files[i], files[i+1])
	}
	return dir
}

func packed(t *testing.T, version string, files ...string) []byte {
	t.Helper()
	archive, err := ReadLocal(chartDir(t, version, files...))
	must(t, err)
	return archive
}

func wantVersion(t *testing.T, source Source, version string) {
	t.Helper()
	archive, err := source.Fetch(t.Context())
	must(t, err)
	loaded, err := Load(archive)
	must(t, err)
	if loaded.Metadata.Version != version {
		t.Errorf("%s gives %s, want %s", source, loaded.Metadata.Version, version)
	}
}

func wantRefusal(t *testing.T, source Source, parts ...string) {
	t.Helper()
	_, err := source.Fetch(t.Context())
	hosttest.WantError(t, err, parts...)
	if strings.Contains(err.Error(), "hunter") {
		t.Errorf("the error has the password: %v", err)
	}
}

func loggedIn(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "me" || password != "hunter2" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func serve(t *testing.T, handler http.Handler, trust *tls.Config) (server *httptest.Server, ca []byte) {
	server = httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	t.Cleanup(server.Close)
	if server.TLS = trust; trust == nil {
		server.Start()
		return server, nil
	}
	server.StartTLS()
	return server, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
}

// repository serves some versions under /stable.
func repository(t *testing.T, versions ...string) *http.ServeMux {
	mux, index := http.NewServeMux(), "entries:\n  app:\n"
	for _, version := range versions {
		index += fmt.Sprintf("  - {version: %s, urls: [files/%[1]s.tgz]}\n", version)
		archive := packed(t, version)
		mux.HandleFunc("/stable/files/"+version+".tgz", func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Encoding", "gzip")
			_, _ = w.Write(archive)
		})
	}
	mux.HandleFunc("/stable/index.yaml", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, index) })
	mux.HandleFunc("/endless/", func(w http.ResponseWriter, _ *http.Request) {
		for piece, err := make([]byte, 1<<20), error(nil); err == nil; {
			_, err = w.Write(piece)
		}
	})
	mux.HandleFunc("/site/", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html>") })
	return mux
}

func TestFetchFromARepository(t *testing.T) {
	server, ca := serve(t, loggedIn(repository(t, "1.9.0", "1.10.0", "2.0.0", "3.0.0-rc.1")), &tls.Config{})
	r := Repository{URL: server.URL + "/stable/", Username: "me", Password: "hunter2", CA: ca}
	for wanted, version := range map[string]string{"": "2.0.0", "1.9.0": "1.9.0", "v1.9.0": "1.9.0", "^1": "1.10.0", "3.0.0-rc.1": "3.0.0-rc.1"} {
		wantVersion(t, Source{"r/app", wanted, r}, version)
	}
	wantVersion(t, Source{server.URL + "/stable/files/1.9.0.tgz", "", r}, "1.9.0")
	wantVersion(t, Source{"r/app", "", Repository{URL: r.URL, Username: "me", Password: "hunter2", Insecure: true}}, "2.0.0")

	wantRefusal(t, Source{"r/app", "4.0.0", r}, `no version matches "4.0.0"`)
	wantRefusal(t, Source{"r/other", "", r}, "r/other", "no version of it")
	wantRefusal(t, Source{"r/app", "", Repository{URL: r.URL + "?token=hunter2"}}, "give the repository a caFile")
	wantRefusal(t, Source{"r/app", "", Repository{URL: r.URL + "?token=hunter2", Username: "me", Password: "hunter3", CA: ca}}, "401", "username and password")
	wantRefusal(t, Source{"r/app", "", Repository{URL: r.URL, CA: []byte("text")}}, "no PEM certificate")
	wantRefusal(t, Source{"r/app", "", Repository{URL: r.URL, CAFile: "/nowhere.crt"}}, "/nowhere.crt")
	wantRefusal(t, Source{"r/app", "", Repository{URL: "https://me:hunter2@/%"}}, "not a URL")
	wantRefusal(t, Source{"r/app", "", Repository{}}, "has no url")
	r.URL = server.URL + "/endless"
	wantRefusal(t, Source{"r/app", "", r}, "larger than 128 MiB")
	r.URL = server.URL + "/site"
	wantRefusal(t, Source{"r/app", "", r}, "is not a chart repository")
	wantRefusal(t, Source{r.URL + "/app.tgz", "", r}, "not a chart's archive")
}

func TestCredentialsStayWithTheirHost(t *testing.T) {
	files := repository(t, "1.0.0")
	elsewhere, _ := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			t.Error("another server got the password")
		}
		files.ServeHTTP(w, r)
	}), nil)
	home, _ := serve(t, loggedIn(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"entries": {"app": [{"version": "1.0.0", "urls": ["%s/stable/files/1.0.0.tgz"]}]}}`, elsewhere.URL)
	})), nil)
	helm := v1beta1.Helm{Repositories: []v1beta1.HelmRepository{{Name: "r", URL: strings.Replace(home.URL, "://", "://me:hunter2@", 1)}}}
	source, err := FromConfig(helm, v1beta1.HelmChart{ChartName: "r/app"})
	must(t, err)
	wantVersion(t, source, "1.0.0")
	source.Chart = elsewhere.URL + "/stable/files/1.0.0.tgz"
	wantRefusal(t, source, "credentials are for "+home.Listener.Addr().String())
}

func TestARedirectCarriesNoCredentialsAway(t *testing.T) {
	files := repository(t, "1.0.0")
	elsewhere, _ := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" || strings.Contains(r.Referer(), "hunter2") {
			t.Errorf("another server got %v", r.Header)
		}
		files.ServeHTTP(w, r)
	}), nil)
	mux := http.NewServeMux()
	mux.Handle("/app.tgz", http.RedirectHandler("/moved.tgz?token=hunter2", http.StatusFound))
	mux.Handle("/moved.tgz", http.RedirectHandler(elsewhere.URL+"/stable/files/1.0.0.tgz", http.StatusFound))
	mux.Handle("/loop.tgz", http.RedirectHandler("/loop.tgz", http.StatusFound))
	home, _ := serve(t, loggedIn(mux), nil)
	r := Repository{Username: "me", Password: "hunter2"}
	wantVersion(t, Source{home.URL + "/app.tgz", "", r}, "1.0.0")
	wantRefusal(t, Source{home.URL + "/loop.tgz", "", r}, "redirects")
}

func TestFetchWithAClientCertificate(t *testing.T) {
	server, ca := serve(t, repository(t, "1.0.0"), &tls.Config{ClientAuth: tls.RequireAnyClientCert})
	pair := pki.PairIn(t.TempDir(), "client")
	must(t, pki.FoundAuthority(pair, "client", time.Hour))
	r := Repository{URL: server.URL + "/stable", CA: ca}
	wantRefusal(t, Source{"r/app", "", r}, "index.yaml")
	r.CertFile = pair.Cert
	wantRefusal(t, Source{"r/app", "", r}, "not a pair")
	r.KeyFile = pair.Key
	wantVersion(t, Source{"r/app", "", r}, "1.0.0")
}

func TestFetchEndsWithItsContext(t *testing.T) {
	for _, scheme := range []string{"https", "oci"} {
		ctx, cancel := context.WithCancel(t.Context())
		server, ca := serve(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			cancel()
			<-r.Context().Done()
		}), &tls.Config{})
		_, err := Source{"r/app", "", Repository{URL: scheme + "://" + server.Listener.Addr().String(), CA: ca}}.Fetch(ctx)
		hosttest.WantError(t, err, "context canceled")
	}
}

// push stores one layer as charts/app:tag, and returns the manifest's digest.
func push(t *testing.T, store http.Handler, tag, mediaType string, layer []byte) string {
	send := func(method, path string, body []byte) {
		request, response := httptest.NewRequest(method, "/v2/charts/app/"+path, bytes.NewReader(body)), httptest.NewRecorder()
		request.Header.Set("Content-Type", ocispec.MediaTypeImageManifest)
		if store.ServeHTTP(response, request); response.Code != http.StatusCreated {
			t.Fatalf("%s: %d %s", path, response.Code, response.Body)
		}
	}
	blob := content.NewDescriptorFromBytes(mediaType, layer)
	send(http.MethodPost, "blobs/uploads/?digest="+blob.Digest.String(), layer)
	manifest, err := json.Marshal(ocispec.Manifest{MediaType: ocispec.MediaTypeImageManifest, Layers: []ocispec.Descriptor{blob}})
	must(t, err)
	send(http.MethodPut, "manifests/"+tag, manifest)
	return content.NewDescriptorFromBytes("", manifest).Digest.String()
}

func TestFetchFromARegistry(t *testing.T) {
	// Helm's own client would stumble over this.
	home := t.TempDir()
	t.Setenv("DOCKER_CONFIG", home)
	hosttest.Write(t, home+"/config.json", "{")
	store := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	digest := push(t, store, "1.0.0", helmregistry.ChartLayerMediaType, packed(t, "1.0.0"))
	push(t, store, "1.1.0_site", helmregistry.ChartLayerMediaType, packed(t, "1.1.0+site"))
	push(t, store, "image", ocispec.MediaTypeImageLayerGzip, []byte("a"))
	server, ca := serve(t, loggedIn(store), &tls.Config{})
	root := "oci://" + server.Listener.Addr().String() + "/charts"
	r := Repository{URL: root, Username: "me", Password: "hunter2", CA: ca}
	for wanted, version := range map[string]string{"": "1.1.0+site", "1.1.0+site": "1.1.0+site", "1.0.0": "1.0.0", "~1.0": "1.0.0"} {
		wantVersion(t, Source{root + "/app", wanted, r}, version)
	}
	wantVersion(t, Source{root + "/app:1.0.0", "", r}, "1.0.0")
	wantVersion(t, Source{root + "/app@" + digest, "", r}, "1.0.0")
	wantVersion(t, Source{"r/app", "1.0.0", r}, "1.0.0")

	wantRefusal(t, Source{root + "/app", "9.0.0", r}, "9.0.0", "not found")
	wantRefusal(t, Source{root + "/app", "image", r}, "is not a chart")
	wantRefusal(t, Source{root + "/app:1.0.0", "1.1.0", r}, "remove that or the version field")
	wantRefusal(t, Source{root + "/app", "1.0.0", Repository{CA: ca}}, "401", "username and password")
	wantRefusal(t, Source{root + "/app", "1.0.0", Repository{CA: ca, Username: "me", Password: "hunter3"}}, "401")
	wantRefusal(t, Source{root + "/app", "1.0.0", Repository{}}, "caFile")

	plain, _ := serve(t, store, nil)
	address := "oci://" + plain.Listener.Addr().String() + "/charts/app"
	wantRefusal(t, Source{Chart: address}, "insecure: true")
	wantVersion(t, Source{address, "1.0.0", Repository{Insecure: true}}, "1.0.0")
}

func TestFetchFromAPath(t *testing.T) {
	dir := chartDir(t, "1.0.0", ".helmignore", "notes.txt", "notes.txt", "one")
	first, err := Source{Chart: dir}.Fetch(t.Context())
	must(t, err)
	hosttest.Write(t, dir+"/notes.txt", "two")
	must(t, os.Chtimes(dir+"/Chart.yaml", time.Unix(1, 0), time.Unix(1, 0)))
	if second, _ := ReadLocal(dir); !bytes.Equal(first, second) {
		t.Error("times or ignored files have changed the archive")
	}
	file := t.TempDir() + "/app.tgz"
	hosttest.Write(t, file, string(first))
	wantVersion(t, Source{Chart: file}, "1.0.0")

	hosttest.Write(t, file, string(first[:len(first)/2]))
	wantRefusal(t, Source{Chart: file}, "not a chart's archive")
	must(t, os.Truncate(file, 32<<20+1))
	wantRefusal(t, Source{Chart: file}, "larger than 32 MiB")
	wantRefusal(t, Source{Chart: file + "2"}, "no such file")
	wantRefusal(t, Source{Chart: t.TempDir()}, "not a chart")
	wantRefusal(t, Source{Chart: os.DevNull}, "neither an archive nor a directory")
	wantRefusal(t, Source{Chart: chartDir(t, "1.0.0, type: library")}, "library")
	wantRefusal(t, Source{Chart: chartDir(t, "1.0.0, dependencies: [{name: db, version: 1.0.0}]")}, "helm dependency build", "db")
}
