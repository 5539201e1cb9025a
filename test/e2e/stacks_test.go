package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"atoll.dev/atoll/internal/lab"
)

const (
	stacksDir   = dataDir + "/manifests/"
	stacksLabel = "k0s.k0sproject.io/stack"
	// Below the interval of the periodic scan, so that only an event can explain a change.
	stacksLimit = 40 * time.Second

	stacksDefinitions = `apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: tills.shop.test}
spec:
  group: shop.test
  scope: Namespaced
  names: {kind: Till, plural: tills}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
`
	stacksWorkload = `apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  selector: {matchLabels: {app: web}}
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: "a.test/web:1"}]}}
---
apiVersion: v1
kind: Secret
metadata: {name: key, namespace: shop}
stringData: {key: right}
`
)

// stacksMaps states a ConfigMap for each name.
func stacksMaps(names ...string) (text string) {
	for _, name := range names {
		text += fmt.Sprintf("---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: %s, namespace: default}\ndata: {a: file}\n", name)
	}
	return text
}

func stacksRemove(t testing.TB, h host, name string) {
	t.Helper()
	must(t, os.RemoveAll(h.Path(stacksDir+name)))
}

// stacksAwait waits until a stack has exactly these ConfigMaps.
func stacksAwait(t testing.TB, c cluster, stack string, want ...string) {
	t.Helper()
	within(t, stacksLimit, func() error { return stacksHas(t, c, stack, want...) })
}

func stacksHas(t testing.TB, c cluster, stack string, want ...string) error {
	list, err := c.CoreV1().ConfigMaps(namespace).List(t.Context(), metav1.ListOptions{LabelSelector: stacksLabel + "=" + stack})
	if err != nil {
		return err
	}
	var names []string
	for _, cm := range list.Items {
		names = append(names, cm.Name)
	}
	return unless(slices.Equal(names, want), "the stack %s has %q, want %q", stack, names, want)
}

func stacksAwaitOutput(t testing.TB, c cluster, command, want string) {
	t.Helper()
	within(t, stacksLimit, func() error {
		got, _ := c.controller.try(t, strings.Fields("kubectl "+command)...)
		return unless(strings.TrimSpace(got) == want, "%s gives %q, want %q", command, got, want)
	})
}

// stacksAwaitWarning also checks that the controller still counts as healthy.
func stacksAwaitWarning(t testing.TB, h host, parts ...string) (text string) {
	t.Helper()
	within(t, stacksLimit, func() error {
		s, err := h.status(t)
		if err != nil || len(s.Problems) > 0 {
			return fmt.Errorf("%s is unhealthy: %v, %w", h.Name(), s.Problems, err)
		}
		text = fmt.Sprint(s.Warnings)
		return containing(text, parts...)
	})
	return text
}

// stacksAwaitPruning returns once the leader has pruned, later than it would have for any earlier change.
func stacksAwaitPruning(t testing.TB, c cluster, stack string) {
	t.Helper()
	c.controller.write(t, stacksDir+stack+"/a.yaml", stacksMaps(stack))
	stacksAwait(t, c, stack, stack)
	stacksRemove(t, c.controller, stack)
	stacksAwait(t, c, stack)
}

