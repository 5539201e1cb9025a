package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/crypto/ssh"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	kcm "atoll.dev/atoll/api/kcm/v1beta1"
	"atoll.dev/atoll/internal/fleet/objects"
	"atoll.dev/atoll/internal/lab"
	labcluster "atoll.dev/atoll/internal/lab/cluster"
	"atoll.dev/atoll/internal/version"
)

// A cluster of five hosts on two cores, each of which is sent the executable.
const fleetPatience = 10 * time.Minute

// fleet is a manager, and the Proxmox that it has a token of.
type fleet struct {
	cluster
	site    site
	api     client.Client
	proxmox *proxmoxSite
}

// newFleet starts a manager with a kit of its own executable. Unless boots is set, the simulator's VMs run nothing.
func newFleet(t testing.TB, boots bool, args ...string) *fleet {
	f := &fleet{}
	f.site, f.proxmox = newProxmox(t, boots)
	manager := f.site.host(t, lab.HostSpec{Name: "manager"})
	f.serve(t, manager, args...)
	f.stock(t, "first.kit")
	f.grant(t, namespace)
	return f
}

func (f *fleet) serve(t testing.TB, manager host, args ...string) {
	f.cluster = found(t, manager, append([]string{"controller", "--enable-fleet", "--fleet-period=4s"}, args...)...)
	eventually(t, func() error {
		templates, _ := manager.try(t, "kubectl", "get", "clustertmpl", "-n", kcm.SystemNamespace, "--no-headers")
		return unless(strings.Count(templates, "true") == 4, "the built-in templates are\n%s", templates)
	})
	var err error
	f.api, err = client.New(manager.restConfig(t, manager.atoll(t, "kubeconfig", "admin")), client.Options{Scheme: objects.Scheme()})
	must(t, err)
}

// stock makes a kit in the manager's directory of them.
func (f *fleet) stock(t testing.TB, name string, args ...string) {
	f.controller.atoll(t, append([]string{"airgap", "kit", "-o", dataDir + "/kits/" + name}, args...)...)
}

// grant gives a namespace the Credential pve.
func (f *fleet) grant(t testing.TB, in string) {
	must(t, client.IgnoreAlreadyExists(f.api.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: in}})))
	f.credential(t, in, "pve", f.proxmox.Secret)
}

func (f *fleet) credential(t testing.TB, in, name string, secret map[string]string) {
	named := metav1.ObjectMeta{Namespace: in, Name: name}
	must(t, f.api.Create(t.Context(), &corev1.Secret{ObjectMeta: named, StringData: secret}))
	must(t, f.api.Create(t.Context(), &kcm.Credential{ObjectMeta: named, Spec: kcm.CredentialSpec{IdentityRef: corev1.ObjectReference{Kind: "Secret", Name: name}}}))
}

func operatorSigner(t testing.TB) ssh.Signer {
	signer, err := ssh.NewSignerFromKey(operatorKey())
	must(t, err)
	return signer
}

// deployed is a ClusterDeployment.
type deployed struct {
	*fleet
	key client.ObjectKey
}

// declare creates a deployment. Each of the values is a YAML mapping without its braces, which is merged into the ones before it.
func (f *fleet) declare(t testing.TB, key client.ObjectKey, spec kcm.DeploymentSpec, values ...string) deployed {
	t.Helper()
	if len(values) > 0 {
		spec.Config = []byte("{}")
	}
	for _, text := range values {
		patch, err := yaml.YAMLToJSON([]byte("{" + text + "}"))
		must(t, err)
		spec.Config, err = jsonpatch.MergePatch(spec.Config, patch)
		must(t, err)
	}
	must(t, f.api.Create(t.Context(), &kcm.ClusterDeployment{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}, Spec: spec}))
	return deployed{f, key}
}

func named(name string) client.ObjectKey { return client.ObjectKey{Namespace: namespace, Name: name} }

