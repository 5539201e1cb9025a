package e2e

import (
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"testing"

	"golang.org/x/crypto/ssh"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	kcm "atoll.dev/atoll/api/kcm/v1beta1"
	"atoll.dev/atoll/internal/lab"
	"atoll.dev/atoll/test/proxmoxsim"
)

// TestFleetOverSSH has machines that exist, and services on them.
func TestFleetOverSSH(t *testing.T) {
	t.Parallel()
	f := newFleet(t, false)
	var hosts []host
	for i, name := range []string{"one", "two", "three"} {
		hosts = append(hosts, f.site.machine(t, machineSpec(name, fmt.Sprint("192.0.2.", 31+i))))
	}
	hosts[1].addUser(t, "sue", withSudo)
	block, err := ssh.MarshalPrivateKey(operatorKey(), "")
	must(t, err)
	f.credential(t, namespace, "login", map[string]string{"value": string(pem.EncodeToMemory(block))})
	const one, two, three = "{address: 192.0.2.31, name: a, role: controller}", "{address: 192.0.2.32, user: sue, useSudo: true}", "{address: 192.0.2.33}"
	d := f.declare(t, named("edge"), kcm.DeploymentSpec{Template: "ssh-atoll", Credential: "login"}, labFlags("atoll"), "machines: ["+one+", "+two+", "+three+"]")
	equal(t, "the machines", fmt.Sprint(machineNames(d.awaitReady(t, 3))), "[edge-192-0-2-32 edge-192-0-2-33 edge-a]")

	step := steps(t)
	step("Services", d.services)
	step("AVersionThatIsNotInStockEndsNoRepair", func(t *testing.T) {
		d.set(t, "k0s: {version: v1.99.0+atoll.0}")
		d.await(t, kcm.Ready, "False", "no kit in")
		hosts[2].sh(t, "systemctl stop k0sworker")
		d.awaitEvent(t, "HostRepaired", "start the service")
		d.set(t, "k0s: {version: null}")
		d.awaitReady(t, 3)
	})
	step("K3sPassesADryRun", func(t *testing.T) {
		dry := f.declare(t, named("dry"), kcm.DeploymentSpec{Template: "ssh-k3s", Credential: "login", DryRun: true}, "machines: [{address: 192.0.2.41}, {address: 192.0.2.42}]")
		dry.await(t, kcm.HelmChartReady, "True")
		equal(t, "the number of machines", len(dry.machines(t)), 0)
	})
	step("AHostKeepsItsNameAndRole", func(t *testing.T) {
		d.set(t, "machines: ["+one+", "+two+", {address: 192.0.2.33, name: c}]")
		d.await(t, kcm.HelmReleaseReady, "False", "are one host")
		d.set(t, "machines: ["+two+", "+three+"]")
		d.await(t, kcm.HelmReleaseReady, "False", "is a worker and cannot become")
	})
	step("AMachineThatIsNoLongerListedIsWiped", func(t *testing.T) {
		d.set(t, "machines: ["+one+", "+three+"]")
		d.awaitReady(t, 2)
		blank(t, hosts[1])
	})
	step("DeletionPassesOverOneThatIsDown", func(t *testing.T) {
		cut(t, hosts[2])
		must(t, errors.Join(f.api.Delete(t.Context(), d.object()), f.api.Delete(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "login"}})))
		d.remove(t)
		d.awaitEvent(t, "MachineLeft", "edge-192-0-2-33")
		blank(t, hosts[0])
	})
}

