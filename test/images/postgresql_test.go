package images

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/containerd/containerd/v2/pkg/archive"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
)

func TestPostgreSQLKeepsRowsBehindItsPassword(t *testing.T) {
	const packages = "../../.build/debs/postgresql"
	if _, err := os.Stat(packages); err != nil || os.Geteuid() != 0 {
		const reason = "needs root and PostgreSQL's packages: run make unit"
		if os.Getenv("CI") == "true" {
			t.Fatal(reason)
		}
		t.Skip(reason)
	}
	image, err := PostgreSQL(packages)
	must(t, err)
	config, err := image.content.ConfigFile()
	must(t, err)
	root, files := t.TempDir(), mutate.Extract(image.content)
	defer files.Close()
	_, err = archive.Apply(t.Context(), root, files)
	must(t, err)
	must(t, os.MkdirAll(filepath.Join(root, "dev/shm"), 0o755))

	// A plain file and a plain directory stand in for /dev/null and /dev/shm.
	const script = `
		touch /dev/null; chmod 777 / /dev/null /dev/shm
		ip link set lo up
		serve() {
			busybox su -p postgres -c 'exec start-postgresql' &
			until pg_isready -q -h 127.0.0.1; do kill -0 $!; sleep 0.1; done
		}
		serve
		PGPASSWORD=wrong psql -h 127.0.0.1 -U postgres -c 'SELECT 1' || true
		PGPASSWORD=$POSTGRES_PASSWORD psql -h 127.0.0.1 -U postgres -c "CREATE TABLE t AS SELECT 'a kept row' AS v"
		kill -INT $!; wait
		serve
		PGPASSWORD=$POSTGRES_PASSWORD psql -h ::1 -U postgres -c 'SELECT upper(v) FROM t'
	`
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "/bin/sh", "-ec", script)
	cmd.Dir, cmd.Env = "/", append(config.Config.Env, "POSTGRES_PASSWORD=it's secret")
	cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: root, Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWPID | syscall.CLONE_NEWIPC}
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	for _, want := range []string{"password authentication failed", "A KEPT ROW"} {
		if !strings.Contains(string(output), want) {
			t.Errorf("no %q in:\n%s", want, output)
		}
	}
}
