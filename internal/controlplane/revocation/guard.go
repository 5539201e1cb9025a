package revocation

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/yaml"

	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/host/account"
	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/kubewatch"
	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/supervise"
)

// Guard is the authorizer that one controller's API server asks about the users who have a revoked certificate, and no others.
type Guard struct {
	// Config is the API server's AuthorizationConfiguration, which it reads again when that changes. It is empty if the user has one.
	Config string
	// Memory is a file with the records, so that they hold from the API server's first request.
	Memory    string
	APIServer account.Account
	// Serving is a certificate for 127.0.0.1, and CAFile vouches for it.
	Serving pki.Pair
	CAFile  string

	people    atomic.Pointer[[]Person]
	listening bool
	serving   *supervise.Group
}

// Start writes the API server's config. It must come before that server.
func (g *Guard) Start(group *supervise.Group) error {
	g.serving = group.Sub()
	group.OnStop(g.serving.Stop)
	if g.Config == "" {
		return nil
	}
	dir := filepath.Dir(g.Config)
	if err := errors.Join(durable.MkdirAll(dir, 0o700), g.APIServer.Own(dir)); err != nil {
		return err
	}
	// The file is derived, and Follow writes it again.
	var people []Person
	data, _ := os.ReadFile(g.Memory)
	_ = json.Unmarshal(data, &people)
	return g.enforce(people)
}

// Follow enforces the cluster's records from now on.
func (g *Guard) Follow(group *supervise.Group, client kubernetes.Interface) {
	records, changed := kubewatch.ConfigMaps(group, client, label+"="+revoked, ""), supervise.NewTrigger()
	records.Notify(group, changed)
	group.Loop(supervise.Loop{Name: "revocations", Needs: []string{component.APIServer}, Every: time.Minute, Trigger: changed, Run: func(context.Context) error {
		if !records.Synced() {
			return health.ErrStarting
		}
		var people []Person
		var problems []error
		for _, cm := range records.List() {
			person, err := decode(cm)
			if problems = append(problems, err); err == nil {
				people = append(people, person)
			}
		}
		// A record that cannot be read must not let its user back in.
		if before := g.people.Load(); before != nil && errors.Join(problems...) != nil {
			for _, old := range *before {
				if !slices.ContainsFunc(people, func(p Person) bool { return p.Name == old.Name }) {
					people = append(people, old)
				}
			}
		}
		slices.SortFunc(people, byName)
		return errors.Join(append(problems, g.enforce(people), g.remember(people))...)
	}})
}

func (g *Guard) remember(people []Person) error {
	if len(people) == 0 {
		return durable.Remove(g.Memory)
	}
	data, err := json.Marshal(people)
	if err != nil {
		return err
	}
	return durable.WriteFile(g.Memory, data, 0o600)
}

// ErrOwnAuthorization says why nothing can be revoked.
var ErrOwnAuthorization = errors.New("spec.api.extraArgs sets how the API authorises requests, so this controller cannot deny a revoked kubeconfig; " +
	"remove authorization-mode and authorization-config there, or take the user's role bindings away")

func (g *Guard) enforce(people []Person) error {
	switch g.people.Store(&people); {
	case g.Config == "" && len(people) > 0:
		return ErrOwnAuthorization
	case g.Config == "":
		return nil
	case len(people) > 0 && !g.listening:
		if err := g.listen(); err != nil {
			return err
		}
		g.listening = true
	}
	data, err := yaml.Marshal(authorizationConfig(people, g.kubeconfig()))
	if err != nil {
		return err
	}
	// Its directory keeps others out. A change of owner would come too late for the API server's reading.
	return durable.WriteFile(g.Config, data, 0o644)
}

func (g *Guard) kubeconfig() string { return filepath.Join(filepath.Dir(g.Config), "revocations.conf") }

func authorizationConfig(people []Person, kubeconfig string) apiserverv1.AuthorizationConfiguration {
	config := apiserverv1.AuthorizationConfiguration{
		TypeMeta:    metav1.TypeMeta{APIVersion: apiserverv1.SchemeGroupVersion.String(), Kind: "AuthorizationConfiguration"},
		Authorizers: []apiserverv1.AuthorizerConfiguration{{Type: "Node", Name: "node"}, {Type: "RBAC", Name: "rbac"}},
	}
	if len(people) == 0 {
		return config
	}
	var names []string
	for _, p := range people {
		// CEL reads Go's escapes.
		names = append(names, strconv.QuoteToASCII(p.Name))
	}
	second := metav1.Duration{Duration: time.Second}
	config.Authorizers = slices.Insert(config.Authorizers, 0, apiserverv1.AuthorizerConfiguration{
		Type: string(apiserverv1.TypeWebhook), Name: "revocations.atoll.dev",
		Webhook: &apiserverv1.WebhookConfiguration{
			AuthorizedTTL: second, UnauthorizedTTL: second, Timeout: metav1.Duration{Duration: 5 * time.Second},
			SubjectAccessReviewVersion: "v1", MatchConditionSubjectAccessReviewVersion: "v1", FailurePolicy: apiserverv1.FailurePolicyDeny,
			ConnectionInfo:  apiserverv1.WebhookConnectionInfo{Type: apiserverv1.AuthorizationWebhookConnectionInfoTypeKubeConfigFile, KubeConfigFile: &kubeconfig},
			MatchConditions: []apiserverv1.WebhookMatchCondition{{Expression: "has(request.user) && request.user in [" + strings.Join(names, ", ") + "]"}},
		},
	})
	return config
}

func (g *Guard) listen() error {
	listener, err := (&net.ListenConfig{}).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	data, err := pki.Client{Server: "https://" + listener.Addr().String(), CAFile: g.CAFile}.Kubeconfig().Encode()
	if err = errors.Join(err, durable.WriteFile(g.kubeconfig(), data, 0o644)); err != nil {
		return errors.Join(err, listener.Close())
	}
	g.serving.Serve(tls.NewListener(listener, g.Serving.ServerTLS()), http.HandlerFunc(g.review))
	return nil
}

func (g *Guard) review(w http.ResponseWriter, r *http.Request) {
	var review authorizationv1.SubjectAccessReview
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 1<<20)).Decode(&review); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	review.Status = authorizationv1.SubjectAccessReviewStatus{}
	for _, p := range *g.people.Load() {
		if p.Name == review.Spec.User && slices.ContainsFunc(review.Spec.Extra[user.CredentialIDKey], p.Denies) {
			review.Status.Denied, review.Status.Reason = true, "this kubeconfig has been revoked"
		}
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(review)
}
