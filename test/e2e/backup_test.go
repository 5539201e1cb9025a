package e2e

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"filippo.io/age"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"atoll.dev/atoll/internal/lab"
	"atoll.dev/atoll/internal/profile"
)

const backupFile = "/tmp/k0s_backup.tar.gz"

// restoreFromStream does as `cluster apply` does, and returns the standard output.
func (h host) restoreFromStream(t *testing.T, archive string, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := h.Command(t.Context(), append([]string{"atoll", "restore", "-"}, args...)...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(archive), &stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("restore on %s: %v\n%s", h.Name(), err, &stderr)
	}
	return string(output)
}

func (h host) apiURL() string { return fmt.Sprintf("https://%s:6443", h.Address()) }

// storeBeforeBackup makes a Secret, and returns a service account's token.
func (c cluster) storeBeforeBackup(t *testing.T) string {
	t.Helper()
	c.kubectl(t, "create", "secret", "generic", "kept", "--from-literal=key=value")
	c.kubectl(t, "create", "serviceaccount", "robot")
	return strings.TrimSpace(c.kubectl(t, "create", "token", "robot"))
}

// changeAfterBackup makes an object that a restore loses, and returns the revision that a watcher would then be at.
func (c cluster) changeAfterBackup(t *testing.T) string {
	t.Helper()
	return c.kubectl(t, "create", "configmap", "later", "-o", "jsonpath={.metadata.resourceVersion}")
}

func (c cluster) checkRestored(t *testing.T, token, revision string) {
	t.Helper()
	equal(t, "the Secret", c.kubectl(t, "get", "secret/kept", "-o", "jsonpath={.data.key}"), "dmFsdWU=")
	equal(t, "what came after the backup", c.kubectl(t, "get", "configmap/later", "--ignore-not-found"), "")
	config := rest.AnonymousClientConfig(c.controller.restConfig(t, c.controller.atoll(t, "kubeconfig", "admin")))
	config.BearerToken = token
	must(t, errorOf(clientFor(t, config).Discovery().ServerVersion()))
	equal(t, "the API's endpoints", c.kubectl(t, "get", "endpointslice/kubernetes", "-o", "jsonpath={.endpoints[*].addresses[*]}"), c.controller.Address().String())

	watcher, err := c.CoreV1().ConfigMaps(namespace).Watch(t.Context(), metav1.ListOptions{ResourceVersion: revision})
	must(t, err)
	defer watcher.Stop()
	if event := <-watcher.ResultChan(); event.Type != watch.Error || !apierrors.IsResourceExpired(apierrors.FromObject(event.Object)) {
		t.Fatalf("a watch from before the restore gets %+v, and would not list again", event)
	}
}

