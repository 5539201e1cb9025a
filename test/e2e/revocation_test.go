package e2e

import (
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func (p *plant) revocation(t *testing.T) {
	c1, c2 := p.controllers[0], p.controllers[1]
	p.kubectl(t, "create", "clusterrolebinding", "staff", "--clusterrole=view", "--group=staff")
	issue := func(user string) string { return c1.atoll(t, "kubeconfig", "create", user, "--groups=staff") }
	expect := func(kubeconfig string, works bool) {
		t.Helper()
		for _, c := range p.controllers {
			config := p.outsider.restConfig(t, kubeconfig)
			config.Host = c.apiURL()
			configMaps := clientFor(t, config).CoreV1().ConfigMaps(namespace)
			eventually(t, func() error {
				_, err := configMaps.List(t.Context(), metav1.ListOptions{})
				if works {
					return wrap(c.Name(), err)
				}
				return wrap(c.Name(), containing(fmt.Sprint(err), "this kubeconfig has been revoked"))
			})
		}
	}
	const odd = `alice "o'hara" \é`
	laptop, desktop, bobs := issue(odd), issue(odd), issue("bob")
	expect(laptop, true)

	c2.write(t, "/tmp/lost.conf", laptop)
	c2.atoll(t, "kubeconfig", "revoke", "--file", "/tmp/lost.conf")
	expect(laptop, false)
	expect(desktop, true)
	c1.atoll(t, "kubeconfig", "revoke", odd)
	expect(desktop, false)
	expect(bobs, true)
	expect(issue(odd), true)
	must(t, containing(c2.atoll(t, "kubeconfig", "list"), odd, "revoked", "bob", "valid"))
	c1.refuses(t, []string{"kubeconfig", "revoke", "kubernetes-admin"}, "rotate-ca")

	// Not even the first request after a restart gets through.
	c2.restart(t)
	config := p.outsider.restConfig(t, laptop)
	config.Host = c2.apiURL()
	configMaps := clientFor(t, config).CoreV1().ConfigMaps(namespace)
	eventually(t, func() error {
		_, err := configMaps.List(t.Context(), metav1.ListOptions{})
		if err == nil {
			t.Fatal("a restarted controller takes a revoked kubeconfig")
		}
		return containing(err.Error(), "this kubeconfig has been revoked")
	})
	awaitHealthy(t, p.hosts()...)
}
