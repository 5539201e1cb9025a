package e2e

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"atoll.dev/atoll/internal/lab"
	"atoll.dev/atoll/internal/pki/token"
)

func decode(t *testing.T, text string, role token.Role) token.Token {
	t.Helper()
	decoded, err := token.Decode(text, role)
	must(t, err)
	return decoded
}

func (h host) tokenClient(t *testing.T, server string, bearer token.Token) kubernetes.Interface {
	t.Helper()
	return clientFor(t, &rest.Config{Host: server, BearerToken: bearer.Bearer, Dial: h.DialContext, TLSClientConfig: rest.TLSClientConfig{CAData: bearer.CA}})
}

func (a airgap) apiURL() string { return fmt.Sprintf("https://%s:6443", a.controller.Address()) }

func (a airgap) tokens(t *testing.T) {
	equal(t, "the list of controller tokens", a.controller.atoll(t, "token", "list", "--role=controller"), "No k0s join tokens found\n")
	worker := decode(t, a.token(t, "--expiry=1h"), token.Worker)
	controller := decode(t, a.token(t, "--role=controller"), token.Controller)
	equal(t, "the worker's server", worker.Server, a.apiURL())
	equal(t, "the controller's server", controller.Server, fmt.Sprintf("https://%s:9443", a.controller.Address()))

	list := a.controller.atoll(t, "token", "list")
	for _, row := range []string{`^ID +ROLE +EXPIRES AT\n`, worker.ID() + ` +worker +\d{4}-.*Z\n`, controller.ID() + ` +controller *\n`} {
		if !regexp.MustCompile(row).MatchString(list) {
			t.Errorf("no match for %q in:\n%s", row, list)
		}
	}
	equal(t, "the output of invalidate", a.controller.atoll(t, "token", "invalidate", worker.ID(), controller.ID()),
		fmt.Sprintf("token %s deleted successfully\ntoken %s deleted successfully\n", worker.ID(), controller.ID()))
	if list := a.controller.atoll(t, "token", "list"); strings.Contains(list, worker.ID()) || strings.Contains(list, controller.ID()) {
		t.Errorf("the tokens are still listed:\n%s", list)
	}
	a.w1.refuses(t, []string{"token", "create"}, "this host is a worker")

	// A pre-shared token counts once its Secret is applied.
	a.controller.atoll(t, "token", "pre-shared", "--cert", dataDir+"/pki/ca.crt", "--url", a.apiURL(), "--out", "/tmp/shared")
	files, err := filepath.Glob(a.controller.Path("/tmp/shared/token_*"))
	must(t, err)
	equal(t, "the number of token files", len(files), 1)
	text, err := os.ReadFile(files[0])
	must(t, err)
	shared := decode(t, string(text), token.Worker)
	client := a.outsider.tokenClient(t, shared.Server, shared)
	if _, err := client.Discovery().ServerVersion(); !apierrors.IsUnauthorized(err) {
		t.Fatalf("before its Secret is applied, the token gets %v", err)
	}
	a.kubectl(t, "apply", "-f", "/tmp/shared/bootstrap-token-"+shared.ID()+".yaml")
	eventually(t, func() error {
		_, err := client.Discovery().ServerVersion()
		return err
	})
}

