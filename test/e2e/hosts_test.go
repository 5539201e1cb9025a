package e2e

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"atoll.dev/atoll/internal/lab"
	labcluster "atoll.dev/atoll/internal/lab/cluster"
	"atoll.dev/atoll/internal/status"
)

const (
	dataDir    = "/var/lib/k0s"
	configFile = "/etc/k0s/k0s.yaml"
	tokenFile  = "/etc/k0s/k0stoken"
)

// host is a lab host. Unless it is a machine, it has the executable, a kernel, and nothing else.
type host struct {
	*lab.Host
	// ownDaemon says that the test runs the daemon, and not the host's init.
	ownDaemon bool
	// program is the name of the executable on the host, if that is not atoll.
	program string
}

func (s site) host(t testing.TB, spec lab.HostSpec) host {
	t.Helper()
	h, err := s.AddHost(t.Context(), spec)
	must(t, err)
	return host{Host: h}
}

func (h host) write(t testing.TB, path, content string) {
	t.Helper()
	must(t, h.WriteFile(path, []byte(content), 0o600))
}

func (h host) read(t testing.TB, path string) string {
	t.Helper()
	data, err := h.ReadFile(path)
	must(t, err)
	return string(data)
}

func (h host) log(t testing.TB) string {
	t.Helper()
	data, err := daemonLog(h.Host)
	must(t, err)
	return string(data)
}

// load puts archives out of ATOLL_IMAGES into the images directory.
func (h host) load(t testing.TB, archives ...string) {
	t.Helper()
	for _, name := range archives {
		data, err := os.ReadFile(filepath.Join(setting(t, "ATOLL_IMAGES"), name))
		must(t, err)
		must(t, h.WriteFile(dataDir+"/images/"+name, data, 0o644))
	}
}

// An error that takes longer than this is a hang, not a quick refusal.
const commandLimit = 45 * time.Second

func (h host) command(args []string) []string {
	return append([]string{cmp.Or(h.program, "atoll")}, args...)
}

// try runs atoll in the host, and returns all that it printed.
func (h host) try(t testing.TB, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), commandLimit)
	defer cancel()
	output, err := h.Command(ctx, h.command(args)...).CombinedOutput()
	return string(output), errors.Join(err, ctx.Err())
}

// atoll runs a command that must succeed, and returns its standard output.
func (h host) atoll(t testing.TB, args ...string) string {
	t.Helper()
	output, err := h.Output(t.Context(), h.command(args)...)
	must(t, err)
	return string(output)
}

// refuses runs a command that must end by itself with an error that has all the parts.
func (h host) refuses(t testing.TB, args []string, parts ...string) string {
	t.Helper()
	output, err := h.try(t, args...)
	var exit *exec.ExitError
	if !errors.As(err, &exit) || exit.ExitCode() != 1 {
		t.Fatalf("atoll %s ended with %v, want exit code 1:\n%s", args[0], err, output)
	}
	_, message, _ := strings.Cut("\n"+output, "\nError: ")
	if err := containing(message, parts...); err != nil {
		t.Fatalf("%v\nall it printed:\n%s", err, output)
	}
	return output
}

// withPods adds the flag that every lab node needs, as the disk is the machine's.
func withPods(args ...string) []string {
	return append(args, "--kubelet-extra-args="+labcluster.KubeletArgs)
}

func (h host) start(t testing.TB, args ...string) {
	t.Helper()
	must(t, h.StartDaemon(t.Context(), args...))
}

// stop ends the daemon, which must take that well.
func (h host) stop(t testing.TB) {
	t.Helper()
	must(t, h.StopDaemon(t.Context()))
	code, err := h.WaitDaemon(t.Context())
	must(t, err)
	equal(t, "the daemon's exit code", code, 0)
}

func (h host) restart(t testing.TB) {
	t.Helper()
	h.stop(t)
	h.start(t, h.DaemonArgs()...)
}

func (h host) status(t testing.TB) (status.Status, error) {
	t.Helper()
	if daemon, err := h.DaemonStatus(t.Context()); err == nil && !daemon.Running && !h.ownDaemon && h.Init() == "" {
		t.Fatalf("the daemon of %s has ended with code %d", h.Name(), daemon.ExitCode)
	}
	return status.Get(t.Context(), h.Path("/run/k0s/status.sock"))
}

func awaitHealthy(t testing.TB, hosts ...host) {
	t.Helper()
	for _, h := range hosts {
		eventually(t, func() error {
			s, err := h.status(t)
			if err == nil && len(s.Problems) > 0 {
				problems, _ := json.MarshalIndent(s.Problems, "", " ")
				return fmt.Errorf("%s is unhealthy: %s", h.Name(), problems)
			}
			return err
		})
	}
}

// awaitStatus waits until `atoll status` says all the parts, and returns its text.
func (h host) awaitStatus(t testing.TB, parts ...string) (text string) {
	t.Helper()
	eventually(t, func() error {
		text, _ = h.try(t, "status")
		return containing(text, parts...)
	})
	return text
}

// process returns the one that was started under name.
func (h host) process(name string) (lab.Process, error) {
	processes, err := h.Processes()
	for _, p := range processes {
		if len(p.Args) > 0 && p.Args[0] == name {
			return p, nil
		}
	}
	return lab.Process{}, errors.Join(fmt.Errorf("%s does not run on %s", name, h.Name()), err)
}

// get fetches a URL from this host.
func (h host) get(url string) (string, error) {
	client := http.Client{Timeout: 3 * time.Second, Transport: &http.Transport{DialContext: h.DialContext, DisableKeepAlives: true}}
	response, err := client.Get(url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

func (h host) awaitPage(t testing.TB, url string, parts ...string) {
	t.Helper()
	eventually(t, func() error { return h.hasPage(url, parts...) })
}

func (h host) hasPage(url string, parts ...string) error {
	page, err := h.get(url)
	if err != nil {
		return err
	}
	return containing(page, parts...)
}

func (h host) url(port int, path string) string {
	return fmt.Sprintf("http://%s:%d%s", h.Address(), port, path)
}

// inNetwork runs one of the machine's programs on the host's network, as an operator's tool would.
func (h host) inNetwork(t testing.TB, stdin string, argv ...string) string {
	t.Helper()
	var output []byte
	cmd := exec.CommandContext(t.Context(), "/usr/bin/env", argv...)
	cmd.Stdin, cmd.Env = strings.NewReader(stdin), []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin"}
	if err := h.InNetwork(func() (err error) {
		output, err = cmd.CombinedOutput()
		return err
	}); err != nil {
		t.Fatalf("%s on %s: %v\n%s", argv, h.Name(), err, output)
	}
	return string(output)
}

func (h host) nft(t testing.TB, script string) string {
	t.Helper()
	return h.inNetwork(t, script, "nft", "-f", "-")
}
