package mirrors

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/containerd/containerd/v2/core/remotes/docker/config"

	"atoll.dev/atoll/internal/airgap/airgaptest"
	"atoll.dev/atoll/internal/host/hosttest"
)

// asked lists what containerd's own reader makes of a root for a registry. It connects to nothing.
func asked(t *testing.T, root, registry string) string {
	t.Helper()
	hosts, err := config.ConfigureHosts(t.Context(), config.HostOptions{HostDir: config.HostDirFromRoot(root)})(registry)
	if err != nil {
		return err.Error()
	}
	var places []string
	for _, h := range hosts {
		places = append(places, h.Scheme+"://"+h.Host+h.Path+strings.Join(h.Header["Authorization"], ""))
	}
	return strings.Join(places, " ")
}

func TestTheRepositoryComesBeforeWhatTheUserHas(t *testing.T) {
	user := airgaptest.Files(t, map[string]string{
		"site.test_5000_/hosts.toml": "server = 'http://site.test:5000'\n[header]\nAuthorization = '+login'",
		"docker.io/hosts.toml":       "[host.'https://z.test']\ncapabilities = ['pull']\n[host.'https://z.test'.header]\nAuthorization = ['+z']\n[host.'a.test/cache']",
		"own.test/hosts.toml":        "server = 'https://elsewhere.test'\nca = '../ca.pem'",
		"docker.test/ca.crt":         "",
	})
	roots, derived := Roots{user, airgaptest.Files(t, map[string]string{"second.test/hosts.toml": "server = 'http://second.test'"})}, t.TempDir()
	hosttest.Must(t, roots.Check())
	hosttest.Must(t, roots.Derive(derived, "site.test:5000/a/b"))
	const first = "http://site.test:5000/v2/a/b+login "
	for registry, want := range map[string]string{
		"any.test":    first + "https://any.test/v2",
		"docker.io":   first + "https://z.test/v2+z https://a.test/cache/v2 https://registry-1.docker.io/v2",
		"second.test": first + "http://second.test/v2",
		// These two show that the certificates are still looked for where they are.
		"own.test":    fmt.Sprintf("unable to read CA cert %q", user+"/ca.pem"),
		"docker.test": fmt.Sprintf("unable to load CA cert %q", user+"/docker.test/ca.crt"),
	} {
		if got := asked(t, derived, registry); !strings.HasPrefix(got, want) {
			t.Errorf("for %s it asks\n%s, want\n%s", registry, got, want)
		}
	}
	hosttest.Must(t, roots.Derive(derived, "other.test"))
	hosttest.WantText(t, asked(t, derived, "any.test"), "https://other.test/v2 https://any.test/v2")
	hosttest.Must(t, roots.Derive(derived, ""))
	if left, _ := os.ReadDir(derived); len(left) > 0 {
		t.Errorf("without a repository these are left: %v", left)
	}
}

func TestCheckNamesWhatContainerdPassesOver(t *testing.T) {
	err := Roots{airgaptest.Files(t, map[string]string{
		"a/hosts.toml": "server = 'x'\n[host.", "b/hosts.toml": "[host.x]\nskipverify = true", "c/hosts.toml": "dial_timeout = 'soon'",
	})}.Check()
	hosttest.WantError(t, err, "a/hosts.toml is not in effect; correct it: line 2", "line 2: host.x.skipverify", "c/hosts.toml is not in effect")
}
