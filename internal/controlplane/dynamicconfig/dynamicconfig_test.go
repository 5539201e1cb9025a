package dynamicconfig

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/controlplane/clusterconfig"
	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/supervise"
)

var must = hosttest.Must

func spec(t *testing.T, text string) v1beta1.ClusterSpec {
	t.Helper()
	config, _, err := v1beta1.Parse("k0s.yaml", []byte("spec: {"+text+"}"))
	must(t, err)
	return config.Spec
}

// runner refuses the scheduler's flag typo.
type runner struct{ kept bool }

func (*runner) Vet(_ context.Context, spec v1beta1.ClusterSpec) error {
	if spec.Scheduler.ExtraArgs["typo"] != "" {
		return errors.New("unknown flag: --typo")
	}
	return nil
}

func (*runner) Switch(context.Context, v1beta1.ClusterSpec) error { return nil }

func (r *runner) Keep(context.Context) error {
	r.kept = true
	return nil
}

func follower(client *fake.Clientset, file v1beta1.ClusterSpec) (*Follower, *runner) {
	r := &runner{}
	return &Follower{Log: slog.New(slog.DiscardHandler), File: file, Current: file, Runner: r, Client: client}, r
}

func TestAWrongFileSeedsNothing(t *testing.T) {
	client := fake.NewClientset()
	f, _ := follower(client, spec(t, "scheduler: {extraArgs: {typo: 1}}"))
	err := f.catchUp(t.Context())
	hosttest.WantError(t, err, "--typo", "config file")
	if _, loadErr := f.loadLastGood(t.Context()); !supervise.IsPermanent(err) || !apierrors.IsNotFound(loadErr) {
		t.Errorf("the controller goes on, or the cluster has the settings: %v, %v", err, loadErr)
	}
}

func TestAControllerStartsWhateverTheLastGoodSettingsAre(t *testing.T) {
	for lastGood, wantPort := range map[string]int{
		"konnectivity: {agentPort: 8200}":                                    8200,
		"konnectivity: {agentPort: 8200}, scheduler: {extraArgs: {typo: 1}}": 8132,
		"konnectivity: {agentPort: 8200}, network: {provider: custom}":       8132,
	} {
		client := fake.NewClientset()
		first, _ := follower(client, spec(t, lastGood))
		must(t, first.saveLastGood(t.Context()))
		second, r := follower(client, spec(t, ""))
		must(t, second.catchUp(t.Context()))
		if got := second.Current.Konnectivity.AgentPort; got != wantPort || !r.kept {
			t.Errorf("%s: the port is %d, want %d; started: %t", lastGood, got, wantPort, r.kept)
		}
	}
}

func TestMemoryGivesWayToTheFile(t *testing.T) {
	memory, file, used := Memory(filepath.Join(t.TempDir(), "memory")), spec(t, "api: {port: 443}"), spec(t, "konnectivity: {agentPort: 8200}")
	want := func(when string, verdict error, port int) {
		t.Helper()
		if got := memory.Recall(file, func(v1beta1.ClusterSpec) error { return verdict }); got.Konnectivity.AgentPort != port || got.API.Port != 443 {
			t.Errorf("%s: the ports are %d and %d", when, got.Konnectivity.AgentPort, got.API.Port)
		}
	}
	want("missing", nil, 8132)
	must(t, memory.save(used))
	want("saved", nil, 8200)
	want("refused", errors.New("no such gate"), 8132)
	hosttest.Write(t, string(memory), "")
	want("empty", nil, 8132)
}

func TestControllersTakeTurns(t *testing.T) {
	ctx, client := t.Context(), fake.NewClientset()
	c1, c2 := &Turn{Client: client, Controller: "c1"}, &Turn{Client: client, Controller: "c2"}
	must(t, c1.Take(ctx))
	c2.Pass(ctx)
	hosttest.WantError(t, c2.Take(ctx), "waiting for c1")
	must(t, c1.Take(ctx))
	c1.Pass(ctx)
	must(t, c2.Take(ctx))
	hosttest.WantError(t, c1.Take(ctx), "waiting for c2")

	// c2 has died with the turn.
	leases := client.CoordinationV1().Leases(clusterconfig.Namespace)
	lease, err := leases.Get(ctx, turnLease, metav1.GetOptions{})
	must(t, err)
	lease.Spec.AcquireTime.Time = time.Now().Add(-turnLimit)
	_, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
	must(t, errors.Join(err, c1.Take(ctx)))
}
