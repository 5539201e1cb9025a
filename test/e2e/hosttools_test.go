package e2e

import (
	"errors"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"atoll.dev/atoll/internal/lab"
)

// lendPrograms shows the host this machine's /usr/sbin and libraries, read-only, until it stops.
func (h host) lendPrograms(t *testing.T) {
	t.Helper()
	for _, dir := range []string{"/usr/sbin", "/usr/lib", "/lib", "/lib64"} {
		tree, err := unix.OpenTree(unix.AT_FDCWD, dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
		if errors.Is(err, unix.ENOENT) {
			continue
		}
		must(t, err)
		must(t, unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY, Propagation: unix.MS_PRIVATE}))
		must(t, h.InMounts(func() error {
			return errors.Join(os.MkdirAll(dir, 0o755), unix.MoveMount(tree, "", unix.AT_FDCWD, dir, unix.MOVE_MOUNT_F_EMPTY_PATH))
		}))
		must(t, unix.Close(tree))
	}
}

const ownEncryption = `
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- resources: [secrets]
  providers:
  - aescbc: {keys: [{name: site-key, secret: MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=}]}
`

// TestBroughtByTheUser has a node use the host's iptables and the user's own key for Secrets.
func TestBroughtByTheUser(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	h, outsider := s.host(t, lab.HostSpec{Name: "lone"}), s.host(t, lab.HostSpec{Name: "outsider"})
	h.write(t, "/etc/k0s/encryption.yaml", ownEncryption)
	h.write(t, configFile, "spec: {api: {extraArgs: {encryption-provider-config: /etc/k0s/encryption.yaml}}, network: {kubeProxy: {mode: iptables}}}")
	h.load(t, "nginx.tar", "probe.tar")

	h.start(t, withPods("controller", "--single")...)
	h.awaitStatus(t, "iptables mode needs the host's iptables")
	h.stop(t)

	h.lendPrograms(t)
	c := found(t, h, withPods("controller", "--single", "--iptables-mode=nft")...)
	c.deployWeb(t)
	c.run(t, probePod("one", h))
	outsider.awaitPage(t, h.url(30080, "/"), "atoll")
	c.awaitFetch(t, "one", "http://web/", "200 ")
	must(t, containing(h.inNetwork(t, "", "iptables-nft-save"), "KUBE-NODEPORTS", "30080"))
	if tables := h.nft(t, "list tables"); strings.Contains(tables, "kube-proxy") {
		t.Errorf("kube-proxy has nftables tables too:\n%s", tables)
	}

	c.checkEncryptedAtRest(t, dataDir+"/db")
	must(t, containing(h.read(t, dataDir+"/db/state.db")+h.read(t, dataDir+"/db/state.db-wal"), "k8s:enc:aescbc:v1:site-key"))

	h.stop(t)
	h.atoll(t, "reset")
	if rules := h.inNetwork(t, "", "iptables-nft-save"); strings.Contains(rules, "-A KUBE-S") || strings.Contains(rules, "30080") {
		t.Errorf("reset left kube-proxy's rules:\n%s", rules)
	}
}
