// Package objectevent lets a loop tell people about an object through Events, without repeating itself at each run.
package objectevent

import (
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"

	"atoll.dev/atoll/internal/kubewatch"
	"atoll.dev/atoll/internal/supervise"
)

// The API keeps an Event for an hour.
const repeatAfter = 30 * time.Minute

// Teller serves one loop.
type Teller struct {
	recorder record.EventRecorder
	told     map[news]time.Time
}

type news struct {
	about   types.UID
	message string
}

// Start returns a Teller that speaks as source until the group stops.
func Start(g *supervise.Group, client kubernetes.Interface, source string) *Teller {
	broadcaster := record.NewBroadcaster()
	broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: client.CoreV1().Events("")})
	g.OnStop(broadcaster.Shutdown)
	return New(broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: source}))
}

// New returns a Teller that speaks through recorder.
func New(recorder record.EventRecorder) *Teller { return &Teller{recorder, map[news]time.Time{}} }

// Note tells of something that went well.
func (t *Teller) Note(about kubewatch.Object, reason, format string, args ...any) {
	t.tell(about, corev1.EventTypeNormal, reason, fmt.Sprintf(format, args...))
}

// Warn tells of something that a person must put right.
func (t *Teller) Warn(about kubewatch.Object, reason, format string, args ...any) {
	t.tell(about, corev1.EventTypeWarning, reason, fmt.Sprintf(format, args...))
}

func (t *Teller) tell(about kubewatch.Object, kind, reason, message string) {
	key := news{about.GetUID(), message}
	if time.Since(t.told[key]) < repeatAfter {
		return
	}
	maps.DeleteFunc(t.told, func(_ news, at time.Time) bool { return time.Since(at) >= repeatAfter })
	t.told[key] = time.Now()
	t.recorder.Event(about, kind, reason, message)
}
