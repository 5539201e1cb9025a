package airgapcmd

import (
	"context"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/opencontainers/go-digest"

	"atoll.dev/atoll/internal/airgap/airgaptest"
	"atoll.dev/atoll/internal/host/hosttest"
)

const amd64, arm64 = "linux/amd64", "linux/arm64"

func pushApp(t *testing.T, r airgaptest.Registry, as string, platforms ...string) (tagged, pinned string) {
	var images []v1.Image
	for _, platform := range platforms {
		images = append(images, airgaptest.Image(t, as, platform))
	}
	index := airgaptest.Index(t, images...)
	digest, err := index.Digest()
	must(t, err)
	repository, _, _ := strings.Cut(as, ":")
	return r.Push(t, as, index), r.Host + "/" + repository + "@" + digest.String()
}

func TestBundleIsReproducibleAndHoldsOnlyThePlatformsAskedFor(t *testing.T) {
	isolate(t)
	r := airgaptest.NewRegistry(t, nil)
	app, pinned := pushApp(t, r, "app:1", amd64, arm64, "linux/riscv64", "unknown/unknown")
	tool := r.Push(t, "tool:2", airgaptest.Image(t, "tool", "linux/amd64/v3"))

	first := succeeds(t, "bundle-artifacts", plain, "--platform", amd64+","+arm64, "-o", "a.tar", app, tool, pinned)
	has(t, first.stderr, "(100%)", "Wrote ", tool+" exists for linux/amd64/v3, and not for linux/arm64")
	second := runIn(t.Context(), "\ufeff# a list\r\n"+pinned+"\r\n\r\n "+tool+"\n"+app+" # twice\n"+app,
		"bundle-artifacts", plain, "--platform", arm64, "--platform", amd64, "--concurrency=1")
	must(t, second.err)
	if second.stdout != read(t, "a.tar") {
		t.Error("the same images in another order give other bytes")
	}
	has(t, second.stdout, airgaptest.Layer("app:1", amd64), airgaptest.Layer("app:1", arm64))
	lacks(t, second.stdout, airgaptest.Layer("app:1", "linux/riscv64"), airgaptest.Layer("app:1", "unknown/unknown"))
	has(t, succeeds(t, "verify", "a.tar").stdout, pinned+" (linux/amd64, linux/arm64, ", app+" "+pinned[strings.Index(pinned, "sha256:"):], "a.tar is whole")
	succeeds(t, "verify", "--platform", amd64, "a.tar")
	fails(t, []string{"verify", "--platform", arm64, "a.tar"}, tool+" is there for linux/amd64/v3, and missing for linux/arm64")
	wantFiles(t, "a.tar")
}

func TestBundleKeepsATagThatStandsBesideADigest(t *testing.T) {
	isolate(t)
	r := airgaptest.NewRegistry(t, nil)
	app, pinned := pushApp(t, r, "app:1", amd64)
	_, moved := pushApp(t, r, "app:1", amd64, arm64)
	_, first, _ := strings.Cut(pinned, "@")
	_, second, _ := strings.Cut(moved, "@")
	listing := func(names ...string) string {
		succeeds(t, append([]string{"bundle-artifacts", plain, "--platform", amd64, "-o", "a.tar"}, names...)...)
		return succeeds(t, "verify", "a.tar").stdout
	}
	has(t, listing(app+"@"+first, pinned), pinned+" (", app+" "+first)
	lacks(t, listing(app+"@"+first, app), app+" "+first)
	lacks(t, listing(app+"@"+first, app+"@"+second), app+" ")
	lacks(t, listing(pinned), ":latest")
}

func TestBundleNamesEveryProblemAndKeepsTheOldFile(t *testing.T) {
	isolate(t)
	r := airgaptest.NewRegistry(t, nil)
	app, _ := pushApp(t, r, "app:1", arm64)
	hosttest.Write(t, "a.tar", "earlier")
	bundle := func(more ...string) []string {
		return append([]string{"bundle-artifacts", plain, "--platform", amd64, "-o", "a.tar"}, more...)
	}
	fails(t, bundle(app, r.Host+"/app:2"), app+": it exists for linux/arm64, and not for linux/amd64", "/app:2: the registry does not have it")
	fails(t, bundle(r.Host+"/App:1"), "is not an image's name")
	lacks(t, fails(t, bundle("me:hunter2@"+r.Host+"/app:1"), "login"), "hunter2")
	fails(t, bundle(), "no image was named")
	fails(t, bundle(app, "--platform=windows/amd64", "--concurrency=0"), "only Linux", "at least 1")
	fails(t, bundle(app, "--insecure-registries=yes"), "skip-tls-verify")
	fails(t, bundle(app, "--insecure-registries=no"), "has no TLS", "plain-http")
	fails(t, bundle(app, "--ca-file=a.tar"), "holds no certificate")
	lacks(t, fails(t, bundle(app, "--registries-config=a.tar"), "holds no login"), "earlier")
	fails(t, bundle(app, "-o", "nowhere/a.tar"), "cannot write in nowhere")
	fails(t, bundle(app, "-o", "."), "is a directory")
	if wantFiles(t, "a.tar"); read(t, "a.tar") != "earlier" {
		t.Error("the old file was changed")
	}
}

