package vm

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"
)

const (
	nodePort  = "10.0.2.15:30080"
	namespace = metav1.NamespaceDefault
)

// node is a machine with the .deb, and a cluster on it.
type node struct {
	*machine
	api *coreclient.CoreV1Client
}

func withPackage(t *testing.T) *machine {
	m := newMachine(t, map[string]string{"atoll.deb": setting(t, "ATOLL_RELEASE") + ".deb"})
	m.sh(t, `[ "$(stat -fc %T /sys/fs/cgroup)" = cgroup2fs ]; dpkg -i atoll.deb`)
	t.Log("the kernel is", m.sh(t, "uname -r"))
	return m
}

func (m *machine) install(t *testing.T, flags string) node {
	m.sh(t, "mkdir -p /var/lib/k0s/images; cp nginx.tar /var/lib/k0s/images/; sync; atoll install controller --start "+flags)
	var kubeconfig string
	eventually(t, func() (err error) {
		kubeconfig, err = m.try("test -e /var/lib/k0s/pki/admin.conf; atoll kubeconfig admin")
		return err
	})
	config, err := clientcmd.RESTConfigFromKubeConfig([]byte(kubeconfig))
	must(t, err)
	config.Dial, config.Timeout, config.QPS = m.dial, time.Minute, -1
	n := node{m, coreclient.NewForConfigOrDie(config)}
	eventually(t, func() error {
		_, err := n.api.ServiceAccounts(namespace).Get(t.Context(), "default", metav1.GetOptions{})
		return err
	})
	m.sh(t, "atoll kubectl apply -f web.yaml")
	m.awaitPage(t, nodePort)
	return n
}

// footprint is what a reset must put back.
const footprint = `
ip -brief link | cut -d ' ' -f 1; ip -4 route show table all; nft list ruleset | grep -i 'kube\|atoll\|cni' || true
ipvsadm -Sn; ipset list -name; cut -d ' ' -f 2 /proc/mounts | grep -v '^/run/user\|binfmt' | sort
ls /sys/fs/cgroup | grep kube || true; pgrep -l 'atoll|kube|containerd|etcd|kine|nginx|pause' || true
find /etc/systemd /etc/cni/net.d /var/lib/k0s /run/k0s /var/log/pods -type f -not -path '*/backups/*' 2>/dev/null | sort || true
`

func (n node) resets(t *testing.T, clean string) {
	n.sh(t, "atoll stop; atoll reset")
	if left := n.sh(t, footprint); left != clean {
		t.Errorf("before the node there was\n%s\nand now there is\n%s", clean, left)
	}
}

func TestNodeWithEtcd(t *testing.T) {
	cuts, err := strconv.Atoi(setting(t, "ATOLL_CUTS"))
	must(t, err)
	m := withPackage(t)
	clean := m.sh(t, footprint)
	n := m.install(t, "--enable-worker --no-taints")
	m.sh(t, "grep cri-containerd /proc/$(pgrep -o nginx)/attr/current")
	n.holdsAMemoryLimit(t)
	n.survivesPowerCuts(t, cuts)
	n.resets(t, clean)
}

// The policy is Debian's, and only reports what it would deny. Its first boot labels the disk, and reboots.
func TestNodeWithSQLiteIPVSAndSELinux(t *testing.T) {
	m := withPackage(t)
	m.sh(t, "sync")
	m.cutPower()
	m.kernelArgs = "security=selinux enforcing=0 audit=0"
	m.boot(t)
	clean := m.sh(t, footprint)
	m.sh(t, "mkdir -p /etc/k0s; echo 'spec: {network: {kubeProxy: {mode: ipvs}}}' >/etc/k0s/k0s.yaml")
	n := m.install(t, "--single")
	m.sh(t, "ipvsadm -Sn | grep -- '-a -t "+nodePort+"'")
	m.sh(t, "stat -c %C /var/lib/k0s/bin/*/programs/runc | grep :container_runtime_exec_t:; stat -c %C /var/lib/k0s/containerd | grep :container_var_lib_t:")
	n.obeysAPolicy(t)
	n.survivesPowerCuts(t, 2)
	n.resets(t, clean)
}