// onProxmox declares a cluster with static addresses.
func (f *fleet) onProxmox(t testing.TB, key client.ObjectKey, template string, controllers, workers int, values ...string) deployed {
	t.Helper()
	p := f.proxmox
	vm := fmt.Sprintf("{vmTemplate: %q, ssh: {publicKey: %q}}", p.Templates[0], ssh.MarshalAuthorizedKey(operatorSigner(t).PublicKey()))
	return f.declare(t, key, kcm.DeploymentSpec{Template: template, Credential: "pve"}, append([]string{
		fmt.Sprintf("controlPlaneNumber: %d, workersNumber: %d, controlPlane: %s, worker: %[3]s, proxmox: %s", controllers, workers, vm, p.Placement),
	}, values...)...)
}

// labFlags are the values that each lab node needs.
func labFlags(distribution string) string {
	if distribution == "k3s" {
		return fmt.Sprintf("k3s: {cpArgs: %s, workerArgs: %[1]s}", kubeletArgsOfK3s())
	}
	return fmt.Sprintf("k0s: {cpArgs: [%q], workerArgs: [%[1]q]}", withPods()[0])
}

// kubeletArgsOfK3s is a YAML list.
func kubeletArgsOfK3s() string {
	list, _ := json.Marshal(strings.Fields(strings.ReplaceAll(" "+labcluster.KubeletArgs, " --", " --kubelet-arg=")))
	return string(list)
}

// patch merges YAML into the deployment.
func (d deployed) patch(t testing.TB, text string) {
	t.Helper()
	patch, err := yaml.YAMLToJSON([]byte("{" + text + "}"))
	must(t, err)
	must(t, d.api.Patch(t.Context(), d.object(), client.RawPatch(types.MergePatchType, patch)))
}

func (d deployed) set(t testing.TB, values string) {
	t.Helper()
	d.patch(t, "spec: {config: {"+values+"}}")
}

func (d deployed) annotate(t testing.TB, annotation string, on bool) {
	t.Helper()
	d.patch(t, fmt.Sprintf("metadata: {annotations: {%s: %s}}", annotation, map[bool]string{true: "'true'", false: "null"}[on]))
}

func (d deployed) object() *kcm.ClusterDeployment {
	return &kcm.ClusterDeployment{ObjectMeta: metav1.ObjectMeta{Namespace: d.key.Namespace, Name: d.key.Name}}
}

// says fails unless a condition is up to date, and its status, reason and message have all the parts.
func (d deployed) says(t testing.TB, condition string, parts ...string) error {
	now := d.object()
	if err := d.api.Get(t.Context(), d.key, now); err != nil {
		return err
	}
	c := meta.FindStatusCondition(now.Status.Conditions, condition)
	if c == nil || c.ObservedGeneration != now.Generation {
		return fmt.Errorf("%s has no %s for its generation", d.key, condition)
	}
	return containing(fmt.Sprint(c.Status, " ", c.Reason, " ", c.Message), parts...)
}

func (d deployed) await(t testing.TB, condition string, parts ...string) {
	t.Helper()
	d.until(t, patience, func() error { return d.says(t, condition, parts...) })
}

// until shows the fleet if a wait fails.
func (f *fleet) until(t testing.TB, limit time.Duration, check func() error) {
	t.Helper()
	deadline := time.Now().Add(limit)
	within(t, limit, func() error {
		err := check()
		if err != nil && time.Now().After(deadline) {
			tree, _ := f.controller.try(t, "fleet", "status")
			err = fmt.Errorf("%w\n%s", err, tree)
		}
		return err
	})
}

// machines has the controllers first, and among them the one that has founded the cluster.
func (d deployed) machines(t testing.TB) []*v1alpha1.Machine {
	t.Helper()
	all, err := objects.List[v1alpha1.Machine](t.Context(), d.api, objects.Of(d.key))
	must(t, client.IgnoreNotFound(err))
	slices.SortStableFunc(all, func(a, b *v1alpha1.Machine) int {
		if c := strings.Compare(a.Spec.Role, b.Spec.Role); c != 0 {
			return c
		}
		return a.CreationTimestamp.Compare(b.CreationTimestamp.Time)
	})
	return all
}