func TestBundleOfABadConnection(t *testing.T) {
	isolate(t)
	layer := airgaptest.Layer("app", amd64)
	var answer atomic.Pointer[func(http.ResponseWriter) bool]
	r := airgaptest.NewRegistry(t, func(w http.ResponseWriter, request *http.Request) bool {
		f := answer.Load()
		return f != nil && strings.HasSuffix(request.URL.Path, digest.FromString(layer).String()) && (*f)(w)
	})
	args := []string{"bundle-artifacts", plain, "--platform", amd64, "-o", "a.tar", r.Push(t, "app:1", airgaptest.Image(t, "app", amd64))}
	send := func(w http.ResponseWriter, content string) bool {
		w.Header().Set("Content-Length", fmt.Sprint(len(layer)))
		_, _ = w.Write([]byte(content))
		return true
	}

	answer.Store(new(func(w http.ResponseWriter) bool { return send(w, strings.ToUpper(layer)) }))
	fails(t, args, "app:1: the part sha256:", "push the image again")
	wantFiles(t)

	ctx, interrupt := context.WithCancel(t.Context())
	answer.Store(new(func(w http.ResponseWriter) bool {
		interrupt()
		return send(w, layer[:5])
	}))
	has(t, fmt.Sprint(runIn(ctx, "", args...).err), "interrupted")
	wantFiles(t)

	answer.Store(new(func(w http.ResponseWriter) bool {
		answer.Store(nil)
		return send(w, layer[:5])
	}))
	succeeds(t, args...)
	succeeds(t, "verify", "a.tar")
}

func TestBundleWithALoginAndAPrivateAuthority(t *testing.T) {
	isolate(t)
	r := airgaptest.NewRegistry(t, nil)
	r.Push(t, "app:1", airgaptest.Image(t, "app", amd64))
	guarded := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if user, password, _ := request.BasicAuth(); user+":"+password != "me:hunter2" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		r.Server.Config.Handler.ServeHTTP(w, request)
	}))
	defer guarded.Close()
	host := strings.TrimPrefix(guarded.URL, "https://")
	login := func(host, secret string) string {
		return fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, host, base64.StdEncoding.EncodeToString([]byte(secret)))
	}
	hosttest.Write(t, "ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: guarded.Certificate().Raw})))
	hosttest.Write(t, "other.json", login("other.test", "me:other"))
	hosttest.Write(t, "wrong.json", login(host, "me:mistyped"))
	hosttest.Write(t, "right.json", login(host, "me:hunter2"))
	args := []string{"bundle-artifacts", "--platform", amd64, "-o", "a.tar", host + "/app:1"}

	fails(t, args, "unknown authority", "--ca-file")
	lacks(t, fails(t, append(args, "--ca-file=ca.pem", "--registries-config=wrong.json"), "Unauthorized", "--registries-config"), "mistyped")
	succeeds(t, append(args, "--ca-file=ca.pem", "--registries-config=other.json", "--registries-config=right.json", "--registries-config=wrong.json")...)
	hosttest.Write(t, os.Getenv("DOCKER_CONFIG")+"/config.json", login(host, "me:hunter2"))
	succeeds(t, append(args, "--insecure-registries=skip-tls-verify")...)
}

func TestBundleAsksTheRepositoryFirst(t *testing.T) {
	isolate(t)
	own, mirror := airgaptest.NewRegistry(t, nil), airgaptest.NewRegistry(t, nil)
	both, only := own.Push(t, "shop/both:1", airgaptest.Image(t, "own", amd64)), own.Push(t, "shop/only:1", airgaptest.Image(t, "only", amd64))
	mirror.Push(t, "site/shop/both:1", airgaptest.Image(t, "mirrored", amd64))
	hosttest.Write(t, "k0s.yaml", "spec: {images: {repository: '"+mirror.Host+"/site'}}")
	args := []string{"bundle-artifacts", plain, "--platform", amd64, "-c", "k0s.yaml", both}

	got := succeeds(t, append(args, only)...)
	has(t, got.stdout, airgaptest.Layer("mirrored", amd64), airgaptest.Layer("only", amd64), `"`+both+`"`)
	lacks(t, got.stdout+got.stderr, airgaptest.Layer("own", amd64), mirror.Host)
	fails(t, append(args, own.Host+"/none:1"), own.Host+"/none:1: the registry does not have it", "and as "+mirror.Host+"/site/none:1")
	mirror.Server.Close()
	has(t, succeeds(t, args...).stderr, both+" comes from its own registry")
}