func TestStacks(t *testing.T) {
	t.Parallel()
	h := newSite(t).host(t, lab.HostSpec{Name: "c1"})
	h.write(t, stacksDir+"shop/a.json", `{"apiVersion": "shop.test/v1", "kind": "Till", "metadata": {"name": "one", "namespace": "shop"}}`)
	h.write(t, stacksDir+"shop/b.yml", stacksWorkload)
	h.write(t, stacksDir+"shop/z.yaml", stacksDefinitions)
	c := found(t, h, "controller", onlyTheAPI)

	t.Run("DefinitionsComeFirst", func(t *testing.T) {
		stacksAwaitOutput(t, c, "get tills,deployments -n shop -o name -l "+stacksLabel+"=shop", "till.shop.test/one\ndeployment.apps/web")
	})
	t.Run("HandEditsAreReverted", func(t *testing.T) {
		c.kubectl(t, "scale", "-n", "shop", "deployment/web", "--replicas=3")
		c.kubectl(t, "set", "image", "-n", "shop", "deployment/web", "web=a.test/other")
		c.kubectl(t, "patch", "-n", "shop", "secret/key", "-p", `{"stringData": {"key": "wrong"}}`)
		c.kubectl(t, "delete", "-n", "shop", "till/one")
		stacksAwaitOutput(t, c, "get -n shop deployment/web -o jsonpath={.spec.replicas},{..image}", "3,a.test/web:1")
		stacksAwaitOutput(t, c, "get -n shop secret/key -o jsonpath={.data.key}", "cmlnaHQ=")
		stacksAwaitOutput(t, c, "get -n shop tills -o name", "till.shop.test/one")
	})
	t.Run("AFightIsNamed", func(t *testing.T) {
		h.write(t, stacksDir+"fight/a.yaml", stacksMaps("fought"))
		within(t, stacksLimit, func() error {
			_ = c.CoreV1().ConfigMaps(namespace).Delete(t.Context(), "fought", metav1.DeleteOptions{})
			s, _ := h.status(t)
			return containing(fmt.Sprint(s.Warnings), "ConfigMap default/fought: something keeps changing")
		})
		stacksRemove(t, h, "fight")
	})
	t.Run("DoubtPrunesNothing", func(t *testing.T) {
		doubtful := map[string]string{
			"broken": stacksMaps("broken") + " b: [\n", "empty": "", "cut": strings.TrimSuffix(stacksMaps("cut"), "\ndata: {a: file}\n"),
			"refused": stacksMaps("refused") + "dta: {}\n",
		}
		for _, stack := range []string{"broken", "empty", "cut", "refused", "bare"} {
			h.write(t, stacksDir+stack+"/a.yaml", stacksMaps(stack, stack+"2"))
		}
		stacksAwait(t, c, "bare", "bare", "bare2")
		for stack, text := range doubtful {
			h.write(t, stacksDir+stack+"/a.yaml", text)
		}
		stacksRemove(t, h, "bare/a.yaml")
		h.write(t, stacksDir+"empty/b.yaml", stacksMaps("empty3"))
		stacksAwaitWarning(t, h, "broken/a.yaml:6: ", "empty/a.yaml holds no object", "cut/a.yaml:4: ", "refused/a.yaml:2: ConfigMap default/refused", "bare holds no manifest")
		stacksAwaitPruning(t, c, "clock")
		for _, stack := range []string{"broken", "cut", "refused", "bare"} {
			must(t, stacksHas(t, c, stack, stack, stack+"2"))
		}
		must(t, stacksHas(t, c, "empty", "empty", "empty2", "empty3"))

		h.write(t, stacksDir+"broken/a.yaml", stacksMaps("broken"))
		h.write(t, stacksDir+"shop/z.yaml", strings.SplitN(stacksDefinitions, "---", 2)[1])
		must(t, os.Rename(h.Path(stacksDir+"empty"), h.Path(stacksDir+"renamed")))
		h.write(t, stacksDir+"renamed/a.yaml", stacksMaps("empty"))
		before, err := c.CoreV1().ConfigMaps(namespace).Get(t.Context(), "empty", metav1.GetOptions{})
		must(t, err)
		stacksAwait(t, c, "broken", "broken")
		stacksAwait(t, c, "empty")
		stacksAwaitOutput(t, c, "get configmap/empty -o jsonpath={.metadata.uid}", string(before.UID))
		stacksAwaitWarning(t, h, "Namespace shop, which is kept")
	})
	t.Run("NothingIsIgnoredInSilence", func(t *testing.T) {
		for _, file := range []string{"stray.yaml", "shop/deep/er/a.yaml", "kubeproxy/a.yaml"} {
			h.write(t, stacksDir+file, stacksMaps("stray"))
		}
		h.write(t, stacksDir+"odd/a.yaml", "apiVersion: v1\nkind: Secret\nmetadata: {name: a, namespace: default}\ndata: {a: '73915528!'}\n"+
			"---\napiVersion: v1\nkind: Secret\nmetadata: {name: b}\n---\napiVersion: a.test/v1\nkind: Typo\nmetadata: {name: c}\n")
		h.write(t, stacksDir+"odd/b.yaml", "apiVersion: v1\nkind: Secret\nmetadata: {name: d, namespace: default}\ndata: {a: 73915528}\n")
		text := stacksAwaitWarning(t, h, "b.yaml:1: a Secret's data", "stray.yaml is not applied", "shop/deep is not applied", "kubeproxy is not applied",
			"Secret default/a: the API refuses", "a.yaml:6: Secret b: it needs metadata.namespace", "no Typo in a.test/v1")
		must(t, unless(!strings.Contains(text+h.log(t), "73915528"), "a Secret's value is shown"))
		stacksAwaitOutput(t, c, "get configmap/stray --ignore-not-found", "")
	})
	t.Run("ObjectsOfK0sAreTakenOver", func(t *testing.T) {
		for _, name := range []string{"old", "old2"} {
			_, err := c.CoreV1().ConfigMaps(namespace).Create(t.Context(), &corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{stacksLabel: "old"}, Annotations: map[string]string{
					"k0s.k0sproject.io/stack-checksum": "0", "k0s.k0sproject.io/last-applied-configuration": "{}",
				}},
				Data: map[string]string{"a": "k0s", "dropped": "k0s"},
			}, metav1.CreateOptions{FieldManager: "k0s"})
			must(t, err)
		}
		h.write(t, stacksDir+"old/a.yaml", stacksMaps("old"))
		stacksAwaitOutput(t, c, "get configmap/old -o jsonpath={.data}", `{"a":"file"}`)
		stacksAwaitWarning(t, h, "default/old2, which is kept")
	})
	t.Run("ARemovalCountsThoughTheDaemonWasStopped", func(t *testing.T) {
		h.stop(t)
		stacksRemove(t, h, "old")
		h.start(t, h.DaemonArgs()...)
		stacksAwait(t, c, "old")
	})
	t.Run("SwitchedOff", func(t *testing.T) {
		must(t, containing(h.atoll(t, "status"), "manifests ("))
		h.stop(t)
		c := found(t, h, "controller", onlyTheAPI+",applier-manager")
		must(t, unless(!strings.Contains(h.atoll(t, "status", "components"), "manifests"), "the stacks are still followed"))
		must(t, stacksHas(t, c, "broken", "broken"))
	})
}

