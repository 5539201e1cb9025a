package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

const (
	namespace  = metav1.NamespaceDefault
	probeImage = "atoll.test/probe:1"
	probePort  = 8080
)

// cluster is a controller and an administrator's client of it.
type cluster struct {
	controller host
	kubernetes.Interface
}

// found starts a controller and waits until it is healthy.
func found(t testing.TB, controller host, args ...string) cluster {
	t.Helper()
	controller.start(t, args...)
	return connect(t, controller)
}

// foundWithout starts a restored controller, and waits until all that it lacks is the tunnel of nodes that are still to come.
func foundWithout(t testing.TB, nodes string, controller host, args ...string) cluster {
	t.Helper()
	controller.start(t, args...)
	eventually(t, func() error {
		s, err := controller.status(t)
		if err == nil && len(s.Problems) != 1 {
			return fmt.Errorf("%s has the problems %v", controller.Name(), s.Problems)
		} else if err == nil {
			return containing(s.Problems[0].Message, "there is no tunnel from "+nodes)
		}
		return err
	})
	return cluster{controller, controller.client(t, controller.atoll(t, "kubeconfig", "admin"))}
}

func connect(t testing.TB, controller host) cluster {
	t.Helper()
	awaitHealthy(t, controller)
	return cluster{controller, controller.client(t, controller.atoll(t, "kubeconfig", "admin"))}
}

// restConfig connects from this host with a kubeconfig.
func (h host) restConfig(t testing.TB, kubeconfig string) *rest.Config {
	t.Helper()
	config, err := clientcmd.RESTConfigFromKubeConfig([]byte(kubeconfig))
	must(t, err)
	config.Dial, config.Timeout, config.QPS = h.DialContext, 20*time.Second, -1
	return config
}

func (h host) client(t testing.TB, kubeconfig string) kubernetes.Interface {
	t.Helper()
	return clientFor(t, h.restConfig(t, kubeconfig))
}

func clientFor(t testing.TB, config *rest.Config) kubernetes.Interface {
	t.Helper()
	client, err := kubernetes.NewForConfig(config)
	must(t, err)
	return client
}

func (c cluster) token(t testing.TB, args ...string) string {
	t.Helper()
	return strings.TrimSpace(c.controller.atoll(t, append([]string{"token", "create"}, args...)...))
}

// join starts workers with one token and the test images, and waits until they are healthy.
func (c cluster) join(t testing.TB, workers ...host) {
	t.Helper()
	token := c.token(t)
	for _, w := range workers {
		w.write(t, tokenFile, token+"\n")
		w.load(t, "nginx.tar", "probe.tar")
		w.start(t, withPods("worker", "--token-file", tokenFile)...)
	}
	awaitHealthy(t, workers...)
}

func (c cluster) kubectl(t testing.TB, args ...string) string {
	t.Helper()
	return c.controller.atoll(t, append([]string{"kubectl"}, args...)...)
}

// deployWeb applies the sample, and waits for both replicas.
func (c cluster) deployWeb(t testing.TB) {
	t.Helper()
	manifest, err := os.ReadFile("../../examples/web.yaml")
	must(t, err)
	c.controller.write(t, "/tmp/web.yaml", string(manifest))
	c.kubectl(t, "apply", "-f", "/tmp/web.yaml")
	c.kubectl(t, "rollout", "status", "deployment/web", "--timeout", patience.String())
}

func probePod(name string, node host, changes ...func(*corev1.Pod)) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"probe": name}},
		Spec: corev1.PodSpec{
			NodeName: node.Name(), TerminationGracePeriodSeconds: new(int64),
			Containers: []corev1.Container{{Name: "probe", Image: probeImage, ImagePullPolicy: corev1.PullNever}},
		},
	}
	for _, change := range changes {
		change(pod)
	}
	return pod
}

// run creates pods and waits until each one's probe answers.
func (c cluster) run(t testing.TB, pods ...*corev1.Pod) {
	t.Helper()
	for _, pod := range pods {
		// The default service account comes a moment after its namespace.
		eventually(t, func() error {
			_, err := c.CoreV1().Pods(namespace).Create(t.Context(), pod, metav1.CreateOptions{})
			return err
		})
	}
	for _, pod := range pods {
		c.awaitAnswer(t, pod.Name, "hostname", nil)
	}
}

