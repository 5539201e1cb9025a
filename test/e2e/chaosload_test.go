package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"atoll.dev/atoll/test/chaos"
)

const (
	registers = 3
	// A client that retries must get a page within this time, unless no replica is left.
	pageLimit = 15 * time.Second
)

// load is the steady writers and the steady HTTP client of a chaos run.
type load struct {
	history *chaos.History
	writers []*writer
	running sync.WaitGroup

	// excused is set while no replica is known to be up and in reach.
	excused atomic.Bool

	mu             sync.Mutex
	created        []string
	pages          int
	longestSilence time.Duration
}

type writer struct {
	*load
	id  int
	api rest.Interface
	// done counts its acknowledged writes.
	done atomic.Int64
}

func registerName(i int) string { return fmt.Sprint("register-", i) }

// startLoad has one writer on each worker's balancer, and one outside on the virtual IP.
func (p *plant) startLoad(t *testing.T) (l *load, stop func()) {
	l = &load{history: chaos.NewHistory()}
	for i := range registers {
		must(t, errorOf(p.CoreV1().ConfigMaps(namespace).Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: registerName(i)}}, metav1.CreateOptions{})))
	}
	ctx, cancel := context.WithCancel(t.Context())
	for id, from := range append(slices.Clone(p.workers), p.outsider) {
		address := map[bool]string{true: virtualIP + ":6443", false: balancerAddress}[id == len(p.workers)]
		w := &writer{load: l, id: id, api: p.via(t, from, address).CoreV1().RESTClient()}
		l.writers = append(l.writers, w)
		l.running.Go(func() { w.run(ctx) })
	}
	l.running.Go(func() { l.browse(ctx, p) })
	stop = sync.OnceFunc(func() {
		cancel()
		l.running.Wait()
	})
	t.Cleanup(stop)
	return l, stop
}

// request never repeats by itself: a write that is sent twice would be told that it was refused.
func (w *writer) request(verb string) *rest.Request {
	return w.api.Verb(verb).Namespace(namespace).Resource("configmaps").Timeout(3 * time.Second).MaxRetries(0)
}

func (w *writer) run(ctx context.Context) {
	for serial, ticks := 0, time.Tick(200*time.Millisecond); ctx.Err() == nil; serial++ {
		<-ticks
		value := fmt.Sprintf("w%d-%d", w.id, serial)
		if register, err := w.read(ctx, registerName(serial%registers)); err == nil {
			w.write(ctx, register, value)
		}
		// A lost write to a register is overwritten soon. These stay to the end.
		if serial%5 == 0 && w.request(http.MethodPost).Body(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: value}}).Do(ctx).Error() == nil {
			w.mu.Lock()
			w.created = append(w.created, value)
			w.mu.Unlock()
		}
	}
}

func (w *writer) read(ctx context.Context, key string) (*corev1.ConfigMap, error) {
	register, op := &corev1.ConfigMap{}, chaos.Op{Client: w.id, Key: key, Call: w.history.Now()}
	err := w.request(http.MethodGet).Name(key).Do(ctx).Into(register)
	if op.Was, op.Return = register.Data["value"], w.history.Now(); err == nil {
		w.history.Add(op)
	}
	return register, err
}

// write replaces the value of a register as it was read.
func (w *writer) write(ctx context.Context, register *corev1.ConfigMap, value string) chaos.Outcome {
	op := chaos.Op{Client: w.id, Key: register.Name, Write: true, Was: register.Data["value"], Now: value, Call: w.history.Now()}
	register = register.DeepCopy()
	register.Data = map[string]string{"value": value}
	switch err := w.request(http.MethodPut).Name(register.Name).Body(register).Do(ctx).Error(); {
	case err == nil:
		op.Outcome = chaos.Done
		w.done.Add(1)
	case apierrors.IsConflict(err):
		op.Outcome = chaos.Refused
	}
	op.Return = w.history.Now()
	w.history.Add(op)
	return op.Outcome
}

// quickPage gives up early on a node or a replica that is down.
func (p *plant) quickPage(node host) (string, error) {
	client := http.Client{Timeout: 3 * time.Second, Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
		defer cancel()
		return p.outsider.DialContext(ctx, network, address)
	}}}
	response, err := client.Get(node.url(30080, "/"))
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	return string(page), errors.Join(err, containing(string(page), "atoll"))
}

func (l *load) browse(ctx context.Context, p *plant) {
	for turn, since, ticks := 0, time.Now(), time.Tick(100*time.Millisecond); ctx.Err() == nil; turn++ {
		<-ticks
		_, err := p.quickPage(p.workers[turn%len(p.workers)])
		if l.excused.Load() {
			since = time.Now()
		}
		l.mu.Lock()
		if l.longestSilence = max(l.longestSilence, time.Since(since)); err == nil {
			l.pages, since = l.pages+1, time.Now()
		}
		l.mu.Unlock()
	}
}

// check judges a load that has stopped.
func (l *load) check(t *testing.T, c cluster) error {
	for i := range registers {
		eventually(t, func() error { return errorOf(l.writers[0].read(t.Context(), registerName(i))) })
	}
	list, err := c.CoreV1().ConfigMaps(namespace).List(t.Context(), metav1.ListOptions{})
	must(t, err)
	lost := sets.New(l.created...)
	for _, cm := range list.Items {
		lost.Delete(cm.Name)
	}
	problems := []error{chaos.Check(l.history.Ops(), patience)}
	if len(lost) > 0 {
		problems = append(problems, fmt.Errorf("these acknowledged objects are lost: %s", sets.List(lost)))
	}
	if l.longestSilence > pageLimit {
		problems = append(problems, fmt.Errorf("the Service did not answer for %s, although a replica lived", l.longestSilence))
	}
	return errors.Join(problems...)
}

// plantLosses undoes two acknowledged writes behind the clients' backs.
func (l *load) plantLosses(t *testing.T, c cluster) {
	w, configMaps := l.writers[0], c.CoreV1().ConfigMaps(namespace)
	before, err := w.read(t.Context(), registerName(0))
	must(t, err)
	equal(t, "the outcome of the write to lose", w.write(t.Context(), before, "doomed"), chaos.Done)
	before.ResourceVersion = ""
	must(t, errorOf(configMaps.Update(t.Context(), before, metav1.UpdateOptions{})))
	must(t, configMaps.Delete(t.Context(), l.created[0], metav1.DeleteOptions{}))
}