func (n node) holdsAMemoryLimit(t *testing.T) {
	for name, c := range map[string]struct{ mebibytes, reason string }{"modest": {"8", "Completed"}, "greedy": {"128", "OOMKilled"}} {
		_, err := n.api.Pods(namespace).Create(t.Context(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PodSpec{
			RestartPolicy: corev1.RestartPolicyNever,
			Containers: []corev1.Container{{
				Name: "fill", Image: "atoll.test/nginx:1", Command: []string{"dd", "if=/dev/zero", "of=/dev/null", "count=1", "bs=" + c.mebibytes + "M"},
				Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("64Mi")}},
			}},
		}}, metav1.CreateOptions{})
		must(t, err)
		eventually(t, func() error {
			pod, err := n.api.Pods(namespace).Get(t.Context(), name, metav1.GetOptions{})
			if err != nil || len(pod.Status.ContainerStatuses) == 0 || pod.Status.ContainerStatuses[0].State.Terminated == nil {
				return fmt.Errorf("%s has not ended (%w)", name, err)
			}
			if end := pod.Status.ContainerStatuses[0].State.Terminated; end.Reason != c.reason {
				t.Fatalf("%s has ended with %+v, want %s", name, end, c.reason)
			}
			return nil
		})
	}
}

// obeysAPolicy goes through the Service, as IPVS takes its packets along another path than a pod's.
func (n node) obeysAPolicy(t *testing.T) {
	const fetch = `atoll kubectl exec client -- sh -c 'printf "GET / HTTP/1.0\r\n\r\n" | nc -w 10 $WEB_SERVICE_HOST 80 2>&1 || true'`
	awaitAnswer := func(want string) {
		eventually(t, func() error {
			if answer, err := n.try(fetch); err != nil || !strings.Contains(answer, want) {
				return fmt.Errorf("the client gets %q, want %q (%w)", answer, want, err)
			}
			return nil
		})
	}
	n.sh(t, "atoll kubectl run client --image=atoll.test/nginx:1 --image-pull-policy=Never")
	awaitAnswer("hostname: web-")
	n.sh(t, `echo '{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: web},
		spec: {podSelector: {matchLabels: {app: web}}, ingress: [{from: [{podSelector: {matchLabels: {role: guest}}}]}]}}' | sed '1i ---' | atoll kubectl apply -f -`)
	awaitAnswer("timed out")
	n.sh(t, "atoll kubectl label pod client role=guest")
	awaitAnswer("hostname: web-")
	n.sh(t, "atoll kubectl delete networkpolicy web")
}

func (n node) survivesPowerCuts(t *testing.T, cuts int) {
	acknowledged := map[string]string{}
	for cut := range cuts {
		maps.Copy(acknowledged, n.writeUntilCut(t, cut))
		began := time.Now()
		n.boot(t)
		var stored *corev1.ConfigMapList
		eventually(t, func() (err error) {
			stored, err = n.api.ConfigMaps(namespace).List(t.Context(), metav1.ListOptions{})
			return err
		})
		missing := maps.Clone(acknowledged)
		for _, object := range stored.Items {
			if missing[object.Name] == object.Data["text"] {
				delete(missing, object.Name)
			}
		}
		for name := range missing {
			t.Fatalf("cut %d has lost %d acknowledged objects, such as %s", cut+1, len(missing), name)
		}
		n.awaitPage(t, nodePort)
		t.Logf("cut %d: all %d objects are there, and the pod serves after %.0f s", cut+1, len(acknowledged), time.Since(began).Seconds())
	}
	eventually(t, func() error {
		_, err := n.try(`s=$(atoll status); echo "$s"; ! grep -q 'needs attention' <<<"$s"`)
		return err
	})
}

// writeUntilCut cuts the power right at an acknowledgement, while the other writers are in the middle of theirs.
func (n node) writeUntilCut(t *testing.T, round int) map[string]string {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var mu sync.Mutex
	var writers sync.WaitGroup
	written, enough := map[string]string{}, 20+rand.N(100)
	for writer := range 4 {
		writers.Go(func() {
			for serial := 0; ctx.Err() == nil; serial++ {
				name := fmt.Sprintf("cut%d-%d-%d", round, writer, serial)
				object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{"text": strings.Repeat(name, 1+rand.N(300))}}
				if _, err := n.api.ConfigMaps(namespace).Create(ctx, object, metav1.CreateOptions{}); err != nil {
					continue
				}
				mu.Lock()
				if written[name] = object.Data["text"]; len(written) == enough {
					n.cutPower()
					cancel()
				}
				mu.Unlock()
			}
		})
	}
	if writers.Wait(); len(written) < enough {
		t.Fatalf("only %d of %d writes were acknowledged", len(written), enough)
	}
	return written
}
