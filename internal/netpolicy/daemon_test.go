package netpolicy_test

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/netpolicy/attach"
	"atoll.dev/atoll/internal/netpolicy/enforce"
	"atoll.dev/atoll/internal/supervise"
)

const store = "/var/lib/network-policy.json"

// startDaemon runs a new Enforcer against an API that answers every request with a status.
func (n *node) startDaemon(status int) *supervise.Group {
	return n.startEnforcer(enforce.New(config()), func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) })
}

func (n *node) startEnforcer(e *enforce.Enforcer, answer http.HandlerFunc) *supervise.Group {
	api := httptest.NewServer(answer)
	client, err := kubernetes.NewForConfig(&rest.Config{Host: api.URL})
	hosttest.Must(n.t, err)
	log := slog.New(slog.DiscardHandler)
	g := supervise.NewGroup(log, health.NewTracker(log), nil, nil)
	g.OnStop(api.Close)
	daemon := enforce.Node{Enforcer: e, Name: thisNode, Client: client, Watcher: client, Store: store}
	hosttest.Must(n.t, daemon.Start(context.Background(), g))
	return g
}

func TestDaemonWithoutAFeedFromTheAPI(t *testing.T) {
	onNode(t, func(n *node) {
		w := guardedWorld()
		start := func(slot int) error { return n.lease(slot, w.local[slot]).Send(attach.Socket(leases)) }
		hosttest.WantError(t, start(server), "the atoll daemon", "does not answer")

		// The leader is of a version that has no feeds.
		g := n.startDaemon(http.StatusForbidden)
		hosttest.Must(t, start(server))
		g.Stop()

		// The leader is about to write one.
		g = n.startDaemon(http.StatusNotFound)
		hosttest.WantError(t, start(server), "has not told this node")
		g.Stop()

		feed, err := json.Marshal(published(t, &n.compiler, w.Cluster))
		hosttest.Must(t, err)
		hosttest.Write(t, store, string(feed))
		g = n.startDaemon(http.StatusServiceUnavailable)
		for slot := range w.local {
			hosttest.Must(t, start(slot))
		}
		g.Stop()
		n.want(true, v4(friend), v4(server))
		n.want(false, v4(stranger), v4(server))

		hosttest.Write(t, store, string(feed[:len(feed)/2]))
		g = n.startDaemon(http.StatusServiceUnavailable)
		defer g.Stop()
		await(t, "a warning", func() bool {
			warnings := g.Health.Warnings()
			return len(warnings) == 1 && strings.Contains(warnings[0].Message, store+" cannot be read")
		})
		n.want(false, v4(stranger), v4(server))
	})
}

func TestPodIsNotAheadOfTheFirstPolicy(t *testing.T) {
	onNode(t, func(n *node) {
		w, asked := guardedWorld(), make(chan struct{}, 1)
		start := func(slot int) error { return n.lease(slot, w.local[slot]).Send(attach.Socket(leases)) }
		// The API has a policy in the namespace one, and the node's feed is from before that.
		api := func(reply http.ResponseWriter, r *http.Request) {
			reply.Header().Set("Content-Type", "application/json")
			switch strings.TrimPrefix(r.URL.Path, "/apis/networking.k8s.io/v1/namespaces/") {
			case "one/networkpolicies":
				asked <- struct{}{}
				_, _ = io.WriteString(reply, `{"items":[{}]}`)
			case "two/networkpolicies":
				_, _ = io.WriteString(reply, `{"items":[]}`)
			default:
				reply.WriteHeader(http.StatusServiceUnavailable)
			}
		}
		hosttest.Write(t, store, "{}")
		g := n.startEnforcer(enforce.New(config()), api)
		hosttest.Must(t, n.lease(spare, runningPod("two", "unguarded", spare)).Send(attach.Socket(leases)))
		hosttest.WantError(t, start(server), "has not told this node")
		<-asked
		g.Stop()

		n.Patience = time.Hour
		defer n.startEnforcer(n.Enforcer, api).Stop()
		started := make(chan error)
		go func() { started <- start(server) }()
		<-asked
		n.Use(published(t, &n.compiler, w.Cluster))
		hosttest.Must(t, <-started)
		n.want(false, outsiders[0], v4(server))

		hosttest.Must(t, start(friend))
		n.want(true, v4(friend), v4(server))
		if len(asked) > 0 {
			t.Error("the API was asked of a namespace that the feed covers")
		}
	})
}