func (d deployed) services(t *testing.T) {
	child := d.child(t).CoreV1()
	has := func(in, name, want string) {
		t.Helper()
		d.until(t, patience, func() error {
			object, err := child.ConfigMaps(in).Get(t.Context(), name, metav1.GetOptions{})
			if apierrors.IsNotFound(err) {
				object, err = &corev1.ConfigMap{}, nil
			}
			return wrap(fmt.Sprint(err), unless(err == nil && object.Data["says"] == want, "%s has %v, want %q", name, object.Data, want))
		})
	}
	source := d.keepChart(t, kcm.SystemNamespace, "sign", "", map[string]string{"sign.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ .Release.Name }} }, data: {says: '{{ .Values.a }}{{ .Values.b }}'}}"})
	must(t, d.api.Create(t.Context(), &kcm.ServiceTemplate{ObjectMeta: metav1.ObjectMeta{Namespace: kcm.SystemNamespace, Name: "sign"}, Spec: kcm.ServiceTemplateSpec{Helm: &source}}))
	d.kubectl(t, "create", "configmap", "values", "-n", kcm.SystemNamespace, "--from-literal=values={a: x, b: why}")
	d.kubectl(t, "create", "configmap", "plain", "--from-literal=a.yaml={apiVersion: v1, kind: ConfigMap, metadata: {name: plain}, data: {says: '{{ text }}'}}")
	d.applyYAML(t, "{apiVersion: k0rdent.mirantis.com/v1beta1, kind: ServiceTemplate, metadata: {name: plain}, spec: {resources: {localSourceRef: {kind: ConfigMap, name: plain}}}}")
	multi := func(b, mode string) {
		d.applyYAML(t, `{apiVersion: k0rdent.mirantis.com/v1beta1, kind: MultiClusterService, metadata: {name: signs}, spec: {clusterSelector: {matchLabels: {tier: edge}},
  keepServicesOnSelectorMismatch: true, serviceSpec: {syncMode: `+mode+`, services: [{name: sign, namespace: shop, template: sign, values: 'b: `+b+`', valuesFrom: [{kind: ConfigMap, name: values}]}]}}}`)
	}
	multi("z", "Continuous")
	d.patch(t, "spec: {serviceSpec: {services: [{name: plain, template: plain, dependsOn: [{name: sign, namespace: shop}]}]}}")
	d.await(t, kcm.ServicesInReadyState, "False Progressing 0/1")
	eventually(t, func() error {
		return containing(d.controller.atoll(t, "fleet", "status"), "it waits for the service sign")
	})
	has("shop", "sign", "")

	d.patch(t, "metadata: {labels: {tier: edge}}")
	d.await(t, kcm.ServicesInReadyState, "True Succeeded 2/2")
	has("shop", "sign", "xz")
	has(namespace, "plain", "{{ text }}")
	multi("zz", "Continuous")
	has("shop", "sign", "xzz")
	eventually(t, func() error { return containing(d.kubectl(t, "get", "mcs"), "1/1") })

	// The manager works on a cluster's services in one pass, so each change of its own shows that it has seen the one before.
	multi("once", kcm.OneTime)
	d.applyYAML(t, "{apiVersion: k0rdent.mirantis.com/v1beta1, kind: ServiceTemplate, metadata: {name: old}, spec: {k8sConstraint: '<1.20', resources: {localSourceRef: {kind: ConfigMap, name: plain}}}}")
	d.patch(t, "spec: {serviceSpec: {services: [{name: old, template: old}]}}")
	eventually(t, func() error { return containing(d.controller.atoll(t, "fleet", "status"), "is for Kubernetes <1.20") })
	has(namespace, "plain", "")
	d.patch(t, "metadata: {labels: {tier: core}}, spec: {serviceSpec: null}")
	d.await(t, kcm.ServicesInReadyState, "True Succeeded 0/0")
	has("shop", "sign", "xzz")

	d.patch(t, "metadata: {labels: {tier: edge}}")
	has("shop", "sign", "xonce")
	d.kubectl(t, "delete", "mcs", "signs")
	has("shop", "sign", "")
}

const rackProvider = `
{apiVersion: v1, kind: ServiceAccount, metadata: {name: rack}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: rack}, rules: [{apiGroups: [fleet.atoll.dev], resources: [machines, machines/status], verbs: [list, patch]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: rack}, roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rack},
  subjects: [{kind: ServiceAccount, name: rack, namespace: {{ .Release.Namespace }} }]}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: rack}, spec: {selector: {matchLabels: {app: rack}}, template: {metadata: {labels: {app: rack}},
  spec: {serviceAccountName: rack, containers: [{name: rack, image: 'atoll.test/outsideprovider:1', imagePullPolicy: Never}]}}}}
`

// rack serves test/outsideprovider's machines, which are lab hosts.
func (s site) rack(t *testing.T) (url string) {
	server, hypervisor := s.host(t, lab.HostSpec{Name: "rack"}), labHypervisor{s}
	mux := http.NewServeMux()
	mux.HandleFunc("/{name}", func(w http.ResponseWriter, r *http.Request) {
		key, err := io.ReadAll(r.Body)
		guest := proxmoxsim.Guest{Name: r.PathValue("name"), User: "root", Keys: string(key)}
		switch r.Method {
		case http.MethodPut:
			_, err = hypervisor.Boot(guest)
		case http.MethodDelete:
			err = hypervisor.Remove(guest)
		}
		if h, missing := s.Host(guest.Name); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		} else if missing == nil {
			fmt.Fprint(w, h.Address())
		} else if r.Method != http.MethodDelete {
			http.NotFound(w, r)
		}
	})
	listener := server.listen(t, ":80")
	go func() { _ = http.Serve(listener, mux) }()
	return "http://" + server.Address().String()
}

