// Package dynamicconfig makes a controller follow the ClusterConfig object, and keep the last good settings when it cannot.
package dynamicconfig

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/controlplane/clusterconfig"
	"atoll.dev/atoll/internal/crd"
	"atoll.dev/atoll/internal/supervise"
)

// Component is the name under which `status` tells of the object.
const Component = "dynamic-config"

const (
	requestTimeout = 20 * time.Second
	// The API server drops an Event after an hour.
	repeatEventAfter = 45 * time.Minute
)

// Runner is what runs on the cluster-wide settings.
type Runner interface {
	// Vet finds the faults that need no restart to find.
	Vet(ctx context.Context, spec v1beta1.ClusterSpec) error
	// Switch runs with spec. If that fails, it goes back to the settings it had.
	Switch(ctx context.Context, spec v1beta1.ClusterSpec) error
	// Keep starts whatever does not run yet with the settings it has.
	Keep(ctx context.Context) error
}

// Follower holds one controller to the object.
type Follower struct {
	Log *slog.Logger
	// Controller is this one's name.
	Controller string
	// File is the controller's own config, and Current the settings that Runner has.
	File, Current v1beta1.ClusterSpec
	Memory        Memory
	Runner        Runner
	Client        kubernetes.Interface
	Objects       dynamic.Interface

	defined bool
	verdict verdict
}

// verdict is what came of one revision of the object. A revision is tried once, as a try may be an outage.
type verdict struct {
	uid        types.UID
	generation int64
	notices    []string
	failure    error
	toldAt     time.Time
}

// Start runs with the cluster's last good settings, and follows the object from then on.
func (f *Follower) Start(ctx context.Context, g *supervise.Group) error {
	if err := g.Until(ctx, Component, f.catchUp); err != nil {
		return err
	}
	if !same(f.File, f.Current) {
		f.Log.Warn("the cluster-wide settings in this controller's file are not used, as the ClusterConfig object has others; change those with `atoll config edit`")
	}
	changed := supervise.NewTrigger()
	crd.Notify(g, f.Objects.Resource(clusterconfig.Resource), changed)
	g.Loop(supervise.Loop{Name: Component, Needs: []string{component.APIServer}, Every: time.Minute, Trigger: changed, Run: f.reconcile})
	return nil
}

// catchUp does not read the object: that may be wrong, and a controller that is new or was down has never seen the one before.
func (f *Follower) catchUp(ctx context.Context) error {
	lastGood, err := f.loadLastGood(ctx)
	if apierrors.IsNotFound(err) {
		// Once these are the cluster's, a correction of the file would come too late.
		if err := f.Runner.Vet(ctx, f.Current); err != nil {
			return supervise.Permanent(fmt.Errorf("%w\ncorrect that in the config file", err))
		}
		lastGood, err = f.createLastGood(ctx)
	}
	if err != nil {
		return err
	}
	spec, _, err := f.File.WithDynamic(lastGood)
	if err == nil && !same(spec, f.Current) {
		err = f.adopt(ctx, spec)
	}
	if err != nil {
		f.Log.Warn("cannot run with the cluster's last good settings", "error", err)
	}
	// What does not start is tried again, and reported, by reconcile.
	_ = f.Runner.Keep(ctx)
	return nil
}

func (f *Follower) adopt(ctx context.Context, spec v1beta1.ClusterSpec) error {
	if !same(spec, f.Current) {
		if err := f.Runner.Vet(ctx, spec); err != nil {
			return err
		}
	}
	if err := f.Runner.Switch(ctx, spec); err != nil {
		return err
	}
	f.Current = spec
	return nil
}

func (f *Follower) reconcile(ctx context.Context) error {
	object, strays, err := f.find(ctx)
	if err != nil {
		return errors.Join(err, f.Runner.Keep(ctx))
	}
	if object.GetUID() != f.verdict.uid || object.GetGeneration() != f.verdict.generation {
		f.verdict = f.judge(ctx, object)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	problems := []error{f.Runner.Keep(ctx), f.conclude(ctx, object)}
	if f.verdict.failure != nil {
		problems = append(problems, fmt.Errorf("keeps the last good settings; correct the object with `atoll config edit`:\n%w", f.verdict.failure))
	}
	for _, stray := range strays {
		problems = append(problems, fmt.Errorf("the ClusterConfig %s has no effect, as only %s/%s counts; delete it", stray, clusterconfig.Namespace, clusterconfig.Name))
	}
	return errors.Join(problems...)
}

func (f *Follower) judge(ctx context.Context, object *unstructured.Unstructured) verdict {
	spec, notices, err := clusterconfig.Read(object, f.File)
	if err == nil {
		err = f.adopt(ctx, spec)
	}
	return verdict{uid: object.GetUID(), generation: object.GetGeneration(), notices: notices, failure: err}
}

// conclude stores settings that proved good, and only then tells of the verdict.
func (f *Follower) conclude(ctx context.Context, object *unstructured.Unstructured) error {
	if time.Since(f.verdict.toldAt) < repeatEventAfter {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := f.Memory.save(f.Current); err != nil {
		return err
	}
	if f.verdict.failure == nil {
		if err := f.saveLastGood(ctx); err != nil {
			return err
		}
	}
	if _, err := f.Client.CoreV1().Events(clusterconfig.Namespace).Create(ctx, f.event(object), metav1.CreateOptions{}); err != nil {
		return fmt.Errorf("write the Event: %w", err)
	}
	f.verdict.toldAt = time.Now()
	return nil
}
