package labcmd

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"atoll.dev/atoll/internal/lab"
	"atoll.dev/atoll/internal/lab/labtest"
)

var must = labtest.Must

// Under the name atoll, the test binary is the real lab command beside a stand-in for the rest.
func TestMain(m *testing.M) {
	lab.RunInternal()
	if filepath.Base(os.Args[0]) != "atoll" {
		os.Exit(m.Run())
	}
	run := standIn
	if os.Args[1] == "lab" {
		run = func(args []string) error {
			cmd := New()
			cmd.SilenceErrors, cmd.SilenceUsage = true, true
			cmd.SetArgs(args[1:])
			return cmd.Execute()
		}
	}
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "Error:", err)
		os.Exit(1)
	}
}

// user types lab commands, with a directory of labs of their own.
type user struct {
	*testing.T
	labs string
}

func newUser(t *testing.T) user {
	t.Helper()
	labtest.NeedRoot(t)
	u := user{t, filepath.Join(t.TempDir(), "labs")}
	t.Cleanup(func() { u.run("down") })
	return u
}

func (u user) command(args ...string) *exec.Cmd {
	return &exec.Cmd{Path: "/proc/self/exe", Args: append([]string{"atoll", "lab"}, args...), Env: []string{lab.DirEnv + "=" + u.labs}}
}

func (u user) run(args ...string) string {
	u.Helper()
	out, err := u.command(args...).CombinedOutput()
	if err != nil {
		u.Fatalf("%v: %v\n%s", args, err, out)
	}
	return string(out)
}

func (u user) fail(args ...string) string {
	u.Helper()
	out, err := u.command(args...).CombinedOutput()
	if err == nil {
		u.Fatalf("%v succeeded:\n%s", args, out)
	}
	return string(out)
}

func (u user) want(text string, patterns ...string) {
	u.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(text) {
			u.Errorf("no %q in:\n%s", pattern, text)
		}
	}
}