func TestFleetWithAnOutsideProvider(t *testing.T) {
	t.Parallel()
	f := newFleet(t, false, withPods("--single")...)
	f.controller.load(t, "outsideprovider.tar")
	f.clusterTemplate(t, "racked", f.keepChart(t, namespace, "racked", "infrastructure-rack", ownChart))
	d := f.declare(t, named("lab"), kcm.DeploymentSpec{Template: "racked"}, fmt.Sprintf("provider: rack, settings: {url: '%s'}", f.site.rack(t)))
	d.await(t, kcm.TemplateReady, "False", "infrastructure-rack")

	provider := &kcm.ProviderTemplate{ObjectMeta: metav1.ObjectMeta{Name: "rack-1-0-0"}}
	provider.Spec.Helm = f.keepChart(t, kcm.SystemNamespace, "rack", "infrastructure-rack", map[string]string{"all.yaml": rackProvider})
	must(t, f.api.Create(t.Context(), provider))
	m := d.awaitReady(t, 1)[0]
	exists := func() bool {
		return slices.ContainsFunc(f.site.Hosts(), func(h *lab.Host) bool { return h.Name() == m.Name })
	}
	must(t, unless(exists() && m.Status.Infrastructure.State == v1alpha1.Running, "the rack has no %s", m.Name))

	must(t, f.api.Delete(t.Context(), provider))
	eventually(t, func() error { return containing(f.kubectl(t, "get", "providertmpl"), "once its machines are gone") })
	d.remove(t)
	must(t, unless(!exists(), "the rack still has %s", m.Name))
	eventually(t, func() error {
		return unless(f.kubectl(t, "get", "providertmpl,deployments", "-n", kcm.SystemNamespace, "-o", "name") == "", "the provider is still installed")
	})
}

// TestApplyK3s is the driver without the fleet.
func TestApplyK3s(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	d := s.desk(t)
	machine := func(name, address string) host {
		spec := machineSpec(name, address)
		spec.System.WithExecutable = true
		return s.machine(t, spec)
	}
	server, agent, spare := machine("server", "192.0.2.11"), machine("agent", "192.0.2.12"), machine("spare", "192.0.2.13")
	_, release := k3sRelease(t, d.host, 1)
	d.atoll(t, append([]string{"airgap", "kit", "-o", "/root/k3s.kit"}, release...)...)
	fields := "installFlags: " + kubeletArgsOfK3s()
	declare := func(server host, more ...string) {
		d.declare(t, []string{entry(server, "controller+worker", fields), entry(agent, "worker", fields, `environment: {A: 'b "c" $$d'}`)}, append(more, "  distribution: k3s")...)
	}
	declare(server, "  k0s: {config: {spec: {network: {provider: custom}}}}")
	d.fails(t, []string{"apply"}, "spec.network.provider", "does not carry over to K3s")
	declare(server)
	d.fails(t, []string{"apply"}, "name the executable to upload")
	apply := []string{"apply", "--kit", "k3s.kit"}
	d.says(t, apply, "11: founding the cluster", "12: joining")
	d.says(t, apply, "nothing was changed")
	equal(t, "the variable", agent.sh(t, `tr '\0' '\n' <"/proc/$(systemctl show -P MainPID k3s-agent)/environ" | grep ^A=`), `A=b "c" $d`)
	must(t, unless(agent.sh(t, "sed -n 's/^token: //p' /etc/rancher/k3s/config.yaml.d/*") != server.sh(t, "cat /var/lib/rancher/k3s/server/token"), "the agent has the servers' token"))

	must(t, put(t.Context(), d.admin(t, server), "receipt", "1"))
	d.print(t, "backup", "-o", "k3s.tar.gz")
	cut(t, server)
	declare(spare)
	d.says(t, append(apply, "--restore-from", "k3s.tar.gz"), "13: restoring the backup")
	_, err := d.admin(t, spare).CoreV1().ConfigMaps(namespace).Get(t.Context(), "receipt", metav1.GetOptions{})
	must(t, err)

	d.says(t, []string{"reset", "--force"}, "12: wiped")
	for _, h := range []host{spare, agent} {
		equal(t, "what is left on "+h.Name(), h.sh(t, `ls -d /etc/rancher/k3s /var/lib/rancher/k3s /usr/local/bin/k3s /usr/local/bin/kubectl /etc/systemd/system/k3s* \
			/var/log/k3s-standin.violations 2>/dev/null || true; pgrep -l 'k3s|kube|containerd' || true`), "")
	}
}
