package e2e

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	"k8s.io/apimachinery/pkg/util/sets"

	"atoll.dev/atoll/internal/lab"
	"atoll.dev/atoll/internal/pki"
)

const (
	s3Secret, nasDir = "s3cret-of-the-bucket", "/mnt/nas"
	foreignFile      = "holiday.tar.gz"
)

// smallSite is a controller and a worker, with a storage server that speaks S3.
type smallSite struct {
	cluster
	site     site
	w1, s3   host
	key      *age.X25519Identity
	account  string
	ownCA    string
	backedUp string
}

func TestUnattendedSite(t *testing.T) {
	t.Parallel()
	s := &smallSite{site: newSite(t)}
	s.controller, s.w1, s.s3 = s.site.host(t, lab.HostSpec{Name: "c1"}), s.site.host(t, lab.HostSpec{Name: "w1"}), s.site.host(t, lab.HostSpec{Name: "s3"})
	cert, key, err := pki.NewAuthority("the site's own", 90*24*time.Hour)
	must(t, err)
	s.ownCA = string(cert)
	s.controller.write(t, dataDir+"/pki/ca.crt", s.ownCA)
	s.controller.write(t, dataDir+"/pki/ca.key", string(key))
	s.cluster = found(t, s.controller, "controller")
	s.join(t, s.w1)
	s.run(t, probePod("one", s.w1))
	s.account = s.storeBeforeBackup(t)
	step := steps(t)
	step("OwnAuthority", s.ownAuthority)
	step("Copies", s.copies)
	step("Metrics", s.metrics)
	step("SupportBundle", s.supportBundle)
	step("RestoreFromTheWorker", s.restoreFromWorker)
}

func (s *smallSite) ownAuthority(t *testing.T) {
	equal(t, "the controller's authority", s.controller.read(t, dataDir+"/pki/ca.crt"), s.ownCA)
	must(t, containing(s.w1.atoll(t, "certs", "list"), "the site's own", "89d", "rotate-ca", "node/client.crt", "system:node:w1"))
	s.controller.awaitStatus(t, "Warnings:", "the authority ca.crt expires on", "no backup is off this controller")
}

func (s *smallSite) serveS3(t *testing.T, flags ...string) {
	program, err := os.Open(filepath.Join(setting(t, "ATOLL_IMAGES"), "versitygw"))
	must(t, err)
	defer program.Close()
	must(t, s.s3.CopyFile("/usr/local/bin/versitygw", program, 0o755))
	s.s3.write(t, "/srv/bucket/site/"+foreignFile, "somebody else's")
	issueFor(t, "/etc/site", s.s3.Address().String(), s.s3, s.controller)
	server := s.s3.Command(t.Context(), slices.Concat([]string{"versitygw"}, flags,
		[]string{"--port=:7070", "--access=site", "--secret=" + s3Secret, "--cert=/etc/site/tls.crt", "--key=/etc/site/tls.key", "-q", "posix", "/srv"})...)
	must(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() })
}

func scheduledIn(dir string) []string {
	paths, _ := filepath.Glob(dir + "/atoll_*")
	return paths
}

func (s *smallSite) copies(t *testing.T) {
	c1 := s.controller
	var err error
	s.key, err = age.GenerateX25519Identity()
	must(t, err)
	s.serveS3(t)
	c1.write(t, nasDir+"/"+foreignFile, "on the controller's own disk")
	c1.write(t, configFile, fmt.Sprintf(`spec:
  backup:
    schedule: "@every 3s"
    keep: 2
    encryptTo: [%s]
    copies:
      directory: %s
      workers: [w1]
      s3: {endpoint: "https://%s:7070", bucket: bucket, prefix: site, accessKeyID: site, secretAccessKey: %s, caFile: /etc/site/ca.crt}
`, s.key.Recipient(), nasDir, s.s3.Address(), s3Secret))
	c1.write(t, dataDir+"/images/bundle.tar", "an image")
	c1.restart(t)
	c1.awaitStatus(t, "Last backup: "+dataDir+"/backups/atoll_", "on this controller's own disk")
	equal(t, "the copies below the mount point", len(scheduledIn(c1.Path(nasDir))), 0)
	c1.mountDisk(t, nasDir, "300m")
	c1.write(t, nasDir+"/"+foreignFile, "somebody else's")

	seen := map[string]sets.Set[string]{}
	for _, dir := range []string{c1.Path(dataDir + "/backups"), c1.Path(nasDir), s.s3.Path("/srv/bucket/site"), s.w1.Path(dataDir + "/backups")} {
		seen[dir] = sets.New[string]()
	}
	eventually(t, func() error {
		var problems []error
		for dir, ever := range seen {
			now := scheduledIn(dir)
			problems = append(problems, unless(len(ever.Insert(now...)) > 2 && len(now) == 2, "%s has had %d backups, and has %d", dir, len(ever), len(now)))
		}
		return errors.Join(problems...)
	})
	equal(t, "the other files", c1.read(t, nasDir+"/"+foreignFile)+s.s3.read(t, "/srv/bucket/site/"+foreignFile), "somebody else'ssomebody else's")
	for dir := range seen {
		eventually(t, func() error {
			content, err := os.ReadFile(slices.Max(scheduledIn(dir)))
			if err != nil {
				return err
			}
			plain, err := age.Decrypt(bytes.NewReader(content), s.key)
			must(t, err)
			files := unpack(t, plain)
			equal(t, "having the objects and the keys, and no image", files["etcd-snapshot.db"] != "" && files["pki/ca.key"] != "" && files["images/bundle.tar"] == "", true)
			if dir == s.w1.Path(dataDir+"/backups") {
				s.backedUp = string(content)
			}
			return nil
		})
	}
	eventually(t, func() error {
		status := c1.atoll(t, "status")
		return unless(!strings.Contains(status, "no backup is off") && !strings.Contains(status, "do not get safely"), "the status is:\n%s", status)
	})
}

