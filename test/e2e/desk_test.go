package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"atoll.dev/atoll/internal/lab"
	labcluster "atoll.dev/atoll/internal/lab/cluster"
)

const clusterFile = "/root/k0sctl.yaml"

// desk is the operator's machine, which reaches the others only over SSH.
type desk struct{ host }

func (s site) desk(t testing.TB) desk {
	t.Helper()
	return desk{s.operator(t)}
}

// carry copies an archive out of ATOLL_IMAGES to the desk.
func (d desk) carry(t testing.TB, archive, path string) {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(setting(t, "ATOLL_IMAGES"), archive))
	must(t, err)
	must(t, d.WriteFile(path, data, 0o644))
}

// declare writes the cluster file from its hosts, each one a YAML mapping without its braces, and from more lines of spec.
func (d desk) declare(t testing.TB, hosts []string, more ...string) {
	t.Helper()
	text := "apiVersion: k0sctl.k0sproject.io/v1beta1\nkind: Cluster\nmetadata: {name: site}\nspec:\n  hosts:\n"
	for _, h := range hosts {
		text += "  - {" + h + "}\n"
	}
	d.write(t, clusterFile, text+strings.Join(more, "\n")+"\n")
}

// entry is a host as declare takes it, reached as root.
func entry(h host, role string, fields ...string) string {
	return strings.Join(append([]string{"role: " + role, fmt.Sprintf("ssh: {address: %s}", h.Address())}, fields...), ", ")
}

// flags is the field installFlags of a host that runs pods.
func flags(more ...string) string {
	list, _ := json.Marshal(withPods(more...))
	return "installFlags: " + string(list)
}

// kubeletArgsForThisDisk is empty unless the machine's disk, which lab hosts share, is so full that the kubelet's defaults would evict pods.
func kubeletArgsForThisDisk(t testing.TB, h host) string {
	t.Helper()
	var disk unix.Statfs_t
	must(t, unix.Statfs(filepath.Dir(h.LogFile()), &disk))
	if disk.Bavail*100/disk.Blocks > 20 {
		return ""
	}
	return " " + labcluster.KubeletArgs
}

func (d desk) clusterCommand(ctx context.Context, args ...string) *exec.Cmd {
	return d.Command(ctx, slices.Concat([]string{"env", "-C", "/root", "HOME=/root"}, d.command([]string{"cluster"}), args)...)
}

// attempt runs `atoll cluster`, and returns its standard output and all that it printed.
func (d desk) attempt(t testing.TB, args ...string) (stdout, all string, err error) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	defer cancel()
	var out, log strings.Builder
	cmd := d.clusterCommand(ctx, args...)
	cmd.Stdout, cmd.Stderr = &out, &log
	started := time.Now()
	err = errors.Join(cmd.Run(), ctx.Err())
	if _, timing := t.(*testing.B); !timing && args[0] == "apply" {
		t.Logf("atoll cluster %s, in %s:\n%s", strings.Join(args, " "), time.Since(started).Round(100*time.Millisecond), &log)
	}
	return out.String(), log.String() + out.String(), err
}

// print runs a command that must succeed, and returns its standard output.
func (d desk) print(t testing.TB, args ...string) string {
	t.Helper()
	stdout, all, err := d.attempt(t, args...)
	if err != nil {
		t.Fatalf("atoll cluster %s: %v\n%s", args[0], err, all)
	}
	return stdout
}

// says runs a command that must succeed and print all the parts.
func (d desk) says(t testing.TB, args []string, parts ...string) string {
	t.Helper()
	_, all, err := d.attempt(t, args...)
	if err := errors.Join(err, containing(all, parts...)); err != nil {
		t.Fatalf("atoll cluster %s: %v\n%s", args[0], err, all)
	}
	return all
}

func (d desk) apply(t testing.TB, parts ...string) string {
	t.Helper()
	return d.says(t, []string{"apply"}, parts...)
}

// fails runs a command that must end with an error that has all the parts.
func (d desk) fails(t testing.TB, args []string, parts ...string) string {
	t.Helper()
	_, all, err := d.attempt(t, args...)
	var exit *exec.ExitError
	if !errors.As(err, &exit) || exit.ExitCode() != 1 {
		t.Fatalf("atoll cluster %s ended with %v, want exit code 1:\n%s", args[0], err, all)
	}
	_, message, _ := strings.Cut("\n"+all, "\nError: ")
	must(t, containing(message, parts...))
	return message
}

// changesNothing applies the file, which must find all as declared and restart nothing.
func (d desk) changesNothing(t testing.TB, hosts ...host) {
	t.Helper()
	check := untouched(t, hosts...)
	d.apply(t, "nothing was changed")
	check()
}

// admin is a client with the kubeconfig that the desk gets.
func (d desk) admin(t testing.TB, controller host) cluster {
	t.Helper()
	return cluster{controller, d.client(t, d.print(t, "kubeconfig"))}
}

// footprint lists atoll's processes on the hosts, pods included, and its files with their inodes and times of change.
func footprint(t testing.TB, hosts ...host) map[string]bool {
	t.Helper()
	found := map[string]bool{}
	for _, h := range hosts {
		processes, err := h.Processes()
		must(t, err)
		for _, p := range processes {
			if isAtolls(p) {
				found[fmt.Sprint(h.Name(), " ", p.PID, " ", p.Args[0])] = true
			}
		}
		files := h.sh(t, `find /usr/local/bin /etc/k0s /var/lib/atoll /var/cache/atoll /var/lib/k0s/images /etc/systemd/system/k0s* /etc/init.d/k0s* \
			! -type d -printf '%p %i %C@\n' 2>/dev/null || true`)
		for line := range strings.Lines(files) {
			found[h.Name()+" "+strings.TrimSpace(line)] = true
		}
	}
	return found
}

func isAtolls(p lab.Process) bool {
	if len(p.Args) == 0 {
		return false
	}
	daemon := len(p.Args) > 1 && strings.HasSuffix(p.Args[0], "/k0s") && (p.Args[1] == "controller" || p.Args[1] == "worker")
	return daemon || slices.ContainsFunc([]string{"kube", "etcd", "kine", "containerd", "node-services", "/pause", "/probe", "nginx"},
		func(prefix string) bool { return strings.HasPrefix(p.Args[0], prefix) })
}

// untouched returns a check that the hosts' footprint is still what it is now.
func untouched(t testing.TB, hosts ...host) (check func()) {
	t.Helper()
	before := footprint(t, hosts...)
	return func() {
		t.Helper()
		if now := footprint(t, hosts...); !maps.Equal(before, now) {
			t.Fatalf("a host was touched; before:\n%s\nnow:\n%s", strings.Join(slices.Sorted(maps.Keys(before)), "\n"), strings.Join(slices.Sorted(maps.Keys(now)), "\n"))
		}
	}
}

func blank(t testing.TB, hosts ...host) {
	t.Helper()
	if found := footprint(t, hosts...); len(found) > 0 {
		t.Fatalf("these are left: %q", slices.Sorted(maps.Keys(found)))
	}
	for _, h := range hosts {
		equal(t, "what is left in the data directory of "+h.Name(), h.sh(t, `ls -A --ignore=backups /var/lib/k0s 2>/dev/null || true`), "")
	}
}
