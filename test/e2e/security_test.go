package e2e

import (
	"bytes"
	"crypto"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/pki/token"
	"atoll.dev/atoll/internal/worker/nodecert"
)

// asNode returns a client with a worker's credentials, and its identity.
func (a airgap) asNode(t *testing.T, w host) (kubernetes.Interface, nodecert.Identity) {
	t.Helper()
	id, err := nodecert.FilesIn(w.Path(dataDir + "/pki")).Load()
	must(t, err)
	config := pki.Client{Server: a.apiURL(), CAFile: id.CA, Pair: id.Client}.REST()
	config.Dial = w.DialContext
	return clientFor(t, config), id
}

func (a airgap) nodeCredentialsAreNarrow(t *testing.T) {
	ctx := t.Context()
	_, err := a.CoreV1().Secrets(namespace).Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "unrelated"}}, metav1.CreateOptions{})
	must(t, err)
	node, _ := a.asNode(t, a.w1)
	core, all := node.CoreV1(), metav1.ListOptions{}
	label := func(name, key string) error {
		patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:"control-plane"}}}`, key)
		return errorOf(core.Nodes().Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{}))
	}

	must(t, errorOf(core.Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=w1"})))
	must(t, errorOf(node.DiscoveryV1().EndpointSlices("").List(ctx, all)))
	for what, err := range map[string]error{
		"list all pods":           errorOf(core.Pods("").List(ctx, all)),
		"read another node's pod": errorOf(core.Pods(namespace).Get(ctx, "two", metav1.GetOptions{})),
		"read a Secret":           errorOf(core.Secrets(namespace).Get(ctx, "unrelated", metav1.GetOptions{})),
		"list ConfigMaps":         errorOf(core.ConfigMaps(metav1.NamespaceSystem).List(ctx, all)),
		"delete its pin":          core.ConfigMaps(metav1.NamespaceSystem).Delete(ctx, "atoll-node.w1", metav1.DeleteOptions{}),
		"label another node":      label("w2", "site"),
		"give itself a role":      label("w1", "node-role.kubernetes.io/control-plane"),
	} {
		if !apierrors.IsForbidden(err) {
			t.Errorf("a node that tries to %s gets %v", what, err)
		}
	}

	// w2's role is mirrored after w1's has been looked at.
	must(t, label("w1", "node.k0sproject.io/role"))
	a.kubectl(t, "label", "node", "w2", "node.k0sproject.io/role=edge")
	eventually(t, func() error {
		return containing(fmt.Sprint(a.node(t, "w2").Labels), "node-role.kubernetes.io/edge:true")
	})
	if labels := fmt.Sprint(a.node(t, "w1").Labels); strings.Contains(labels, "node-role.kubernetes.io") {
		t.Errorf("a worker passes for a controller: %s", labels)
	}
}

func errorOf[T any](_ T, err error) error { return err }

func (a airgap) servingCertificatesOnlyForOwnNames(t *testing.T) {
	client, id := a.asNode(t, a.w1)
	otherKey, err := pki.NewKey()
	must(t, err)
	request := func(key crypto.Signer, hosts ...string) error {
		id := id
		id.Key = key
		return errorOf((&nodecert.Request{Client: client, Identity: id, Subject: pki.NodeSubject("w1", hosts...)}).Obtain(t.Context()))
	}
	own := a.w1.Address().String()
	must(t, request(id.Key, "w1", own))
	for what, err := range map[string]error{
		"the API's name":                 request(id.Key, "kubernetes.default.svc", own),
		"another node's name":            request(id.Key, "w2", own),
		"the API's Service":              request(id.Key, "w1", "172.21.0.1"),
		"any Service":                    request(id.Key, "w1", "172.21.9.9"),
		"the controller's address":       request(id.Key, "w1", a.controller.Address().String()),
		"another node's address":         request(id.Key, "w1", a.w2.Address().String()),
		"loopback":                       request(id.Key, "w1", "127.0.0.1"),
		"a free address without its key": request(otherKey, "w1", "192.0.2.99"),
		"a client with another key":      request(otherKey),
	} {
		if !errors.As(err, &nodecert.DeniedError{}) {
			t.Errorf("a request for %s gets %v", what, err)
		}
	}
}

func (a airgap) serversNeedCredentials(t *testing.T) {
	// The tests are of whom the servers let in, not of who they are.
	call := func(from host, url string, pair ...pki.Pair) (int, error) {
		config := &tls.Config{}
		if len(pair) > 0 {
			config = pair[0].ClientTLS(nil)
		}
		config.InsecureSkipVerify = true
		client := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DialContext: from.DialContext, TLSClientConfig: config}}
		response, err := client.Get(url)
		if err != nil {
			return 0, err
		}
		return response.StatusCode, response.Body.Close()
	}
	expect := func(want int, from host, url string, pair ...pki.Pair) {
		t.Helper()
		if got, err := call(from, url, pair...); got != want {
			t.Errorf("%s with %v answers %d (%v), want %d", url, pair, got, err, want)
		}
	}
	const refused = 0
	controllerPair := func(name string) pki.Pair { return pki.PairIn(a.controller.Path(dataDir+"/pki"), name) }
	_, w2 := a.asNode(t, a.w2)

	expect(http.StatusUnauthorized, a.outsider, a.apiURL()+"/version")
	kubelet := fmt.Sprintf("https://%s:10250/pods", a.w1.Address())
	expect(http.StatusOK, a.outsider, kubelet, controllerPair("admin"))
	expect(http.StatusUnauthorized, a.outsider, kubelet)
	expect(http.StatusForbidden, a.outsider, kubelet, w2.Client)
	if page, err := a.outsider.get(a.w1.url(10255, "/pods")); err == nil {
		t.Errorf("the kubelet's read-only port answers: %s", page)
	}

	const etcd = "https://127.0.0.1:2379/version"
	peer := fmt.Sprintf("https://%s:2380/version", a.controller.Address())
	expect(http.StatusOK, a.controller, etcd, controllerPair("apiserver-etcd-client"))
	expect(refused, a.controller, etcd)
	expect(refused, a.controller, etcd, controllerPair("admin"))
	expect(refused, a.outsider, peer)
	expect(refused, a.outsider, peer, w2.Client)
	expect(refused, a.outsider, fmt.Sprintf("https://%s:2379/version", a.controller.Address()), controllerPair("apiserver-etcd-client"))
}

// eachFile visits the regular files below a directory of the host, pods' files excepted.
func (h host) eachFile(t *testing.T, dir string, visit func(path string, mode fs.FileMode, content []byte)) {
	t.Helper()
	must(t, filepath.WalkDir(h.Path(dir), func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if name := entry.Name(); entry.IsDir() && (name == "containerd" || name == "pods" || name == "bin" || name == "images" || name == "runc") {
			return fs.SkipDir
		}
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() {
			content, _ := os.ReadFile(path)
			visit(path, info.Mode(), content)
		}
		return nil
	}))
}

// checkEncryptedAtRest looks for a Secret in the datastore's files, and for a ConfigMap to prove that it would find one.
func (c cluster) checkEncryptedAtRest(t *testing.T, dir string) {
	t.Helper()
	c.kubectl(t, "create", "secret", "generic", "at-rest", "--from-literal=key=a-secret-value")
	c.kubectl(t, "create", "configmap", "at-rest", "--from-literal=key=a-public-value")
	var secret, public bool
	c.controller.eachFile(t, dir, func(_ string, _ fs.FileMode, content []byte) {
		secret = secret || bytes.Contains(content, []byte("a-secret-value"))
		public = public || bytes.Contains(content, []byte("a-public-value"))
	})
	if secret || !public {
		t.Fatalf("found on disk: the Secret %t, the ConfigMap %t", secret, public)
	}
}

func (a airgap) secretsStaySecret(t *testing.T) {
	a.checkEncryptedAtRest(t, dataDir+"/etcd")
	text := strings.TrimSpace(a.w1.read(t, tokenFile))
	_, secret, _ := strings.Cut(decode(t, text, token.Worker).Bearer, ".")

	for _, h := range []host{a.controller, a.w1} {
		keys := 0
		for _, dir := range []string{dataDir, "/run/k0s"} {
			h.eachFile(t, dir, func(path string, mode fs.FileMode, content []byte) {
				for _, mark := range []string{"PRIVATE KEY", "client-key-data", "secretbox:"} {
					if bytes.Contains(content, []byte(mark)) {
						if keys++; mode.Perm()&0o077 != 0 {
							t.Errorf("%s has the mode %s", path, mode)
						}
					}
				}
			})
		}
		equal(t, "any key seen on "+h.Name(), keys > 0, true)

		processes, err := h.Processes()
		must(t, err)
		shown := h.log(t) + fmt.Sprint(processes) + h.atoll(t, "status", "-o", "json")
		for _, leak := range []string{secret, text[:60], "PRIVATE KEY", "a-secret-value"} {
			if strings.Contains(shown, leak) {
				t.Errorf("the log, a command line or the status of %s shows %q", h.Name(), leak)
			}
		}
	}
	if _, err := a.w1.ReadFile(dataDir + "/pki/ca.key"); err == nil {
		t.Error("a worker has the CA's key")
	}

	users := map[int]bool{}
	for _, name := range []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"} {
		p, err := a.controller.process(name)
		must(t, err)
		users[p.UID] = true
	}
	if users[0] || len(users) != 3 {
		t.Errorf("the control plane runs as the users %v, want three that are not root", users)
	}
}

func (a airgap) kubeconfigs(t *testing.T) {
	must(t, containing(a.controller.atoll(t, "kubeconfig", "admin"), "server: "+a.apiURL(), "current-context: Default", "name: local", "name: user"))
	kubeconfig := a.controller.atoll(t, "kubeconfig", "create", "auditor", "--groups=viewers,night", "--context-name=site")
	must(t, containing(kubeconfig, "current-context: site"))
	config := a.outsider.restConfig(t, kubeconfig)
	pods := clientFor(t, config).CoreV1().Pods(namespace)
	must(t, containing(fmt.Sprint(errorOf(pods.List(t.Context(), metav1.ListOptions{}))), `User "auditor" cannot list`))
	a.kubectl(t, "create", "clusterrolebinding", "viewers", "--clusterrole=view", "--group=viewers")
	eventually(t, func() error { return errorOf(pods.List(t.Context(), metav1.ListOptions{})) })

	// The node's own kubeconfig works through the balancer.
	must(t, containing(a.w1.atoll(t, "kubectl", "--kubeconfig", dataDir+"/kubelet.conf", "get", "node", "w1"), " Ready "))
	a.w1.refuses(t, []string{"kubectl", "get", "nodes"}, "no controller", "KUBECONFIG")
}
