package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"atoll.dev/atoll/internal/host/service"
	"atoll.dev/atoll/internal/lab"
)

const (
	// oddText holds all that a shell, OpenRC or systemd would like to interpret.
	oddText = "a  b\t'c' \"d\" %n 100% $HOME ${PATH} $$ $(id) `id` \\n \\\\ * ; # é\nsecond line\\\n\\"
	secret  = "hunter2-of-the-proxy"

	serviceDataDir = "/srv/node"
	// neverOnline is a network manager's wait for a default route that never comes.
	neverOnline = `[Unit]
Before=network-online.target
[Service]
Type=oneshot
ExecStart=/bin/sleep infinity
`
)

func (h host) service(t testing.TB) (state service.State) {
	t.Helper()
	must(t, json.Unmarshal([]byte(h.atoll(t, "service", "show", "-o", "json")), &state))
	return state
}

func (h host) serviceFile(name string) string {
	if h.Init() == lab.OpenRC {
		return "/etc/init.d/" + name
	}
	return "/etc/systemd/system/" + name + ".service"
}

// daemon waits for the service's process, which must not be the one with the ID before.
func (h host) daemon(t testing.TB, before int) (daemon lab.Process) {
	t.Helper()
	eventually(t, func() error {
		processes, err := h.Processes()
		must(t, err)
		for _, daemon = range processes {
			if daemon.PID != before && len(daemon.Args) > 1 && daemon.Args[0] == "/usr/local/bin/k0s" && slices.Contains([]string{"controller", "worker"}, daemon.Args[1]) {
				return nil
			}
		}
		return fmt.Errorf("no new daemon is among %v", processes)
	})
	return daemon
}

func sameList(t testing.TB, what string, got, want []string) {
	t.Helper()
	equal(t, what, fmt.Sprintf("%q", got), fmt.Sprintf("%q", want))
}

func TestService(t *testing.T) {
	t.Parallel()
	for name, init := range inits {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			spec := machineSpec("node", "192.0.2.3")
			// Without NAT, a host has no default route.
			spec.NAT, spec.System = init == lab.OpenRC, lab.System{Init: init, WithExecutable: true}
			h := newSite(t).machine(t, spec)
			h.sh(t, "ln -s atoll /usr/local/bin/k0s")
			h.program = "k0s"
			equal(t, "the init system", string(h.service(t).Init), name)

			var token string
			_ = t.Run("refusals", h.testInstallRefusals) &&
				t.Run("controller", func(t *testing.T) { token = h.testControllerService(t) }) &&
				t.Run("text and secrets", func(t *testing.T) { h.testServiceText(t, token) }) &&
				(init != lab.OpenRC || t.Run("lost supervisor", h.testLostSupervisor)) &&
				t.Run("crash loop", h.testCrashLoop) &&
				t.Run("foreign", h.testForeignService)
		})
	}
}

func (h host) testInstallRefusals(t *testing.T) {
	h.write(t, "/root/bad.yaml", "spec: {api: {prot: 1}}")
	h.refuses(t, []string{"install", "controller", "-c", "/root/bad.yaml"}, "bad.yaml", "prot")
	h.refuses(t, []string{"install", "worker", "--taints=a", "--env=UNSET"}, "--taints", "--env")
	h.refuses(t, []string{"install", "worker", "--data-dir=/usr"}, "the whole host shares it")
	h.refuses(t, []string{"start"}, "no service is installed")
	h.refuses(t, []string{"stop"}, "no service is installed")
	must(t, containing(h.sh(t, "runuser -u nobody -- k0s install worker 2>&1 || :"), "only root"))
	h.hasNoService(t)
}

func (h host) hasNoService(t *testing.T) {
	t.Helper()
	if state := h.service(t); state.Installed || state.Running || state.Enabled {
		t.Fatalf("the service is %+v", state)
	}
	equal(t, "what is left of the service", h.sh(t, "find /etc /var/log -name 'k0scontroller*' -o -name 'k0sworker*'"), "")
}

