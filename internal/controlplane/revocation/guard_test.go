package revocation

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/apis/apiserver/load"
	"k8s.io/apiserver/pkg/apis/apiserver/validation"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/cel"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"atoll.dev/atoll/internal/host/account"
	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/supervise"
)

// startGuard starts one that remembers people from an earlier run.
func startGuard(t *testing.T, people ...Person) *Guard {
	dir := t.TempDir()
	ca := pki.PairIn(dir, "ca")
	g := &Guard{Config: filepath.Join(dir, "authorization/config.yaml"), Memory: filepath.Join(dir, "revoked.json"), Serving: pki.PairIn(dir, "serving"), CAFile: ca.Cert}
	must(t, pki.FoundAuthority(ca, "ca", time.Hour))
	authority, err := pki.LoadAuthority(ca)
	must(t, err)
	must(t, authority.Ensure(g.Serving, pki.Subject{Name: "guard", Hosts: []string{"127.0.0.1"}}, time.Hour, account.Account{}))
	must(t, g.remember(people))
	group := supervise.NewGroup(slog.New(slog.DiscardHandler), nil, nil, nil)
	t.Cleanup(group.Stop)
	must(t, g.Start(group))
	return g
}

// authorizers reads the config as the API server does, and checks the order of their types.
func authorizers(t *testing.T, g *Guard, want string) []apiserver.AuthorizerConfiguration {
	t.Helper()
	config, err := load.LoadFromFile(g.Config)
	must(t, err)
	must(t, validation.ValidateAuthorizationConfiguration(cel.NewDefaultCompiler(), nil, config, sets.New("Webhook", "Node", "RBAC"), nil).ToAggregate())
	var types []apiserver.AuthorizerType
	for _, authorizer := range config.Authorizers {
		types = append(types, authorizer.Type)
	}
	if fmt.Sprint(types) != want {
		t.Fatalf("the authorizers are %s, want %s", types, want)
	}
	return config.Authorizers
}

func request(name string, ids ...string) *authorizationv1.SubjectAccessReview {
	return &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: name, Extra: map[string]authorizationv1.ExtraValue{user.CredentialIDKey: ids},
	}}
}

func TestTheAPIServerAsksAboutRevokedUsersAndNoOthers(t *testing.T) {
	g := startGuard(t)
	authorizers(t, g, "[Node RBAC]")
	var people []Person
	for _, name := range oddNames {
		people = append(people, Person{Name: name, RevokedAt: time.Now()})
	}
	must(t, g.enforce(people))
	webhook := authorizers(t, g, "[Webhook Node RBAC]")[0].Webhook
	if webhook.FailurePolicy != apiserver.FailurePolicyDeny {
		t.Error("a guard that does not answer lets the revoked in")
	}
	matcher, faults := validation.ValidateAndCompileMatchConditions(cel.NewDefaultCompiler(), webhook.MatchConditions)
	must(t, faults.ToAggregate())
	for _, name := range slices.Concat(oddNames, []string{"", "a", "Jane", "jane doe", "system:node:w1"}) {
		if asks, err := matcher.Eval(t.Context(), request(name)); err != nil || asks != slices.Contains(oddNames, name) {
			t.Errorf("%q: asks is %t, %v", name, asks, err)
		}
	}
	must(t, g.enforce(nil))
	authorizers(t, g, "[Node RBAC]")
}

func TestRememberedRevocationsHoldFromTheFirstRequest(t *testing.T) {
	g := startGuard(t,
		Person{Name: "jane", Certificates: []Certificate{certificate("lost", true), certificate("kept", false)}},
		Person{Name: "joe", RevokedAt: time.Now()})
	config, err := clientcmd.BuildConfigFromFlags("", *authorizers(t, g, "[Webhook Node RBAC]")[0].Webhook.ConnectionInfo.KubeConfigFile)
	must(t, err)
	client, err := rest.HTTPClientFor(config)
	must(t, err)
	for _, tt := range []struct {
		review *authorizationv1.SubjectAccessReview
		denied bool
	}{
		{request("jane", idPrefix+"lost"), true},
		{request("jane", idPrefix+"kept"), false},
		{request("jane", UnlistedID), true},
		{request("joe", UnlistedID), true},
		{request("joe", "JTI=token"), false},
		{request("joe"), false},
		{request("other", idPrefix+"lost"), false},
	} {
		// The guard must never allow anything, whatever the request comes with.
		tt.review.Status.Allowed = true
		body, err := json.Marshal(tt.review)
		must(t, err)
		response, err := client.Post(config.Host, "application/json", bytes.NewReader(body))
		must(t, err)
		var answer authorizationv1.SubjectAccessReview
		must(t, errors.Join(json.NewDecoder(response.Body).Decode(&answer), response.Body.Close()))
		if answer.Status.Denied != tt.denied || answer.Status.Allowed {
			t.Errorf("%s with %v: %+v", tt.review.Spec.User, tt.review.Spec.Extra, answer.Status)
		}
	}
}

func TestADamagedReviewGetsNoVerdict(t *testing.T) {
	answer := httptest.NewRecorder()
	startGuard(t).review(answer, httptest.NewRequest(http.MethodPost, "/", strings.NewReader(`{"spec":`)))
	if answer.Code != http.StatusBadRequest {
		t.Errorf("got %d %s", answer.Code, answer.Body)
	}
}

func TestOwnAuthorizationIsAProblemOnlyOnceSomebodyIsRevoked(t *testing.T) {
	var g Guard
	must(t, g.enforce(nil))
	hosttest.WantError(t, g.enforce([]Person{{Name: "jane", RevokedAt: time.Now()}}), "cannot deny a revoked kubeconfig")
}
