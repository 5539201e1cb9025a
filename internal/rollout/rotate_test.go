package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"atoll.dev/atoll/api/yamldoc"
	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/pki/rotation"
)

type silence struct{ Reporter }

func (silence) Doing(_, _ string)  {}
func (silence) Idle(_, _ string)   {}
func (silence) Notice(_, _ string) {}

// journal lists what was done to all hosts.
type journal struct {
	mu      sync.Mutex
	entries []string
}

// rotating is a host that takes the stored phase when it starts.
type rotating struct {
	Node
	Rotator
	*journal
	name    string
	stored  *rotation.Plan
	reached rotation.Phase
	fault   error
}

func (n *rotating) note(what string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.entries = append(n.entries, n.name+" "+what)
}

func (n *rotating) StoredRotation(context.Context) (*rotation.Plan, error) { return n.stored, nil }

func (n *rotating) RotationReached(context.Context, rotation.Plan) (rotation.Phase, error) {
	return n.reached, nil
}

func (n *rotating) StoreRotation(_ context.Context, plan rotation.Plan) error {
	n.stored = &plan
	n.note(fmt.Sprint("stores ", plan.Phase))
	return nil
}

func (n *rotating) Stop(context.Context) error { return nil }

func (n *rotating) Start(context.Context) error {
	n.reached = n.stored.Phase
	n.note("restarts")
	return nil
}

func (n *rotating) Await(context.Context, time.Duration) ([]string, error) { return nil, n.fault }

// rotationOf has the worker h1 and the controllers h2 and h3.
func rotationOf(t *testing.T) (*rotationRun, []*rotating) {
	s, done := running(t, "worker", "controller", "controller"), &journal{}
	engine := &Engine{File: s.file, Report: silence{}, Options: Options{WaitLimit: time.Minute}}
	r := &rotationRun{session: &session{Engine: engine, hosts: s.file.Cluster.Spec.Hosts, links: map[yamldoc.Path]*link{}}, workers: s.Hosts[:1], controllers: s.Hosts[1:]}
	var nodes []*rotating
	for i, h := range s.Hosts {
		nodes = append(nodes, &rotating{journal: done, name: h.Label()})
		r.links[h.Path()] = &link{Node: nodes[i]}
	}
	return r, nodes
}

func TestAPhaseTakesTheHostsInTurn(t *testing.T) {
	for name, tt := range map[string]struct {
		phase   rotation.Phase
		prepare func(h2 *rotating)
		want    string
	}{
		"all controllers have the keys before one restarts": {rotation.Trust, func(*rotating) {},
			"h2 stores not begun, h3 stores not begun, h2 stores trust, h2 restarts, h3 stores trust, h3 restarts, h1 stores trust, h1 restarts"},
		"a host that is done is left alone": {rotation.Sign, func(h2 *rotating) { h2.reached = rotation.Sign },
			"h3 stores sign, h3 restarts, h1 stores sign, h1 restarts"},
		"none follows one that does not come back": {rotation.Retire, func(h2 *rotating) { h2.fault = errors.New("no API") },
			"h2 stores retire, h2 restarts"},
	} {
		t.Run(name, func(t *testing.T) {
			r, nodes := rotationOf(t)
			key := rotation.Change{New: rotation.KeyPair{Key: []byte("secret")}}
			r.plan = rotation.Plan{Phase: tt.phase, Cluster: key, Etcd: &key}
			tt.prepare(nodes[1])
			err := r.takePhase(t.Context(), false)
			if got := strings.Join(nodes[0].entries, ", "); got != tt.want || !errors.Is(err, nodes[1].fault) {
				t.Errorf("got %s, want %s; %v", got, tt.want, err)
			}
			if plan := nodes[0].stored; plan != nil && (plan.Cluster.New.Key != nil || plan.Etcd != nil) {
				t.Errorf("the worker was given a key: %+v", plan)
			}
		})
	}
}

func TestARotationThatWasBegunIsNotReplaced(t *testing.T) {
	begun, _, err := pki.NewAuthority("begun", time.Hour)
	hosttest.Must(t, err)
	other, _, err := pki.NewAuthority("other", time.Hour)
	hosttest.Must(t, err)
	r, nodes := rotationOf(t)
	nodes[2].stored = &rotation.Plan{Phase: rotation.Sign, Cluster: rotation.Change{New: rotation.KeyPair{Cert: begun}}}

	r.Own = &rotation.KeyPair{Cert: other}
	hosttest.WantError(t, r.findPlan(t.Context()), "another authority is under way")
	for _, r.Own = range []*rotation.KeyPair{nil, {Cert: begun}} {
		r.plan, r.begun, r.Until = rotation.Plan{}, false, rotation.Trust
		hosttest.Must(t, r.findPlan(t.Context()))
		if !slices.Equal(r.plan.Cluster.New.Cert, begun) || !r.begun || r.Until != rotation.Sign {
			t.Errorf("begun is %t, and it goes until %s with %s", r.begun, r.Until, r.plan.Cluster.New.Cert)
		}
	}
}

func TestNoRotationLeavesAHostOut(t *testing.T) {
	r, _ := rotationOf(t)
	for _, l := range r.links {
		l.err = errors.New("no route to host")
	}
	hosttest.WantError(t, r.run(t.Context()), "nothing was changed", "h1: no route to host", "h3: no route to host", "every host must take part")
}