func (a airgap) wrongTokens(t *testing.T) {
	stranger := a.site.host(t, lab.HostSpec{Name: "stranger"})
	expiring := a.token(t, "--expiry=1s")
	invalidated, good := a.token(t), a.token(t)
	// Used once, so that the API server remembers it for some seconds.
	_, err := stranger.tokenClient(t, a.apiURL(), decode(t, invalidated, token.Worker)).Discovery().ServerVersion()
	must(t, err)
	a.controller.atoll(t, "token", "invalidate", decode(t, invalidated, token.Worker).ID())
	stranger.refuses(t, []string{"worker", invalidated}, "was invalidated")

	stranger.atoll(t, "controller", "--init-only", "--data-dir=/var/lib/other")
	foreign := decode(t, good, token.Worker)
	foreign.CA = []byte(stranger.read(t, "/var/lib/other/pki/ca.crt"))
	foreignText, err := foreign.Encode()
	must(t, err)

	eventually(t, func() error {
		if _, err := stranger.tokenClient(t, a.apiURL(), decode(t, expiring, token.Worker)).Discovery().ServerVersion(); !apierrors.IsUnauthorized(err) {
			return errors.Join(errors.New("the token has not expired"), err)
		}
		return nil
	})
	for name, c := range map[string]struct{ token, message string }{
		"expired":          {expiring, "has expired"},
		"cut short":        {good[:len(good)/2/4*4], "cut short"},
		"no token":         {"hello world!", "not base64"},
		"for a controller": {a.token(t, "--role=controller"), "this is a controller token"},
		"another cluster":  {foreignText, "is not of the cluster"},
	} {
		t.Run(name, func(t *testing.T) {
			stranger.write(t, tokenFile, c.token)
			output := stranger.refuses(t, []string{"worker", "--token-file", tokenFile}, c.message, "atoll token create")
			if strings.Contains(output, c.token) {
				t.Error("the error quotes the token")
			}
		})
	}
	stranger.refuses(t, []string{"worker"}, "has not joined", "--token-file")
	if _, err := a.CoreV1().Nodes().Get(t.Context(), "stranger", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Fatalf("looking for the stranger's Node gives %v", err)
	}
	if _, err := stranger.ReadFile(dataDir + "/pki/node/client.crt"); err == nil {
		t.Fatal("the stranger has a certificate")
	}
}

func (a airgap) tokenCannotClaimANode(t *testing.T) {
	twin := a.site.host(t, lab.HostSpec{Name: "twin"})
	twin.write(t, tokenFile, a.token(t))
	as := func(name string) []string {
		return []string{"worker", "--token-file", tokenFile, "--kubelet-extra-args=--hostname-override=" + name}
	}
	twin.refuses(t, as("w1"), "the name w1 belongs to another host")
	twin.refuses(t, as("c1"), "API certificate of the controller c1")
	twin.refuses(t, as("kubernetes"), "API certificate")
	a.awaitLogs(t, "one")
}

func (a airgap) onlyControllerTokensGetKeys(t *testing.T) {
	// The test is of what the server gives away, not of who the server is.
	client := http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{
		DialContext: a.outsider.DialContext, TLSClientConfig: &tls.Config{InsecureSkipVerify: true},
	}}
	fetchKeys := func(bearer string) string {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, fmt.Sprintf("https://%s:9443/v1beta1/ca", a.controller.Address()), nil)
		must(t, err)
		request.Header.Set("Authorization", "Bearer "+bearer)
		response, err := client.Do(request)
		must(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		must(t, err)
		return fmt.Sprintf("%d %s", response.StatusCode, body)
	}
	worker, controller := decode(t, a.token(t), token.Worker), decode(t, a.token(t, "--role=controller"), token.Controller)
	must(t, containing(fetchKeys(controller.Bearer), `200 {"key":"`, `"cert":"`, `"saKey":"`, `"saPub":"`))
	for _, bearer := range []string{worker.Bearer, "", controller.ID() + ".", controller.ID() + ".0123456789abcdef"} {
		must(t, containing(fetchKeys(bearer)[:4], "401 "))
	}

	// Nor can a worker token read a controller token out of the API.
	_, err := a.outsider.tokenClient(t, a.apiURL(), worker).CoreV1().Secrets(metav1.NamespaceSystem).List(t.Context(), metav1.ListOptions{})
	equal(t, "a refusal to list Secrets", apierrors.IsForbidden(err), true)

	a.controller.atoll(t, "token", "invalidate", controller.ID())
	must(t, containing(fetchKeys(controller.Bearer)[:4], "401 "))
}
