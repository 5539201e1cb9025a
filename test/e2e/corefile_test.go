package e2e

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func (a airgap) ownZonesAndHosts(t *testing.T) {
	configMaps := a.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	edit := func(t *testing.T, change func(data map[string]string)) {
		cm, err := configMaps.Get(t.Context(), "coredns", metav1.GetOptions{})
		must(t, err)
		change(cm.Data)
		_, err = configMaps.Update(t.Context(), cm, metav1.UpdateOptions{})
		must(t, err)
	}
	resolves := func(t *testing.T, zoneAddress string) {
		for _, pod := range []string{"one", "two"} {
			a.awaitLookup(t, pod, "nas.site.test.", "192.0.2.71")
			a.awaitLookup(t, pod, "wiki.corp.test.", "192.0.2.72")
			a.awaitLookup(t, pod, "plc.plant.test.", zoneAddress)
			a.awaitLookup(t, pod, "shop.example.test.", "172.21.")
		}
	}
	before := children(a.w1, a.w2)
	a.outsider.serveDNS(t, a.outsider.Address().String()+":5300", "192.0.2.72")
	edit(t, func(data map[string]string) {
		data["Corefile"] = strings.Replace(data["Corefile"], "    loadbalance\n", `    health
    rewrite name shop.example.test web.default.svc.cluster.local
    hosts {
        192.0.2.71 nas.site.test
        fallthrough
    }
`, 1) + "corp.test:53 {\n    forward . " + a.outsider.Address().String() + ":5300\n}\nplant.test {\n    file /etc/coredns/plant.db\n}\n"
		data["plant.db"] = "@ 60 IN SOA ns admin 1 60 60 60 60\nplc 60 IN A 192.0.2.73\n"
	})
	resolves(t, "192.0.2.73")
	must(t, containing(a.kubectl(t, "-n", "kube-system", "events", "--for", "configmap/coredns"), "Accepted", "health has no effect"))
	if answer, err := a.outsider.ask(t, a.w1.Address().String()+":10053", "plc.plant.test."); err == nil {
		t.Errorf("an outsider got an answer:\n%s", answer)
	}

	edit(t, func(data map[string]string) { data["plant.db"] = strings.Replace(data["plant.db"], ".73", ".74", 1) })
	resolves(t, "192.0.2.74")
	wantRestarted(t, before, children(a.w1, a.w2))

	// Only CoreDNS itself can find this mistake. The next leader and a node that starts must not take it up either.
	edit(t, func(data map[string]string) {
		data["Corefile"] += "typo.test {\n    cache 30 {\n        prefech 5\n    }\n}\n"
	})
	a.controller.awaitStatus(t, "kube-system/coredns is refused", "prefech")
	a.controller.restart(t)
	a.controller.awaitStatus(t, "kube-system/coredns is refused", "prefech")
	a.w1.restart(t)
	awaitHealthy(t, a.w1)
	resolves(t, "192.0.2.74")

	must(t, configMaps.Delete(t.Context(), "coredns", metav1.DeleteOptions{}))
	a.awaitLookup(t, "one", "nas.site.test.", "no such host")
	must(t, containing(a.kubectl(t, "-n", "kube-system", "get", "configmap", "coredns", "-o", "yaml"), "forward . /etc/resolv.conf"))
	awaitHealthy(t, a.controller, a.w1, a.w2)
}