func (c cluster) pod(t testing.TB, name string) *corev1.Pod {
	t.Helper()
	pod, err := c.CoreV1().Pods(namespace).Get(t.Context(), name, metav1.GetOptions{})
	must(t, err)
	return pod
}

func (c cluster) node(t testing.TB, name string) *corev1.Node {
	t.Helper()
	node, err := c.CoreV1().Nodes().Get(t.Context(), name, metav1.GetOptions{})
	must(t, err)
	return node
}

// awaitTaints waits until a node has exactly these: the taint of a new node goes a moment after it is Ready.
func (c cluster) awaitTaints(t testing.TB, node string, want ...string) {
	t.Helper()
	eventually(t, func() error {
		var taints []string
		for _, taint := range c.node(t, node).Spec.Taints {
			taints = append(taints, taint.ToString())
		}
		if !slices.Equal(taints, want) {
			return fmt.Errorf("the taints of %s are %q, want %q", node, taints, want)
		}
		return nil
	})
}

// expose makes a Service of a probe's name in front of it, and returns the Service's address.
func (c cluster) expose(t testing.TB, pod string, port int32) string {
	t.Helper()
	service, err := c.CoreV1().Services(namespace).Create(t.Context(), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: pod},
		Spec: corev1.ServiceSpec{
			Selector: map[string]string{"probe": pod},
			Ports:    []corev1.ServicePort{{Port: port, TargetPort: intstr.FromInt32(port)}},
		},
	}, metav1.CreateOptions{})
	must(t, err)
	return service.Spec.ClusterIP
}

// answers asks a probe through the API server, and fails unless the answer has all the parts.
func (c cluster) answers(t testing.TB, pod, path string, query map[string]string, parts ...string) error {
	answer, err := c.CoreV1().Pods(namespace).ProxyGet("http", pod, fmt.Sprint(probePort), path, query).DoRaw(t.Context())
	if err != nil {
		current, getErr := c.CoreV1().Pods(namespace).Get(t.Context(), pod, metav1.GetOptions{})
		return errors.Join(fmt.Errorf("ask %s: %w: %s\n%+v", pod, err, answer, cmp.Or(current, &corev1.Pod{}).Status.ContainerStatuses), getErr)
	}
	return containing(string(answer), parts...)
}

func (c cluster) awaitAnswer(t testing.TB, pod, path string, query map[string]string, parts ...string) {
	t.Helper()
	eventually(t, func() error { return c.answers(t, pod, path, query, parts...) })
}

// awaitFetch waits until a pod gets a page with all the parts.
func (c cluster) awaitFetch(t testing.TB, pod, url string, parts ...string) {
	t.Helper()
	c.awaitAnswer(t, pod, "get", map[string]string{"url": url}, parts...)
}

func (c cluster) awaitLookup(t testing.TB, pod, name string, parts ...string) {
	t.Helper()
	c.awaitAnswer(t, pod, "lookup", map[string]string{"name": name}, parts...)
}

// awaitLogs waits until a probe's log can be read, which takes the kubelet's serving certificate.
func (c cluster) awaitLogs(t testing.TB, pod string) {
	t.Helper()
	eventually(t, func() error {
		logs, _ := c.controller.try(t, "kubectl", "logs", pod)
		return containing(logs, "probe started")
	})
}

// podURL addresses a probe without a Service.
func (c cluster) podURL(t testing.TB, pod, path string) string {
	t.Helper()
	return fmt.Sprintf("http://%s:%d%s", c.pod(t, pod).Status.PodIP, probePort, path)
}

// workload maps the processes of all pods on some hosts to their commands. A restart would change an ID.
func workload(t testing.TB, hosts ...host) map[int]string {
	t.Helper()
	found := map[int]string{}
	for _, h := range hosts {
		processes, err := h.Processes()
		must(t, err)
		for _, p := range processes {
			if command := strings.Join(p.Args, " "); strings.HasPrefix(command, "/pause") || strings.HasPrefix(command, "/probe") || strings.HasPrefix(command, "nginx") {
				found[p.PID] = command
			}
		}
	}
	return found
}

func sameWorkload(t testing.TB, before map[int]string, hosts ...host) {
	t.Helper()
	if now := workload(t, hosts...); len(before) == 0 || !maps.Equal(before, now) {
		t.Fatalf("the pods' processes were\n%v\nand are\n%v", before, now)
	}
}