func (u user) file(name, content string) string {
	u.Helper()
	path := filepath.Join(u.TempDir(), name)
	must(u, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func (u user) noLabs() error {
	if _, err := os.Stat(u.labs); !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s is left", u.labs)
	}
	return nil
}

func get(client *http.Client, url string) (string, error) {
	defer client.CloseIdleConnections()
	response, err := client.Get(url)
	if err != nil {
		return "", err
	}
	body, err := io.ReadAll(response.Body)
	return string(body), errors.Join(err, response.Body.Close())
}

func (u user) wantAPI(kubeconfig string) {
	u.Helper()
	config, err := clientcmd.RESTConfigFromKubeConfig([]byte(kubeconfig))
	must(u, err)
	if !strings.HasPrefix(config.Host, "https://127.0.0.1:") {
		u.Fatalf("the API is at %s", config.Host)
	}
	config.Dial = new(net.Dialer).DialContext // A dialer of its own keeps client-go from reusing a connection.
	client, err := rest.HTTPClientFor(config)
	must(u, err)
	body, err := get(client, config.Host+"/readyz")
	must(u, err)
	u.want(body, "ok")
}

func TestLifeOfALab(t *testing.T) {
	u := newUser(t)
	out := u.run("up", "--controllers=2", "--workers=2", "--publish=0:30080", "-c", u.file("k0s.yaml", "spec: {} # mine"))
	u.want(out, "Lab atoll is up", "API 7000 is at 127.0.0.1:", "atoll lab down")
	u.want(u.fail("up"), "exists already")
	u.want(u.run("exec", "controller2", "--", "atoll", "cat", "/etc/k0s/k0s.yaml"), "# mine")
	u.want(u.run("logs", "controller1"), "arguments: controller\n")
	u.want(u.run("logs", "worker2"), "arguments: worker --token-file=/etc/k0s/k0stoken --kubelet-extra-args=--eviction-hard=")
	token, err := os.Stat(u.labs + "/atoll/hosts/worker1/root/etc/k0s/k0stoken")
	must(t, err)
	u.want(token.Mode().String(), "-rw-------")

	kubeconfig := u.run("kubeconfig")
	u.wantAPI(kubeconfig)
	u.run("stop", "controller1", "worker1")
	u.want(u.run("list"), `controller1 +192.0.2.10 +stopped +127.0.0.1:\d+->7000`, `worker2 +192.0.2.13 +running +127.0.0.1:\d+->30080`)
	u.wantAPI(kubeconfig)
	page := "http://" + regexp.MustCompile(`NodePort 30080 is at (\S+)`).FindStringSubmatch(out)[1]
	labtest.Eventually(t, func() error {
		if body, err := get(new(http.Client), page); body != "worker2" {
			return errors.Join(fmt.Errorf("the page says %q", body), err)
		}
		return nil
	})

	u.want(u.run("load", u.file("images.tar", "layers")), "worker1, worker2")
	u.run("stop")
	u.run("start")
	u.wantAPI(kubeconfig)
	u.want(u.run("exec", "worker1", "--", "atoll", "cat", "/var/lib/k0s/images/images.tar"), "^layers$")

	u.want(u.run("down"), "removed")
	must(t, u.noLabs())
	u.want(u.run("down"), "no lab atoll")
}

func TestControllerWithoutWorkersRunsPods(t *testing.T) {
	u := newUser(t)
	u.run("up", "--workers=0")
	u.want(u.run("logs", "controller1"), "controller --enable-worker --no-taints --kubelet-extra-args=")
	u.want(u.run("load", u.file("images.tar", "layers")), "Copied to controller1")

	u.want(u.fail("load", u.file("a.tar", "1"), u.file("a.tar", "2")), "would replace")
	u.want(u.fail("load", u.file(".a.tar", "1")), "hidden")
	u.want(u.fail("load", t.TempDir()), "not a file")
	u.want(u.fail("stop", "controller1", "worker1"), "which has: controller1")

	cat := u.command("exec", "controller1", "--", "atoll", "cat", "/dev/stdin")
	cat.Stdin = strings.NewReader("typed")
	out, err := cat.Output()
	must(t, err)
	u.want(string(out), "^typed$")
	u.want(fmt.Sprint(u.command("exec", "controller1", "sh").Run()), "exit status 127")
}

func TestOwnPodNetworkIsNotWaitedFor(t *testing.T) {
	u := newUser(t)
	u.want(u.run("up", "-c", u.file("k0s.yaml", "spec: {network: {provider: custom}} # never ready")), "install a pod network", "is up")
}

func TestFailedUpSaysWhyAndLeavesNothing(t *testing.T) {
	u := newUser(t)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer taken.Close()
	_, port, _ := strings.Cut(taken.Addr().String(), ":")
	for pattern, args := range map[string][]string{
		"at least one controller":          {"--controllers=0"},
		"cannot be negative":               {"--workers=-1"},
		"at most 100":                      {"--workers=100"},
		"cannot name a lab":                {"--name=../x"},
		"as in 8080:30080":                 {"--publish=8080"},
		port + " is in use":                {"--publish=" + port + ":30080"},
		"must be positive":                 {"--timeout=0"},
		"--timeout of 1ns":                 {"--timeout=1ns"},
		"no such file":                     {"-c", "/missing.yaml"},
		"k0s.yaml:1.*netwrk":               {"-c", u.file("k0s.yaml", "spec: {netwrk: {}}")},
		"controllers cannot share":         {"--controllers=2", "-c", u.file("k0s.yaml", "spec: {storage: {type: kine}}")},
		"(?s)code 1.*reason for the crash": {"-c", u.file("k0s.yaml", "spec: {} # crash")},
	} {
		u.want(u.fail(append([]string{"up"}, args...)...), pattern)
		must(t, u.noLabs())
	}
	u.want(u.fail("kubeconfig"), "does not exist; make it with")
}

func TestInterruptedUpLeavesNothing(t *testing.T) {
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		u := newUser(t)
		up := u.command("up", "-c", u.file("k0s.yaml", "spec: {} # never ready"))
		stderr, err := up.StderrPipe()
		must(t, err)
		must(t, up.Start())
		lines := bufio.NewScanner(stderr)
		for lines.Scan() {
			if strings.HasPrefix(lines.Text(), "Waiting") {
				must(t, up.Process.Signal(sig))
			}
		}
		if up.Wait() == nil {
			t.Errorf("up succeeded despite %v", sig)
		}
		labtest.Eventually(t, u.noLabs)
	}
}

func TestOtherUsersAreToldToUseSudo(t *testing.T) {
	u := newUser(t)
	for _, command := range []string{"up", "down", "list", "kubeconfig"} {
		cmd := u.command(command)
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		out, err := cmd.CombinedOutput()
		u.want(fmt.Sprint(string(out), err), "with sudo", "exit status 1")
	}
}