// unpack returns the files of a gzipped tar archive by name.
func unpack(t *testing.T, archive io.Reader) map[string]string {
	t.Helper()
	plain, err := gzip.NewReader(archive)
	must(t, err)
	files := map[string]string{}
	for entries := tar.NewReader(plain); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		must(t, err)
		content, err := io.ReadAll(entries)
		must(t, err)
		files[header.Name] = string(content)
	}
}

func (s *smallSite) metrics(t *testing.T) {
	const url = "http://127.0.0.1:10270/metrics"
	s.w1.awaitPage(t, url, `atoll_component_restarts_total{component="kubelet"} 0`, `atoll_certificate_expiry_timestamp_seconds{file="node/client.crt"}`)
	s.w1.killAndAwait(t, "kubelet")
	s.w1.awaitPage(t, url, `atoll_component_restarts_total{component="kubelet"} 1`, `atoll_component_healthy{component="kubelet"} 1`)
	s.controller.awaitPage(t, url, `atoll_component_healthy{component="etcd"} 1`, `atoll_component_warning{component="certificate-expiry"} 1`)
	for _, place := range []string{"local", "directory", "s3", "worker/w1"} {
		s.controller.awaitPage(t, url, fmt.Sprintf(`atoll_backup_age_seconds{place=%q} `, place))
	}
	page, err := s.controller.get(url)
	must(t, err)
	equal(t, "having a place without a backup", strings.Contains(page, "} +Inf"), false)
	equal(t, "being open to other hosts", errorOf(s.w1.get(s.controller.url(10270, "/metrics"))) == nil, false)
}

func (s *smallSite) supportBundle(t *testing.T) {
	c1, joinToken := s.controller, s.token(t)
	secrets := []string{s3Secret, joinToken, s.account, strings.Split(c1.read(t, dataDir+"/pki/ca.key"), "\n")[1]}
	c1.write(t, "/tmp/log", fmt.Sprintf("%sa careless program printed %s, %s and %s\n%s", c1.log(t), s3Secret, joinToken, s.account, c1.read(t, dataDir+"/pki/ca.key")))
	var all string
	for name, content := range unpack(t, strings.NewReader(c1.atoll(t, "support-bundle", "-o", "-", "--log-file=/tmp/log"))) {
		all += filepath.Base(name) + ":\n" + content
	}
	must(t, containing(all, "status.yaml:", "Role: controller", "config.yaml:", "bucket: bucket", "daemon.log:", "a careless program printed", "nodes.txt:", "w1", "etcd-members.yaml:"))
	for _, secret := range secrets {
		equal(t, "finding in the bundle the secret "+secret, strings.Contains(all, secret), false)
	}
	equal(t, "finding the bucket's secret in the log or the status", strings.Contains(c1.log(t)+c1.atoll(t, "status", "-o", "json"), s3Secret), false)
}

func (s *smallSite) restoreFromWorker(t *testing.T) {
	old, c2 := s.controller, s.site.host(t, lab.HostSpec{Name: "c2"})
	pods, revision := workload(t, s.w1), s.changeAfterBackup(t)
	cut(t, old)
	c2.write(t, "/tmp/key", s.key.String())
	c2.restoreFromStream(t, s.backedUp, "--identity=/tmp/key", "--config-out=/dev/null")
	s.cluster = foundWithout(t, "w1", c2, "controller")
	s.checkRestored(t, s.account, revision)
	s.w1.atoll(t, "repoint", c2.apiURL())
	s.awaitLogs(t, "one")

	boot(t, old)
	old.awaitStatus(t, "there is no tunnel from w1")
	// With the restored controller away, the old one is all that the worker could reach.
	c2.stop(t)
	s.w1.restart(t)
	s.w1.awaitStatus(t, "cannot reach the API")
	s.cluster = found(t, c2, "controller")
	awaitHealthy(t, s.w1)
	sameWorkload(t, pods, s.w1)
	s.run(t, probePod("two", s.w1))
	old.awaitStatus(t, "there is no tunnel from w1")
}