func machineNames(machines []*v1alpha1.Machine) (names []string) {
	for _, m := range machines {
		names = append(names, m.Name)
	}
	return slices.Sorted(slices.Values(names))
}

// awaitVMs waits until so many machines run with an address, none of those that are named, and Proxmox has exactly their VMs.
func (d deployed) awaitVMs(t testing.TB, count int, gone ...string) (machines []*v1alpha1.Machine) {
	t.Helper()
	d.until(t, fleetPatience, func() error {
		machines = d.machines(t)
		addresses := map[string]bool{}
		for _, m := range machines {
			if infra := m.Status.Infrastructure; infra.State == v1alpha1.Running && infra.Address != "" && m.Status.Node.Leaving == "" && !slices.Contains(gone, m.Name) {
				addresses[infra.Address] = true
			}
		}
		vms := d.proxmox.names(t, d.key.Name+"-")
		return unless(len(machines) == count && len(addresses) == count && slices.Equal(vms, machineNames(machines)), "the machines are %q, and the VMs %q", machineNames(machines), vms)
	})
	return machines
}

// awaitReady waits until the deployment is Ready with so many machines, and its cluster has their Nodes and no others.
func (d deployed) awaitReady(t testing.TB, count int, gone ...string) (machines []*v1alpha1.Machine) {
	t.Helper()
	began, last := time.Now(), ""
	d.until(t, fleetPatience, func() error {
		err := d.says(t, kcm.Ready, "True")
		if err != nil && err.Error() != last {
			last = err.Error()
			_, message, _ := strings.Cut(last, "\n")
			t.Logf("%4.0fs %s", time.Since(began).Seconds(), message)
		}
		machines = d.machines(t)
		stale := slices.ContainsFunc(machines, func(m *v1alpha1.Machine) bool { return slices.Contains(gone, m.Name) || m.Waits() != "" })
		return errors.Join(err, unless(len(machines) == count && !stale, "the machines are %q", machineNames(machines)))
	})
	var nodes []string
	list, err := d.child(t).CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
	must(t, err)
	for _, node := range list.Items {
		nodes = append(nodes, node.Name+map[bool]string{true: " (cordoned)"}[node.Spec.Unschedulable])
	}
	pods := slices.DeleteFunc(slices.Clone(machines), func(m *v1alpha1.Machine) bool { return m.Spec.Role == "controller" })
	equal(t, "the Nodes", fmt.Sprint(nodes), fmt.Sprint(machineNames(pods)))
	return machines
}

// child reaches the cluster by its kubeconfig Secret.
func (d deployed) child(t testing.TB) cluster {
	t.Helper()
	var secret corev1.Secret
	must(t, d.api.Get(t.Context(), objects.KubeconfigOf(d.key), &secret))
	return cluster{d.controller, d.controller.client(t, string(secret.Data["value"]))}
}

// identity is the same only for one cluster, and for what is restored from its backups.
func (d deployed) identity(t testing.TB) types.UID {
	t.Helper()
	system, err := d.child(t).CoreV1().Namespaces().Get(t.Context(), metav1.NamespaceSystem, metav1.GetOptions{})
	must(t, err)
	return system.UID
}

func (d deployed) awaitEvent(t testing.TB, reason string, parts ...string) {
	t.Helper()
	d.until(t, patience, func() error {
		return containing(d.kubectl(t, "get", "events", "-n", d.key.Namespace, "--field-selector=reason="+reason), parts...)
	})
}