func TestBackupOfEtcd(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	c1, c2, w1 := s.host(t, lab.HostSpec{Name: "c1"}), s.host(t, lab.HostSpec{Name: "c2"}), s.host(t, lab.HostSpec{Name: "w1"})
	const config = "# The user's own words.\nspec: {api: {address: %s}, network: {podCIDR: 10.50.0.0/16}}\n"
	c1.write(t, configFile, fmt.Sprintf(config, c1.Address()))
	c := found(t, c1, "controller")
	c.join(t, w1)
	c.run(t, probePod("one", w1))
	token, pods := c.storeBeforeBackup(t), workload(t, w1)

	key, err := age.GenerateX25519Identity()
	must(t, err)
	must(t, os.MkdirAll(c1.Path("/backups"), 0o755))
	output, err := c1.try(t, "backup", "--save-path", "/backups", "--encrypt-to", key.Recipient().String())
	must(t, err)
	must(t, containing(output, "volumes is not in the backup"))
	files, err := os.ReadDir(c1.Path("/backups"))
	must(t, err)
	if len(files) != 1 || !regexp.MustCompile(`^k0s_backup_\d{4}-\d\d-\d\dT\d\d_\d\d_\d\d_000Z\.tar\.gz\.age$`).MatchString(files[0].Name()) {
		t.Fatalf("the directory holds %v", files)
	}
	info, err := files[0].Info()
	must(t, err)
	equal(t, "the backup's mode", info.Mode(), 0o600)
	archive, revision := c1.read(t, "/backups/"+files[0].Name()), c.changeAfterBackup(t)
	c2.write(t, backupFile, archive)
	c2.write(t, "/tmp/key", key.String())
	restore := []string{"restore", backupFile, "--identity=/tmp/key", "--config-out", configFile}

	t.Run("Refusals", func(t *testing.T) {
		w1.refuses(t, []string{"backup", "--save-path=-"}, "is a worker")
		c2.refuses(t, []string{"backup", "--save-path=-"}, "not running")
		c1.refuses(t, []string{"backup", "--save-path=/nowhere"}, "/nowhere is no directory")
		c1.refuses(t, []string{"restore", "/backups/" + files[0].Name()}, "already running")
		c2.refuses(t, []string{"restore", backupFile}, "--identity")
		c1.refuses(t, []string{"repoint", c1.apiURL()}, "on a worker")
		w1.refuses(t, []string{"repoint", c2.apiURL()}, "cannot reach")
		w1.refuses(t, []string{"repoint", fmt.Sprintf("https://%s:10250", w1.Address())}, "no Kubernetes API")
		w1.refuses(t, []string{"repoint", fmt.Sprintf("https://%s:9443", c1.Address())}, "no Kubernetes API")
	})

	must(t, c1.Stop())
	c2.atoll(t, restore...)
	equal(t, "the restored config", c2.read(t, configFile), fmt.Sprintf(config, c1.Address()))
	c2.write(t, dataDir+"/restore-unfinished", "")
	c2.refuses(t, []string{"controller", "-c", "/dev/null"}, "did not finish", "atoll restore")
	c2.atoll(t, restore...)
	c2.refuses(t, []string{"controller", "-c", "/dev/null"}, "the cluster has 10.50.0.0/16")
	c2.write(t, configFile, fmt.Sprintf(config, c2.Address()))
	c = foundWithout(t, "w1", c2, "controller")

	t.Run("OnAnotherHost", func(t *testing.T) {
		c.checkRestored(t, token, revision)
		daemon, err := w1.status(t)
		must(t, err)
		w1.atoll(t, "repoint", c2.apiURL())
		c.awaitLogs(t, "one")
		sameWorkload(t, pods, w1)
		c.run(t, probePod("two", w1))
		c.awaitFetch(t, "two", "https://kubernetes.default/version", "401 ")
		awaitHealthy(t, c2, w1)
		after, err := w1.status(t)
		must(t, err)
		equal(t, "the worker's daemon", after.Pid, daemon.Pid)
		cached, err := profile.Decode([]byte(w1.read(t, dataDir+"/worker-profile.yaml")))
		must(t, err)
		equal(t, "the worker's controllers", fmt.Sprint(cached.APIServers, cached.Tunnels), fmt.Sprintf("[%s:6443] [%[1]s:8132]", c2.Address()))
		equal(t, "the worker's fallback", w1.read(t, dataDir+"/pki/node/server"), c2.apiURL()+"\n")
	})
	t.Run("AgainAtTheSameAddress", func(t *testing.T) {
		revision := c.changeAfterBackup(t)
		c2.stop(t)
		c2.refuses(t, restore, "already holds a cluster", "atoll reset")
		c2.atoll(t, "reset")
		c2.restoreFromStream(t, archive, "--identity=/tmp/key", "--config-out=/dev/null")
		c = found(t, c2, "controller")
		c.checkRestored(t, token, revision)
		c.awaitLogs(t, "one")
		// The second pod is not in the backup, which the kubelet learns only by listing again.
		eventually(t, func() error {
			if now := workload(t, w1); len(now) > len(pods) {
				return fmt.Errorf("the worker still runs %v", now)
			}
			return nil
		})
		sameWorkload(t, pods, w1)
	})
}

func TestBackupOfSQLite(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	old, renamed := s.host(t, lab.HostSpec{Name: "old"}), s.host(t, lab.HostSpec{Name: "renamed"})
	old.load(t, "nginx.tar")
	old.write(t, "/tmp/gone.yaml", "metadata: {annotations: {note: hidden-from-status}}")
	c := found(t, old, withPods("controller", "--single", "-c", "/tmp/gone.yaml")...)
	must(t, os.Remove(old.Path("/tmp/gone.yaml")))
	c.deployWeb(t)
	token := c.storeBeforeBackup(t)
	archive, small := old.atoll(t, "backup", "--save-path=-"), old.atoll(t, "backup", "--save-path=-", "--no-images")
	if image := old.read(t, dataDir+"/images/nginx.tar"); len(archive) < len(small)+len(image) {
		t.Fatalf("the backup has %d bytes, and %d without an image of %d", len(archive), len(small), len(image))
	}
	revision := c.changeAfterBackup(t)
	old.stop(t)

	comesBack := func(t *testing.T, h host) {
		c := found(t, h, withPods("controller", "--single")...)
		c.checkRestored(t, token, revision)
		equal(t, "the nodes", c.kubectl(t, "get", "nodes", "-o", "name"), "node/"+h.Name()+"\n")
		h.awaitPage(t, h.url(30080, "/"), "atoll")
	}
	t.Run("UnderANewName", func(t *testing.T) {
		config := renamed.restoreFromStream(t, archive)
		must(t, containing(config, "hidden-from-status"))
		renamed.write(t, configFile, config)
		comesBack(t, renamed)
		must(t, renamed.Stop())
	})
	t.Run("UnderTheOldNameWithTheDatabaseElsewhere", func(t *testing.T) {
		old.atoll(t, "reset")
		old.load(t, "nginx.tar")
		old.restoreFromStream(t, small)
		old.write(t, configFile, "spec: {storage: {kine: {dataSource: 'sqlite:///srv/cluster/objects.db'}}}")
		comesBack(t, old)
	})
}