func TestStacksOnSeveralControllers(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	c1, c2, c3 := s.host(t, lab.HostSpec{Name: "c1"}), s.host(t, lab.HostSpec{Name: "c2"}), s.host(t, lab.HostSpec{Name: "c3"})
	for _, stack := range []string{"lacking", "stale", "diverged", "removed", "buried"} {
		c1.write(t, stacksDir+stack+"/a.yaml", stacksMaps(stack))
		if stack != "lacking" {
			c2.write(t, stacksDir+stack+"/a.yaml", stacksMaps(stack))
		}
	}
	first := found(t, c1, "controller", onlyTheAPI)
	c2.write(t, tokenFile, first.token(t, "--role", "controller"))
	second := found(t, c2, "controller", onlyTheAPI, "--token-file", tokenFile)
	// It only keeps the quorum.
	c3.write(t, tokenFile, first.token(t, "--role", "controller"))
	found(t, c3, "controller", onlyTheAPI, "--token-file", tokenFile)

	c1.write(t, stacksDir+"stale/a.yaml", strings.Replace(stacksMaps("stale", "stale2"), "a: file", "a: file, b: new", 1))
	c1.write(t, stacksDir+"diverged/b.yaml", stacksMaps("diverged2"))
	stacksRemove(t, c1, "buried")
	stacksAwait(t, first, "buried")
	must(t, stacksHas(t, first, "diverged", "diverged", "diverged2"))
	c2.write(t, stacksDir+"diverged/c.yaml", stacksMaps("diverged3"))
	stacksRemove(t, c2, "removed")
	stacksAwaitWarning(t, c2, "diverged is not applied yet", "removed was removed", "newer copy from c1")
	must(t, stacksHas(t, first, "removed", "removed"))

	c1.stop(t)
	second.kubectl(t, "patch", "-n", "kube-node-lease", "lease/k0s-endpoint-reconciler", "-p",
		`{"spec": {"holderIdentity": "c2", "renewTime": "`+time.Now().UTC().Format(metav1.RFC3339Micro)+`"}}`)
	stacksAwait(t, second, "removed")
	stacksAwaitWarning(t, c2, "no copy of the stack lacking", "newer copy from c1", "the stack was removed on c1", "default/diverged2, which is kept")
	for stack, want := range map[string][]string{
		"lacking": {"lacking"}, "stale": {"stale", "stale2"}, "diverged": {"diverged", "diverged2", "diverged3"}, "buried": nil,
	} {
		must(t, stacksHas(t, second, stack, want...))
	}
	stacksAwaitOutput(t, second, "get configmap/stale -o jsonpath={.data.b}", "new")
}