// remove deletes the deployment, and waits until nothing of it is left.
func (d deployed) remove(t testing.TB) {
	t.Helper()
	must(t, client.IgnoreNotFound(d.api.Delete(t.Context(), d.object())))
	d.until(t, fleetPatience, func() error {
		return unless(apierrors.IsNotFound(d.api.Get(t.Context(), d.key, d.object())), "%s is still there", d.key)
	})
	equal(t, "the objects", d.kubectl(t, "get", "clusters,machinepools,machines,secrets", "-n", d.key.Namespace, "-l", v1alpha1.ClusterLabel+"="+d.key.Name, "-o", "name"), "")
	d.until(t, patience, func() error {
		vms := d.proxmox.names(t, d.key.Name+"-")
		return unless(len(vms) == 0, "the VMs %q are left", vms)
	})
}

// onMachine runs a script as root, as an operator would.
func (f *fleet) onMachine(t testing.TB, m *v1alpha1.Machine, script string) string {
	t.Helper()
	infra := m.Status.Infrastructure
	conn, err := f.controller.DialContext(t.Context(), "tcp", net.JoinHostPort(infra.Address, "22"))
	must(t, err)
	defer conn.Close()
	pinned, _, _, _, err := ssh.ParseAuthorizedKey([]byte(m.Status.Node.HostKey))
	must(t, err)
	link, channels, requests, err := ssh.NewClientConn(conn, infra.Address, &ssh.ClientConfig{
		User: infra.User, Auth: []ssh.AuthMethod{ssh.PublicKeys(operatorSigner(t))}, HostKeyCallback: ssh.FixedHostKey(pinned), HostKeyAlgorithms: []string{pinned.Type()},
	})
	must(t, err)
	session, err := ssh.NewClient(link, channels, requests).NewSession()
	must(t, err)
	session.Stdin = strings.NewReader(script)
	output, err := session.CombinedOutput("sudo sh -e")
	must(t, wrap(string(output), err))
	return strings.TrimSpace(string(output))
}

// kill ends the manager's process, which its daemon starts again. It may be called from any goroutine.
func (f *fleet) kill() bool {
	manager, err := f.controller.process("fleet")
	return err == nil && syscall.Kill(manager.PID, syscall.SIGKILL) == nil
}

// afterPeriods waits until the manager has taken so many more inventories, each of which gives it a chance to go wrong.
func (f *fleet) afterPeriods(t testing.TB, n int) {
	t.Helper()
	const inventory = "GET /cluster/resources"
	before := f.proxmox.sim.Calls()[inventory]
	eventually(t, func() error { return unless(f.proxmox.sim.Calls()[inventory] >= before+n, "the manager does not look") })
}

// k3sRelease puts a release of K3s on a host, and returns its version and the flags that put it into a kit.
// ATOLL_K3S may name a directory with real ones, as 1/k3s, 1/k3s-airgap-images.tar.zst, 2/k3s and so on.
func k3sRelease(t testing.TB, on host, number int) (string, []string) {
	dir := fmt.Sprint("/tmp/k3s", number)
	source := filepath.Join(setting(t, "ATOLL_IMAGES"), fmt.Sprint("k3s", number))
	if releases := os.Getenv("ATOLL_K3S"); releases != "" {
		source = filepath.Join(releases, fmt.Sprint(number), "k3s")
	}
	executable, err := os.Open(source)
	must(t, wrap("run `make fleet-tools`", err))
	defer executable.Close()
	build, err := version.IdentifyK3s(executable)
	must(t, errors.Join(err, on.CopyFile(dir+"/k3s", executable, 0o755)))
	packer, err := zstd.NewWriter(nil)
	must(t, err)
	images := packer.EncodeAll([]byte(build.Version), nil)
	if os.Getenv("ATOLL_K3S") != "" {
		images, err = os.ReadFile(source + "-airgap-images.tar.zst")
	}
	must(t, errors.Join(err, on.WriteFile(dir+"/images.tar.zst", images, 0o644)))
	return build.Version, []string{"--k3s", dir + "/k3s", "--k3s-images", dir + "/images.tar.zst"}
}
