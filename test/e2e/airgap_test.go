package e2e

import (
	"os"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"atoll.dev/atoll/internal/lab"
)

// airgap is one controller and two workers with no default route and no name server.
type airgap struct {
	cluster
	site   site
	w1, w2 host
	// outsider is on the same segment, and no part of the cluster.
	outsider host
}

// TestAirGappedCluster shares one cluster among its parts, as starting one takes longer than most of them.
func TestAirGappedCluster(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	a := airgap{site: s}
	controller := s.host(t, lab.HostSpec{Name: "c1"})
	a.w1, a.w2, a.outsider = s.host(t, lab.HostSpec{Name: "w1"}), s.host(t, lab.HostSpec{Name: "w2"}), s.host(t, lab.HostSpec{Name: "outsider"})
	config, err := os.ReadFile("testdata/airgap.yaml")
	must(t, err)
	controller.write(t, configFile, string(config))
	// All that the API server sends to a node must take the tunnel, from the first moment.
	controller.nft(t, `table ip one-way { chain output { type filter hook output priority 0;
		ct state new ip daddr { `+a.w1.Address().String()+`, `+a.w2.Address().String()+` } drop; }; }`)
	a.cluster = found(t, controller, "controller")
	a.join(t, a.w1, a.w2)
	a.deployWeb(t)
	a.run(t, probePod("one", a.w1), probePod("two", a.w2))

	for _, part := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"ServesNginx", a.servesNginx},
		{"NeedsNoSystemImage", a.needsNoSystemImage},
		{"RoutesDirectly", a.routesDirectly},
		{"HostPortAndHairpin", a.hostPortAndHairpin},
		{"Masquerades", a.masquerades},
		{"HostNetworkReachesTheAPI", a.hostNetworkReachesTheAPI},
		{"DNSAnswersOnlyTheCluster", a.dnsAnswersOnlyTheCluster},
		{"DNSSurvivesAnyResolvConf", a.dnsSurvivesAnyResolvConf},
		{"OwnZonesAndHosts", a.ownZonesAndHosts},
		{"LogsExecAndPortForward", a.logsExecAndPortForward},
		{"Webhook", a.webhook},
		{"ImportsEveryArchiveFormat", a.importsEveryArchiveFormat},
		{"TruncatedArchive", a.truncatedArchive},
		{"RulesReturnAfterAFlush", a.rulesReturnAfterAFlush},
		{"NamesAForeignFirewall", a.namesAForeignFirewall},
		{"Tokens", a.tokens},
		{"WrongTokens", a.wrongTokens},
		{"TokenCannotClaimANode", a.tokenCannotClaimANode},
		{"OnlyControllerTokensGetKeys", a.onlyControllerTokensGetKeys},
		{"NodeCredentialsAreNarrow", a.nodeCredentialsAreNarrow},
		{"ServingCertificatesOnlyForOwnNames", a.servingCertificatesOnlyForOwnNames},
		{"ServersNeedCredentials", a.serversNeedCredentials},
		{"SecretsStaySecret", a.secretsStaySecret},
		{"Kubeconfigs", a.kubeconfigs},
		{"StatusOutput", a.statusOutput},
		{"SecondDaemon", a.secondDaemon},
		{"ProcessesReturn", a.processesReturn},
		{"DaemonsRestart", a.daemonsRestart},
		{"WorkerOutlivesItsController", a.workerOutlivesItsController},
	} {
		t.Run(part.name, part.run)
	}
}

func (a airgap) servesNginx(t *testing.T) {
	pods, err := a.CoreV1().Pods(namespace).List(t.Context(), metav1.ListOptions{LabelSelector: "app=web"})
	must(t, err)
	equal(t, "the number of replicas", len(pods.Items), 2)
	// Each worker must lead to both replicas, wherever they run.
	for _, pod := range pods.Items {
		must(t, containing(pod.Status.PodIP, "172.20."))
		a.outsider.awaitPage(t, a.w1.url(30080, "/"), "hostname: "+pod.Name)
		a.outsider.awaitPage(t, a.w2.url(30080, "/"), "hostname: "+pod.Name)
		a.awaitFetch(t, "one", "http://web/", "200 ", "hostname: "+pod.Name)
	}
	a.awaitLookup(t, "two", "web.default.svc.cluster.local", "172.21.")
	must(t, containing(a.kubectl(t, "exec", pods.Items[0].Name, "--", "sh", "-c", "nginx -v 2>&1"), "nginx version: nginx/1."))
	must(t, containing(a.kubectl(t, "logs", pods.Items[0].Name), "GET / HTTP"))

	nodes, err := a.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
	must(t, err)
	equal(t, "the number of nodes", len(nodes.Items), 2)
	if _, err := a.controller.process("kubelet"); err == nil {
		t.Fatal("a plain controller runs a kubelet")
	}
}

func (a airgap) needsNoSystemImage(t *testing.T) {
	pods, err := a.CoreV1().Pods(metav1.NamespaceSystem).List(t.Context(), metav1.ListOptions{})
	must(t, err)
	equal(t, "the number of system pods", len(pods.Items), 0)
	list := a.w1.atoll(t, "ctr", "images", "list", "--quiet")
	must(t, containing(list, "atoll.test/nginx:1", "localhost/atoll/pause:"))
	for name := range strings.FieldsSeq(list) {
		if !strings.HasPrefix(name, "atoll.test/") && !strings.HasPrefix(name, "localhost/atoll/pause") && !strings.HasPrefix(name, "sha256:") {
			t.Errorf("the node has the image %s", name)
		}
	}
}