// testControllerService returns a token of the cluster, which is gone by then.
func (h host) testControllerService(t *testing.T) string {
	probe, err := os.ReadFile(setting(t, "ATOLL_IMAGES") + "/probe.tar")
	must(t, err)
	h.write(t, serviceDataDir+"/images/probe.tar", string(probe))
	h.write(t, configFile, "spec: {api: {address: 192.0.2.3}}")
	h.sh(t, `chmod 755 /srv/node; cd /srv; k0s "$@"`, withPods("install", "server", "--enable-worker", "--no-taints", "--data-dir", "node")...)
	state := h.service(t)
	sameList(t, "the arguments", state.Args, append(withPods("controller", "--data-dir=/srv/node", "--enable-worker=true"), "--no-taints=true"))
	equal(t, "the service", fmt.Sprintln(state.Name, state.Executable, state.Enabled, state.Running, state.Foreign), "k0scontroller /usr/local/bin/k0s true false false\n")

	h.atoll(t, "start")
	must(t, containing(h.atoll(t, "status"), fmt.Sprintf("Process ID: %d\n", h.service(t).PID)))
	h.refuses(t, []string{"start"}, "already running")
	h.refuses(t, []string{"reset"}, "`atoll stop`")
	h.refuses(t, []string{"controller"}, "`atoll stop`")
	c := connect(t, h)
	c.run(t, probePod("one", h))
	token, page, pods := c.token(t), c.podURL(t, "one", "/hostname"), workload(t, h)

	daemon := h.daemon(t, 0)
	h.atoll(t, "stop")
	if err := syscall.Kill(daemon.PID, 0); err == nil || h.service(t).Running {
		t.Fatal("the daemon outlived stop")
	}
	h.atoll(t, "stop")
	sameWorkload(t, pods, h)
	must(t, h.hasPage(page, "one"))

	if h.Init() == lab.Systemd {
		h.write(t, "/etc/systemd/system/never-online.service", neverOnline)
		h.sh(t, "systemctl add-wants network-online.target never-online.service")
	}
	// Not reboot, since a boot that waits for the network never ends.
	must(t, h.Stop())
	must(t, h.Start(t.Context()))
	awaitHealthy(t, h)
	c.awaitAnswer(t, "one", "hostname", nil, "one")
	must(t, containing(h.atoll(t, "service", "logs", "-n", "100000"), "stopping; pods keep running"))
	equal(t, "the number of lines", strings.Count(h.atoll(t, "service", "logs", "-n", "3"), "\n"), 3)

	h.atoll(t, "stop")
	must(t, containing(h.atoll(t, "kubeconfig", "admin"), "https://192.0.2.3:6443"))
	h.atoll(t, "reset")
	h.hasNoService(t)
	equal(t, "the number of pod processes", len(workload(t, h)), 0)
	h.sh(t, "test ! -e "+serviceDataDir+"/pki; rm -f /etc/systemd/system/network-online.target.wants/*")
	h.reboot(t)
	return token
}

// testServiceText runs a worker that waits for its controller.
func (h host) testServiceText(t *testing.T, token string) {
	runs := func(daemon lab.Process, args []string, environment ...string) {
		t.Helper()
		sameList(t, "the daemon's arguments", daemon.Args[1:], args)
		environ, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", daemon.PID))
		must(t, err)
		for _, pair := range environment {
			must(t, containing("\x00"+string(environ), "\x00"+pair+"\x00"))
		}
	}
	args := []string{"worker", "--labels=a=b,c=d", "--profile=" + oddText}
	environment := []string{"ODD=" + oddText, "command=" + secret, "EMPTY=", "HOME=/root", "K0S_TOKEN=" + token}
	h.atoll(t, "install", "worker", token, "--profile", oddText, "--labels", "a=b,c=d", "--start",
		"-e", environment[0], "--env", environment[1], "--env=EMPTY=", "-e", "HOME")
	first, state := h.daemon(t, 0), h.service(t)
	runs(first, args, environment...)
	sameList(t, "the arguments shown", state.Args, args)
	sameList(t, "the environment shown", state.Environment, environment)

	public := h.sh(t, `runuser -u nobody -- sh -c 'systemctl show k0sworker; k0s service show -o json; cat /proc/[0-9]*/cmdline
		find /etc /run/openrc /run/systemd /var/log -type f -exec cat {} +' 2>&1 || :`) + h.atoll(t, "service", "show")
	must(t, containing(public, "--labels=a=b,c=d"))
	if strings.Contains(public, secret) || strings.Contains(public, token) {
		t.Fatal("another user can read a secret")
	}

	h.refuses(t, []string{"install", "worker"}, "installed already", "--force")
	h.refuses(t, []string{"install", "controller", "--force"}, "has the service k0sworker")
	h.write(t, tokenFile, token)
	h.atoll(t, "install", "worker", "--force=true", "--token-file", tokenFile, "-e", "NEW=1")
	equal(t, "the daemon's ID after --force", h.service(t).PID, state.PID)
	equal(t, "the files with the old secret", h.sh(t, `grep -rl "$1" /etc || :`, secret), "")

	// As an upgrade does it.
	h.sh(t, "cd /usr/local/bin; mv atoll newer; ln -s newer .k0s; mv .k0s k0s")
	must(t, syscall.Kill(first.PID, syscall.SIGKILL))
	second := h.daemon(t, first.PID)
	runs(second, []string{"worker", "--token-file=" + tokenFile}, "NEW=1")

	h.sh(t, `sed -i 's/ worker / worker --profile="by hand" /' "$1"`, h.serviceFile(service.Worker))
	edited := []string{"worker", "--profile=by hand", "--token-file=" + tokenFile}
	sameList(t, "the arguments shown", h.service(t).Args, edited)
	h.atoll(t, "stop")
	h.atoll(t, "start")
	runs(h.daemon(t, second.PID), edited)
}

