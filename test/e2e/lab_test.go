package e2e

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"atoll.dev/atoll/internal/lab"
)

// TestLabCommands uses the lab as people do, from this machine, and with three controllers.
func TestLabCommands(t *testing.T) {
	name, kubeconfig := labName(), filepath.Join(t.TempDir(), "kubeconfig")
	try := func(args ...string) (string, error) {
		var stderr bytes.Buffer
		cmd := exec.CommandContext(t.Context(), setting(t, "ATOLL_BINARY"), args...)
		cmd.Env, cmd.Stderr = append(os.Environ(), "KUBECONFIG="+kubeconfig, "KUBECACHEDIR="+kubeconfig+".cache"), &stderr
		output, err := cmd.Output()
		if err != nil {
			err = fmt.Errorf("atoll %s: %w\n%s%s", args, err, output, &stderr)
		}
		return string(output), err
	}
	run := func(args ...string) string {
		t.Helper()
		output, err := try(args...)
		must(t, err)
		return output
	}
	inLab := func(command string, args ...string) string {
		t.Helper()
		return run(append([]string{"lab", command, "--name", name}, args...)...)
	}
	// Through each API server in turn, as the forward takes the first that answers.
	works := func() {
		t.Helper()
		eventually(t, func() error {
			_, writeErr := try("kubectl", "annotate", "--overwrite", "--request-timeout=5s", "deployment/web", "at="+labName())
			_, execErr := try("kubectl", "exec", "--request-timeout=5s", "deployment/web", "--", "nslookup", "web.default.svc.cluster.local")
			return errors.Join(writeErr, execErr)
		})
	}
	t.Cleanup(func() {
		if l, err := lab.Open(name); err == nil && t.Failed() {
			keepLogs(t, l)
		}
		must(t, errorOf(lab.Remove(name)))
	})

	inLab("up", "--controllers=3", "--workers=1", "-c", "testdata/airgap.yaml")
	must(t, os.WriteFile(kubeconfig, []byte(inLab("kubeconfig")), 0o600))
	must(t, containing(run("kubectl", "config", "view"), "server: https://127.0.0.1:"))
	inLab("load", filepath.Join(setting(t, "ATOLL_IMAGES"), "nginx.tar"))
	run("kubectl", "apply", "-f", "../../examples/web.yaml")
	run("kubectl", "rollout", "status", "deployment/web", "--timeout", patience.String())
	must(t, containing(inLab("exec", "worker1", "--", "atoll", "status"), "Role: worker"))
	equal(t, "the number of controllers", strings.Count(run("kubectl", "-n", "kube-system", "get", "configmaps", "-l", "atoll.dev/identity=controller", "-o", "name"), "\n"), 3)
	works()
	run("kubectl", "create", "secret", "generic", "shared", "--from-literal=key=value")

	// The worker joined through the first controller, and must come back without it.
	inLab("stop", "controller1", "worker1")
	inLab("start", "worker1")
	works()
	equal(t, "the Secret as another controller reads it", run("kubectl", "get", "secret/shared", "-o", "jsonpath={.data.key}"), "dmFsdWU=")
	inLab("stop")
	inLab("start")
	works()

	inLab("down")
	if _, err := lab.Open(name); !errors.Is(err, lab.ErrNotFound) {
		t.Fatalf("opening the removed lab gives %v", err)
	}
}

func TestVersionAndProgramNames(t *testing.T) {
	binary := setting(t, "ATOLL_BINARY")
	as := func(program string, args ...string) string {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), binary, args...)
		cmd.Args[0] = program
		output, err := cmd.Output()
		must(t, err)
		return string(output)
	}
	equal(t, "the version", as("atoll", "version"), "v1.37.2+atoll.0\n")
	equal(t, "the version under another name", as("/tmp/k0s.tmp.17", "version"), "v1.37.2+atoll.0\n")
	all := as("k0s", "version", "-a")
	must(t, containing(all, "kubernetes : v1.37.2\n", "etcd : v", "kine : v", "containerd : v", "runc : v", "konnectivity : v", "coredns : v", "cni-plugins : v"))
	must(t, containing(as("atoll", "version", "--json"), `"k0s": "v1.37.2+atoll.0"`))
	must(t, containing(as("atoll", "version", "--licenses"), "k8s.io/kubernetes", "github.com/opencontainers/runc", "Apache License", "nftables"))
	must(t, containing(as("kubectl", "version", "--client"), "Client Version: v1.37.2"))
	must(t, containing(as("k0s-ctr", "--version"), "containerd"))

	file, err := elf.Open(binary)
	must(t, err)
	defer file.Close()
	if libraries, _ := file.ImportedLibraries(); len(libraries) > 0 || file.Section(".interp") != nil {
		t.Errorf("the executable is not static: it needs %v", libraries)
	}
}
