package take

import (
	"bytes"
	"context"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/backup"
	"atoll.dev/atoll/internal/controlplane"
	"atoll.dev/atoll/internal/controlplane/keys"
	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/status"
)

var must = hosttest.Must

// standIn answers as a controller that was started with a config, and returns that file's path too.
func standIn(t *testing.T, text string) (Options, string) {
	dir := t.TempDir()
	paths, file := layout.Paths{Data: dir, Run: dir, StatusSocket: filepath.Join(dir, "s")}, filepath.Join(dir, "site.yaml")
	config, _, err := v1beta1.Parse(file, []byte(text))
	must(t, err)
	must(t, controlplane.Complete(config, netip.MustParseAddr("127.0.0.1"), false))
	running, err := yaml.Marshal(config)
	must(t, err)
	hosttest.Write(t, file, text)
	hosttest.Write(t, paths.RunningConfig(), string(running))
	hosttest.Write(t, paths.ClusterFile(), `{"name":"c1","clusterID":"id"}`)
	must(t, keys.Dir(paths.PKI()).Prepare())
	must(t, keys.Dir(paths.PKI()).Found(config.Spec.API.CA.ExpiresAfter.Duration, 0))

	daemon := status.Status{Role: status.Controller, Address: "127.0.0.1", K0sVars: status.Vars{DataDir: dir, StartupConfigPath: file}}
	listener, err := status.Listen(t.Context(), paths.StatusSocket)
	must(t, err)
	go func() {
		_ = status.Server{Current: func(context.Context) status.Status { return daemon }}.Serve(t.Context(), listener)
	}()
	return Options{Paths: paths, Warn: func(string) {}}, file
}

const onPostgres = "# mine\nspec: {storage: {kine: {dataSource: 'postgres://k0s:hunter2@db/k0s'}}}"

func TestConfigIsTheRunningOneWithItsSecrets(t *testing.T) {
	o, file := standIn(t, onPostgres)
	var warnings string
	o.Warn = func(message string) { warnings += message }
	config := func() string {
		var archive bytes.Buffer
		must(t, To(t.Context(), o, &archive))
		s, err := backup.Inspect(&archive)
		must(t, err)
		return string(s.Config)
	}
	hosttest.WantText(t, config(), onPostgres)
	hosttest.WantText(t, warnings, "objects are not in this backup", "postgres")

	hosttest.Write(t, file, "spec: {network: {podCIDR: 10.7.0.0/16}}")
	running := config()
	hosttest.WantText(t, running, "hunter2", "10.244.0.0/16")
	if strings.Contains(running, "127.0.0.1") {
		t.Errorf("the host's address is in:\n%s", running)
	}
}

func TestBackupOfAnExternalEtcdSaysWhatItLacks(t *testing.T) {
	o, _ := standIn(t, "spec: {storage: {etcd: {externalCluster: {endpoints: ['http://127.0.0.1:1'], etcdPrefix: a}}}}")
	var warnings string
	o.Warn = func(message string) { warnings += message }
	var archive bytes.Buffer
	must(t, To(t.Context(), o, &archive))
	hosttest.WantText(t, warnings, "objects are not in this backup", "external etcd")
	if s, err := backup.Inspect(&archive); err != nil || s.HasDatastore || s.StorageKind() != v1beta1.KindExternalEtcd {
		t.Errorf("got %+v, %v", s, err)
	}
}

func TestDirectoryGetsWholeBackupsOnly(t *testing.T) {
	o, _ := standIn(t, onPostgres)
	dir := t.TempDir()
	for range 2 {
		_, err := ToDir(t.Context(), o, dir)
		must(t, err)
	}
	must(t, os.Remove(keys.Dir(o.Paths.PKI()).EncryptionConfig()))
	_, err := ToDir(t.Context(), o, dir)
	hosttest.WantError(t, err, "encryption-config.yaml")
	if files, _ := os.ReadDir(dir); len(files) != 2 {
		t.Errorf("two backups and a failure leave %v", files)
	}
}
