package e2e

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"atoll.dev/atoll/internal/lab"
	"atoll.dev/atoll/test/figures"
)

const (
	webPort      = 30080
	quickPolling = 25 * time.Millisecond
)

// subject is a way to make one host a whole cluster.
type subject struct {
	name string
	// args are atoll's. The baseline has none.
	args []string
}

var (
	baseline = subject{name: figures.Baseline}
	single   = subject{"--single", withPods("controller", "--single")}
	joinable = subject{"--enable-worker", withPods("controller", "--enable-worker", "--no-taints")}
	subjects = []subject{baseline, single, joinable}
)

// newTable is saved for the report when the benchmark has passed.
func newTable(b *testing.B, title string) *figures.Table {
	table, dir := &figures.Table{Title: title}, setting(b, "ATOLL_FIGURES")
	b.ReportMetric(0, "ns/op")
	b.Cleanup(func() {
		if !b.Failed() {
			must(b, table.Save(dir))
		}
	})
	return table
}

func rounds(b *testing.B) int {
	n, err := strconv.Atoi(setting(b, "ATOLL_ROUNDS"))
	must(b, err)
	return n
}

// contender is a subject's host. It has a lab of its own, and so shares no page of an executable with another.
type contender struct {
	cluster
	site       site
	args       []string
	kubeconfig string
	started    time.Time
}

// prepare leaves the executables and the image on the disk and in the page cache.
func (s subject) prepare(b *testing.B) *contender {
	c := &contender{args: s.args, kubeconfig: dataDir + "/pki/admin.conf"}
	spec := lab.HostSpec{Name: "node", DefaultRoute: true}
	if s.args != nil {
		c.site = newSite(b)
		c.controller = c.site.host(b, spec)
		c.controller.load(b, "nginx.tar")
	} else {
		c.site = newSiteOf(b, lab.Spec{Executable: filepath.Join(setting(b, "ATOLL_BASELINE"), "starter")})
		c.controller = c.site.host(b, spec)
		c.controller.copyInto(b, "/opt/upstream", upstreamPrograms(b)...)
		c.controller.copyInto(b, "/opt/images", filepath.Join(setting(b, "ATOLL_IMAGES"), "pause.tar"), filepath.Join(setting(b, "ATOLL_IMAGES"), "nginx.tar"))
		c.controller.atoll(b, "prepare", c.controller.Address().String())
		c.args, c.kubeconfig = []string{"run", c.controller.Address().String()}, "/etc/kubernetes/admin.crt.conf"
	}
	unix.Sync()
	return c
}

func upstreamPrograms(b *testing.B) []string {
	files, err := filepath.Glob(filepath.Join(setting(b, "ATOLL_BASELINE"), "upstream", "*"))
	must(b, err)
	return files
}

func (h host) copyInto(t testing.TB, dir string, files ...string) {
	for _, path := range files {
		h.receive(t, path, filepath.Join(dir, filepath.Base(path)))
	}
}

// start returns the seconds until the API is ready.
func (c *contender) start(b *testing.B) float64 {
	must(b, c.tryStart(b))
	return time.Since(c.started).Seconds()
}

func (c *contender) tryStart(b *testing.B) error {
	c.started = time.Now()
	c.controller.start(b, c.args...)
	err := lastError(patience, quickPolling, func() error {
		kubeconfig, err := os.ReadFile(c.controller.Path(c.kubeconfig))
		if err == nil {
			config := c.controller.restConfig(b, string(kubeconfig))
			config.ContentType, config.Timeout = runtime.ContentTypeProtobuf, 0
			c.Interface = clientFor(b, config)
		}
		return err
	})
	if err != nil {
		return err
	}
	return lastError(patience, quickPolling, func() error { return c.apiReady(b.Context()) })
}

func (c *contender) apiReady(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return c.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error()
}

// serve deploys the sample, and returns the seconds from the start until its NodePort answers.
func (c *contender) serve(b *testing.B, replicas int32) float64 {
	must(b, c.deploy(b, replicas))
	promptly(b, c.webAnswers)
	return time.Since(c.started).Seconds()
}

func (c *contender) deploy(b *testing.B, replicas int32) error {
	manifest, err := os.ReadFile("../../examples/web.yaml")
	must(b, err)
	first, second, _ := strings.Cut(string(manifest), "\n---\n")
	var deployment appsv1.Deployment
	var service corev1.Service
	must(b, errors.Join(yaml.UnmarshalStrict([]byte(first), &deployment), yaml.UnmarshalStrict([]byte(second), &service)))
	deployment.Spec.Replicas = &replicas
	// The namespace comes a moment after the API is ready.
	return errors.Join(lastError(patience, quickPolling, func() error {
		_, err := c.AppsV1().Deployments(namespace).Create(b.Context(), &deployment, metav1.CreateOptions{})
		return err
	}), lastError(patience, quickPolling, func() error {
		_, err := c.CoreV1().Services(namespace).Create(b.Context(), &service, metav1.CreateOptions{})
		return err
	}))
}

func (c *contender) webAnswers() error {
	return c.controller.hasPage(c.controller.url(webPort, "/"), "web-")
}

// promptly is eventually for what is timed.
func promptly(t testing.TB, check func() error) {
	t.Helper()
	poll(t, patience, quickPolling, check)
}
