package sshconfig

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"atoll.dev/atoll/internal/host/hosttest"
)

func resolve(t *testing.T, dir string, query Query) (*Settings, error) {
	query.DefaultUser = LocalUser()
	return Resolve(t.Context(), []File{{filepath.Join(dir, "config"), dir}}, query)
}

func TestAgreesWithSSH(t *testing.T) {
	if _, err := exec.LookPath("ssh"); err != nil {
		hosttest.Unavailable(t, "this test needs the program ssh")
	}
	dir := t.TempDir()
	hosttest.Write(t, dir+"/d/1.conf", "Host included\n  Port 2201\nHost nothing\n")
	hosttest.Write(t, dir+"/d/.hidden.conf", "User hidden\n")
	hosttest.Write(t, dir+"/only", "User inner\nHost *\n  Port 2202\n")
	hosttest.Write(t, dir+"/config", strings.ReplaceAll(`# A comment with a " in it.
Include DIR/d/*.conf DIR/missing
IdentityFile /always
Host web? !web3
	HostName=%h.Example.test
	user = "www"  # a comment
	IdentityFile "/with space"
	ProxyJump a@gate:2,other
	ProxyCommand never
Host db
	Include DIR/only
	ProxyCommand nc  gate "22"
	ConnectTimeout 1m30
Match host *.example.test !user admin
	Port 2203
Match originalhost db,cache exec "test %p = 2202"
	HostKeyAlias Pet
Match localuser no-such-user
	Port 1
Match final host web1.example.test
	StrictHostKeyChecking yes
Host web2.example.test
	IdentitiesOnly yes
Match all
	User last
	UserKnownHostsFile /a/%h-%r-%p-%n-%u-%i-%C /b%%
`, "DIR", dir))
	for _, query := range []Query{
		{Host: "web1"}, {Host: "web2"}, {Host: "web2", User: "admin"}, {Host: "web3", Port: 7},
		{Host: "db"}, {Host: "cache"}, {Host: "included"}, {Host: "WEB1"},
	} {
		args := []string{"-G", "-F", dir + "/config"}
		if query.User != "" {
			args = append(args, "-l", query.User)
		}
		if query.Port != 0 {
			args = append(args, "-p", fmt.Sprint(query.Port))
		}
		out, err := exec.CommandContext(t.Context(), "ssh", append(args, query.Host)...).Output()
		hosttest.Must(t, err)
		theirs := map[string]string{}
		for line := range strings.Lines(string(out)) {
			name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
			theirs[name] = strings.TrimSpace(theirs[name] + " " + value)
		}
		s, err := resolve(t, dir, query)
		hosttest.Must(t, err)
		for name, ours := range map[string]string{
			"hostname": s.HostName, "user": s.User, "port": fmt.Sprint(s.Port), "hostkeyalias": s.HostKeyAlias,
			"proxyjump": s.ProxyJump, "proxycommand": s.ProxyCommand,
			"identityfile": strings.Join(s.IdentityFiles, " "), "userknownhostsfile": strings.Join(s.UserKnownHostsFiles, " "),
			"identitiesonly":        map[bool]string{true: "yes", false: "no"}[s.IdentitiesOnly],
			"stricthostkeychecking": map[bool]string{true: "true", false: "ask"}[s.StrictHostKeyChecking],
			"connecttimeout":        map[bool]string{true: "none", false: fmt.Sprint(s.ConnectTimeout.Seconds())}[s.ConnectTimeout == 0],
		} {
			if ours != theirs[name] {
				t.Errorf("%+v: %s is %q, but %q for ssh", query, name, ours, theirs[name])
			}
		}
	}
}

func TestProblemsNameTheirLine(t *testing.T) {
	for line, want := range map[string]string{
		"Port http":                "is not a port",
		"ConnectTimeout soon":      "is not a time",
		`User "open`:               "quote",
		"HostName":                 "no value",
		"Match host":               "no value",
		"Match version OpenSSH_1*": "openSSH",
		"Match localnetwork here":  "needs ranges",
		"IdentityFile %z":          "unknown token %z",
		"IdentityFile ${NOT_SET_}": "not set",
		"Include config":           "include itself",
	} {
		dir := t.TempDir()
		hosttest.Write(t, dir+"/config", "\n"+line)
		_, err := resolve(t, dir, Query{Host: "a"})
		hosttest.WantError(t, err, dir+"/config:2", want)
	}
}

func TestUnsupportedSettingsAreNamed(t *testing.T) {
	dir := t.TempDir()
	hosttest.Write(t, dir+"/config", "CanonicalizeHostname no\nMatch localnetwork 127.0.0.0/8\nBindAddress 127.0.0.2\nHost b\nPKCS11Provider x\n")
	s, err := resolve(t, dir, Query{Host: "a"})
	hosttest.Must(t, err)
	if got, want := strings.Join(s.Unsupported, ","), "BindAddress in "+dir+"/config:3"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
