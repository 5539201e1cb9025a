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

// packages is where the Makefile unpacks nginx.
const packages = "../../.build/debs/nginx"

func TestNginxServesFromItsOwnFiles(t *testing.T) {
	if _, err := os.Stat(packages); err != nil || os.Geteuid() != 0 {
		const reason = "needs root and nginx's packages: run make unit"
		if os.Getenv("CI") == "true" {
			t.Fatal(reason)
		}
		t.Skip(reason)
	}
	image, err := Nginx(packages)
	must(t, err)
	root, files := t.TempDir(), mutate.Extract(image.content)
	defer files.Close()
	_, err = archive.Apply(t.Context(), root, files)
	must(t, err)
	must(t, os.Mkdir(filepath.Join(root, "dev"), 0o755))

	// Plain files stand in for /dev/null and /dev/stdout.
	const script = `
		touch /dev/null
		hostname web-1
		ip link set lo up
		nginx &
		until printf 'GET /page HTTP/1.0\r\n\r\n' | nc 127.0.0.1 80; do sleep 0.1; done
		until grep GET /dev/stdout; do sleep 0.1; done
	`
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, "/bin/sh", "-ec", script)
	cmd.Dir, cmd.Env = "/", []string{"PATH=/usr/sbin:/bin"}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Chroot: root, Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWPID | syscall.CLONE_NEWUTS,
	}
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	for _, want := range []string{"200 OK", "atoll\n", "hostname: web-1\n", "client: 127.0.0.1\n", `"GET /page HTTP/1.0" 200`} {
		if !strings.Contains(string(output), want) {
			t.Errorf("no %q in:\n%s", want, output)
		}
	}
}
