package remote

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestHostKeys(t *testing.T) {
	onSite(t, func() {
		const file = "/root/.ssh/known_hosts"
		shell(t, `cd /keys; ssh-keygen -q -t rsa -b 2048 -N '' -f rsa; ssh-keygen -q -t ed25519 -N '' -f ca
			ssh-keygen -q -h -s ca -I test -n 127.0.0.1 host.pub; rm -rf /root/.ssh`)
		port := sshd(t, "HostKey /keys/rsa")
		certified := sshd(t, "HostCertificate /keys/host-cert.pub")
		name := fmt.Sprintf("[127.0.0.1]:%d", port)
		key := func(name string) string { return read(t, "/keys/"+name+".pub") }
		fingerprint := strings.Fields(shell(t, "ssh-keygen -l -f /keys/host.pub"))[1]

		eachClient(t, func(t *testing.T, target func(string, int) Target) {
			u := new(user)
			dial(t, u.dialer(), target("root", port))
			dial(t, u.dialer(), target("root", port))
			wantEqual(t, len(u.notices), 1)
			wantText(t, strings.Join(u.notices, ""), "First contact", fingerprint)
			wantText(t, shell(t, "ssh-keygen -l -F "+quote(name)), fingerprint)

			write(t, file, "# old\n"+name+" "+key("ca"))
			write(t, "/root/.ssh/config", "StrictHostKeyChecking no\n")
			dialError(t, new(Dialer), target("root", port), file+":2", "ssh-keygen", fingerprint)
			wantEqual(t, read(t, file), "# old\n"+name+" "+key("ca"))

			write(t, file, "")
			write(t, "/root/.ssh/config", "StrictHostKeyChecking yes\n")
			dialError(t, new(Dialer), target("root", port), "trict")
			shell(t, "rm /root/.ssh/config")

			t.Run("SSH_KNOWN_HOSTS", func(t *testing.T) {
				other := t.TempDir() + "/my hosts"
				must(t, os.Setenv("SSH_KNOWN_HOSTS", other))
				defer func() { must(t, os.Unsetenv("SSH_KNOWN_HOSTS")) }()
				dial(t, new(Dialer), target("root", port))
				wantText(t, read(t, other), "ssh-ed25519")
				wantEqual(t, read(t, file), "")
			})
		})

		wantKnown := func(t *testing.T, port int) {
			t.Helper()
			before := read(t, file)
			dial(t, new(Dialer), builtInTarget("", port))
			wantEqual(t, read(t, file), before)
		}
		for what, known := range map[string]string{
			"only the less preferred type": name + " " + key("rsa"),
			"among lines that are damaged": "junk\n@odd a b c\n|1|x " + key("ca") + name + " ssh-future AAAA\n[broken " + key("ca") + name + " " + key("host"),
			"by a pattern":                 "other,[127.0.0.?]:* " + strings.TrimSpace(key("host")) + " a long comment\r\n",
			"without the port":             "127.0.0.1 " + key("rsa"),
			"an old key and the new one":   name + " " + key("ca") + name + " " + key("host"),
		} {
			t.Run(what, func(t *testing.T) {
				write(t, file, known)
				wantKnown(t, port)
			})
		}
		t.Run("hashed by ssh-keygen", func(t *testing.T) {
			write(t, file, name+" "+key("rsa"))
			shell(t, "ssh-keygen -H")
			wantKnown(t, port)
		})
		t.Run("an alias in the system's file", func(t *testing.T) {
			write(t, file, "")
			write(t, "/etc/ssh/ssh_known_hosts", "pet "+key("host"))
			write(t, "/root/.ssh/config", "HostKeyAlias pet\n")
			defer shell(t, "rm /root/.ssh/config")
			wantKnown(t, port)
		})
		t.Run("certificates", func(t *testing.T) {
			authority := "@cert-authority * " + key("ca")
			write(t, file, authority)
			wantKnown(t, certified)
			misnamed := builtInTarget("", certified)
			misnamed.SSH.Address = "127.0.0.2"
			dialError(t, new(Dialer), misnamed, "certificate is not valid for 127.0.0.2")
			for _, revoked := range []string{"ca", "host"} {
				write(t, file, authority+"@revoked * "+key(revoked))
				dialError(t, new(Dialer), builtInTarget("", certified), "revoked in "+file+":2")
			}
		})
		t.Run("recorded once by concurrent dials, after a line with no end", func(t *testing.T) {
			write(t, file, "other "+strings.TrimSpace(key("ca")))
			together(t, 5, func(int) error { return dialAndClose(t, new(Dialer), builtInTarget("", port)) })
			wantEqual(t, strings.Count(read(t, file), "\n"), 2)
			wantKnown(t, port)
		})
		t.Run("pinned", func(t *testing.T) {
			write(t, file, name+" "+key("ca"))
			target := builtInTarget("", port)
			target.SSH.HostKey = key("rsa")
			dial(t, new(Dialer), target)
			target.SSH.HostKey = key("ca")
			dialError(t, new(Dialer), target, "but hostKey is")
			target.SSH.HostKey = "AAAA"
			dialError(t, new(Dialer), target, "hostKey is not a public key")
		})
	})
}
