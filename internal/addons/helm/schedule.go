package helm

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"atoll.dev/atoll/api/helm/v1beta1"
	k0s "atoll.dev/atoll/api/k0s/v1beta1"
)

type uid = types.UID

const firstRetry, lastRetry = 5 * time.Second, 10 * time.Minute

// job is the state of the work on one Chart.
type job struct {
	// input stands for all that the work depends on. A change ends the work under way, and the backoff.
	input string
	// surroundings stands for what work that waits is waiting on.
	surroundings string
	outcome
	due     time.Time
	backoff time.Duration

	// result and cancel are nil while no work is under way.
	result chan outcome
	cancel context.CancelFunc
}

func (j *job) busy() bool { return j.result != nil }

// outcome is what came of one run.
type outcome struct {
	err error
	// deployed says that the release matches the Chart, with this version.
	deployed bool
	version  string
	// waits says that there is nothing to do until another Chart or controller changes.
	waits bool
	// pause replaces the backoff.
	pause time.Duration
}

// collect takes the outcome of work that has ended.
func (j *job) collect() {
	select {
	case j.outcome = <-j.result:
	default:
		return
	}
	j.cancel()
	j.result, j.cancel = nil, nil
	pause := resyncInterval
	if j.err == nil {
		j.backoff = 0
	} else if !j.waits {
		j.backoff = min(max(2*j.backoff, firstRetry), lastRetry)
		pause = cmp.Or(j.pause, j.backoff)
	}
	j.due = time.Now().Add(pause)
}

// schedule starts the work that is due. objects are in the order of their installation.
func (t *term) schedule(ctx context.Context, objects []v1beta1.Chart, all statements) {
	free := cmp.Or(t.Config.ConcurrencyLevel, k0s.Default().Spec.Extensions.Helm.ConcurrencyLevel)
	for id, j := range t.jobs {
		j.collect()
		gone := !slices.ContainsFunc(objects, func(chart v1beta1.Chart) bool { return chart.UID == id })
		switch {
		case j.busy() && gone:
			j.cancel()
			fallthrough
		case j.busy():
			free--
		case gone:
			delete(t.jobs, id)
			delete(t.secretsKept, id)
		}
	}
	// All inputs come first, as whether a Chart must wait depends on those of the others.
	works := make([]*work, len(objects))
	for i, chart := range objects {
		works[i] = t.newWork(chart, objects, all)
		t.noteInput(works[i])
	}
	for _, w := range works {
		j := t.jobs[w.chart.UID]
		w.waitsFor = t.firstInLine(w.chart, objects)
		surroundings := fmt.Sprint(w.waitsFor, w.otherArchives, w.peerArchives)
		if !j.busy() && free > 0 && (!time.Now().Before(j.due) || j.waits && j.surroundings != surroundings) {
			free--
			j.surroundings = surroundings
			t.begin(ctx, j, w)
		}
	}
}

func (t *term) noteInput(w *work) {
	input := fmt.Sprint(w.chart.Generation, w.chart.DeletionTimestamp != nil, w.rival)
	if w.chart.DeletionTimestamp == nil {
		input += fmt.Sprint(w.attempt(), w.local.err)
	}
	switch j := t.jobs[w.chart.UID]; {
	case j != nil && j.input == input:
	case j != nil && j.busy():
		j.cancel()
		// Whatever this run says, it is not about the next input, even if that is the former one again.
		j.input, j.deployed = "", false
	default:
		t.jobs[w.chart.UID] = &job{input: input}
	}
}

func (t *term) begin(ctx context.Context, j *job, w *work) {
	result := make(chan outcome, 1)
	ctx, j.cancel = context.WithCancel(ctx)
	j.result = result
	t.running.Go(func() {
		result <- w.run(ctx)
		t.changed.Pull()
	})
}

// firstInLine names a Chart that must be done before this one. Charts are uninstalled in the reverse order,
// and there a failure holds up no other.
func (t *term) firstInLine(chart v1beta1.Chart, objects []v1beta1.Chart) string {
	leaving := chart.DeletionTimestamp != nil
	for _, other := range objects {
		j := t.jobs[other.UID]
		switch {
		case other.Namespace != v1beta1.Namespace || leaving != (other.DeletionTimestamp != nil):
		case !leaving && other.Spec.Order < chart.Spec.Order && !j.deployed,
			leaving && other.Spec.Order > chart.Spec.Order && j.err == nil && slices.Contains(other.Finalizers, v1beta1.Finalizer):
			return other.Name
		}
	}
	return ""
}

// rivalOf names another Chart that has the better right to this one's release: the one that installed it, or else the older.
func rivalOf(chart v1beta1.Chart, objects []v1beta1.Chart) string {
	release := func(c v1beta1.Chart) string {
		return cmp.Or(c.Status.Namespace, c.ReleaseNamespace()) + "/" + cmp.Or(c.Status.ReleaseName, c.ReleaseName())
	}
	rank := func(c v1beta1.Chart) string {
		return fmt.Sprint(c.Status.ReleaseName == "", c.DeletionTimestamp != nil, c.CreationTimestamp.UTC().Format(time.RFC3339), c.Name)
	}
	for _, other := range objects {
		if other.Namespace == v1beta1.Namespace && other.Name != chart.Name && release(other) == release(chart) && rank(other) < rank(chart) {
			return other.Name
		}
	}
	return ""
}