// testLostSupervisor kills OpenRC's supervisor, with the daemon and without.
func (h host) testLostSupervisor(t *testing.T) {
	killSupervisor := `kill -KILL "$(cat /run/supervise-k0sworker.pid)" "$@"`
	h.sh(t, killSupervisor, fmt.Sprint(h.service(t).PID))
	eventually(t, func() error { return containing(h.atoll(t, "service", "show"), "Running: false") })
	h.atoll(t, "start")

	orphan := h.daemon(t, 0)
	h.sh(t, killSupervisor)
	h.refuses(t, []string{"start"}, "already running")
	h.atoll(t, "stop")
	eventually(t, func() error { return containing(fmt.Sprint(syscall.Kill(orphan.PID, 0)), "no such process") })
	h.atoll(t, "start")
}

func (h host) testCrashLoop(t *testing.T) {
	h.write(t, tokenFile, "no token")
	h.refuses(t, []string{"install", "worker", "--force", "--start", "--token-file", tokenFile}, "exited at once", "Error: "+tokenFile)
	// More often than either init system's default limit allows.
	eventually(t, func() error {
		h.refuses(t, []string{"reset"}, "as the service k0sworker")
		if starts := strings.Count(h.log(t), "Error: "+tokenFile); starts < 12 {
			return fmt.Errorf("the daemon has failed %d times", starts)
		}
		return nil
	})
	if h.Init() == lab.OpenRC {
		h.sh(t, "truncate -s 33M /var/log/k0sworker.log")
		eventually(t, func() error {
			return containing(h.sh(t, "find /var/log -name 'k0sworker.log' -size -100k -o -name '*.1' -size +32M | wc -l"), "2")
		})
	}
	h.atoll(t, "stop")
	h.atoll(t, "reset", "--data-dir="+dataDir)
	h.hasNoService(t)
}

func (h host) testForeignService(t *testing.T) {
	text := "[Service]\nExecStart=/opt/bin/k0s worker --labels=a=b\n"
	if h.Init() == lab.OpenRC {
		text = "#!/sbin/openrc-run\ncommand=/opt/bin/k0s\ncommand_args=\"'worker' '--labels=a=b'\"\n"
	}
	must(t, h.WriteFile(h.serviceFile(service.Worker), []byte(text), 0o755))
	state := h.service(t)
	equal(t, "the service", fmt.Sprintln(state.Foreign, state.Executable, state.Args), "true /opt/bin/k0s [worker --labels=a=b]\n")
	h.atoll(t, "reset")
	equal(t, "the file after a reset", h.read(t, h.serviceFile(service.Worker)), text)
	h.atoll(t, "install", "worker", "--force")
	equal(t, "whether the service is foreign", h.service(t).Foreign, false)
	h.atoll(t, "reset", "--data-dir=/srv/other")
	equal(t, "whether another node's reset left the service", h.service(t).Enabled, true)
	h.atoll(t, "reset")
	h.hasNoService(t)
}
