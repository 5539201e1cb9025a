package remote

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestKeys(t *testing.T) {
	onSite(t, func() {
		port := sshd(t, "TrustedUserCAKeys /keys/ca.pub")
		shell(t, `cd /keys; mkdir -p /root/.ssh
			for key in ca certified 0 1 2 3 4 5 6 7 8 9; do ssh-keygen -q -t ed25519 -N '' -f $key; done
			ssh-keygen -q -s ca -I test -n root certified.pub
			ssh-keygen -q -t rsa -b 2048 -a 1 -N phrase -f locked; ssh-keygen -q -t ecdsa -m PEM -N phrase -f pem
			cat locked.pub pem.pub >>authorized; rm locked.pub pem.pub; cp login.pub only.pub
			ssh-agent -a /run/agent >/dev/null; SSH_AUTH_SOCK=/run/agent ssh-add -q ? login`)
		with := func(keyPath string) Target {
			return Target{SSH: &SSH{Address: "127.0.0.1", Port: port, KeyPath: keyPath}}
		}
		refusals := func() int { return strings.Count(read(t, sshdLog(port)), "maximum authentication attempts exceeded") }

		dialError(t, new(Dialer), with(""), "no key was found")
		dialError(t, new(Dialer), with("/keys/0"), "login was refused", "tried /keys/0")
		dialError(t, new(Dialer), with("/keys/missing"), "keyPath", "/keys/missing")
		dialError(t, new(Dialer), with("/etc/hosts"), "not a private key")
		dialError(t, new(Dialer), with("/keys/only.pub"), "not in ssh-agent")
		dialError(t, new(Dialer), with("/keys/locked"), "needs a passphrase")
		dialError(t, (&user{answers: []string{"wrong"}}).dialer(), with("/keys/locked"), "the passphrase of /keys/locked")
		dial(t, new(Dialer), with("/keys/certified"))
		dial(t, new(Dialer), with("/keys/login.pub"))

		for _, key := range []string{"/keys/locked", "/keys/pem"} {
			u := &user{answers: []string{"typo", "phrase"}}
			d := u.dialer()
			together(t, 3, func(int) error { return dialAndClose(t, d, with(key)) })
			wantEqual(t, len(u.prompts), 2)
		}

		t.Run("default keys", func(t *testing.T) {
			shell(t, "cp /keys/login /root/.ssh/id_ed25519; cp /keys/locked /root/.ssh/id_rsa")
			defer shell(t, "rm /root/.ssh/id_*")
			u := &user{answers: []string{"phrase"}}
			dial(t, u.dialer(), with(""))
			wantEqual(t, len(u.prompts), 0)
		})

		t.Run("an agent with ten wrong keys", func(t *testing.T) {
			must(t, os.Setenv("SSH_AUTH_SOCK", "/run/agent"))
			defer func() { must(t, os.Unsetenv("SSH_AUTH_SOCK")) }()
			dial(t, new(Dialer), with("/keys/only.pub"))
			dial(t, new(Dialer), with("/keys/certified"))
			wantEqual(t, refusals(), 0)
			d := new(Dialer)
			dial(t, d, with(""))
			dial(t, d, with(""))
			wantEqual(t, refusals(), 1)
			dialError(t, new(Dialer), builtInTarget("stranger", port), "login was refused", "ssh-agent")
		})

		t.Run("ssh_config", func(t *testing.T) {
			shell(t, "cp /keys/login /root/.ssh/root@127.0.0.1; mv /keys/certified-cert.pub /keys/elsewhere")
			write(t, "/root/.ssh/config", fmt.Sprintf(`HostName 127.0.0.1
				Port %d
				Host tokens
				  IdentityFile %%d/.ssh/%%r@%%h
				Host certificate
				  IdentityFile /keys/certified
				  CertificateFile /keys/elsewhere
				Match originalhost agent,only
				  IdentityAgent /run/agent
				Host only
				  IdentitiesOnly yes
				  IdentityFile /keys/3`, port))
			for _, alias := range []string{"tokens", "certificate", "agent"} {
				dial(t, new(Dialer), Target{SSH: &SSH{Address: alias}})
			}
			dialError(t, new(Dialer), Target{SSH: &SSH{Address: "only"}}, "(tried /keys/3)")
		})

		t.Run("a password as the second factor", func(t *testing.T) {
			addUser(t, "ops", "pw")
			for _, method := range []string{"password", "keyboard-interactive"} {
				target := builtInTarget("ops", sshd(t, "PasswordAuthentication yes", "KbdInteractiveAuthentication yes",
					"UsePAM yes", "AuthenticationMethods publickey,"+method))
				shell(t, "echo 'session required pam_permit.so' >/etc/pam.d/sshd; printf '@include common-%s\n' auth account >>/etc/pam.d/sshd")
				dialError(t, new(Dialer), target, "the server wants "+method)
				dial(t, (&user{answers: []string{"pw"}}).dialer(), target)
			}
		})
	})
}

func dialAndClose(t *testing.T, d *Dialer, target Target) error {
	h, err := d.Dial(t.Context(), target)
	if err != nil {
		return err
	}
	return h.Close()
}

func TestJumpHosts(t *testing.T) {
	onSite(t, func() {
		gate, inner, port := sshd(t), sshd(t), sshd(t, "MaxStartups 100")
		logins := func(port int) int { return strings.Count(read(t, sshdLog(port)), "Accepted publickey") }

		t.Run("thirty hosts share one connection to their bastion", func(t *testing.T) {
			d, hosts := new(Dialer), make([]*Host, 30)
			together(t, len(hosts), func(i int) (err error) {
				target := builtInTarget("", port)
				target.SSH.Address, target.SSH.Bastion = fmt.Sprintf("127.0.0.%d", i+2), builtInTarget("", gate).SSH
				hosts[i], err = d.Dial(t.Context(), target)
				return err
			})
			wantEqual(t, logins(gate), 1)
			wantEqual(t, strings.Count(read(t, "/root/.ssh/known_hosts"), "\n"), 31)
			for _, h := range hosts {
				wantOutput(t, h, Script("echo here"), "here\n")
				must(t, h.Close())
			}
			eventually(t, "the bastion is left", func() bool { return shell(t, fmt.Sprintf("ss -Htn state established sport = %d", gate)) == "" })
		})

		t.Run("many dials to one server stay under MaxStartups", func(t *testing.T) {
			d, port := new(Dialer), sshd(t)
			together(t, 20, func(int) error { return dialAndClose(t, d, builtInTarget("", port)) })
			wantEqual(t, strings.Contains(read(t, sshdLog(port)), "MaxStartups"), false)
		})

		write(t, "/root/.ssh/config", fmt.Sprintf(`IdentityFile /keys/login
			Host gate
			  Port %d
			Host chained
			  ProxyJump gate,root@127.0.0.1:%d
			Host piped
			  ProxyCommand ssh -W %%h:%%p gate
			Host broken
			  ProxyCommand sh -c 'echo no tunnel >&2; exit 3'
			Host loop
			  ProxyJump loop
			Host *
			  HostName 127.0.0.1
			  Port %d`, gate, inner, port))
		alias := func(name string) Target { return Target{SSH: &SSH{Address: name}} }
		must(t, dialAndClose(t, new(Dialer), alias("chained")))
		wantEqual(t, fmt.Sprint(logins(gate), logins(inner)), "2 1")
		must(t, dialAndClose(t, new(Dialer), alias("piped")))
		wantEqual(t, logins(gate), 3)
		eventually(t, "the ProxyCommand ends", func() bool { return running("ssh -W") == 0 })
		dialError(t, new(Dialer), alias("broken"), "ProxyCommand ended with status 3: no tunnel")
		dialError(t, new(Dialer), alias("loop"), "form a loop")

		t.Run("first contact with the jump hosts of openSSH", func(t *testing.T) {
			write(t, "/root/.ssh/known_hosts", "")
			u := new(user)
			must(t, dialAndClose(t, u.dialer(), Target{OpenSSH: &OpenSSH{Address: "chained"}}))
			wantText(t, strings.Join(u.notices, ""), "with gate:", "with 127.0.0.1:", "with chained:")
			eventually(t, "every ssh ends", func() bool { return running("ssh -") == 0 })
		})

		behind := builtInTarget("", freePort(t))
		behind.SSH.Bastion = builtInTarget("", gate).SSH
		dialError(t, new(Dialer), behind, "from the jump host", "connection refused")
		behind.SSH.Bastion.User = "nobody-at-all"
		dialError(t, new(Dialer), behind, "jump host: ssh to nobody-at-all@")
	})
}

func TestSystemClientSettings(t *testing.T) {
	onSite(t, func() {
		port := sshd(t)
		write(t, "/root/my config", fmt.Sprintf("Host box\nHostName 127.0.0.1\nPort %d\nRequestTTY force\nRemoteCommand top\nControlPersist 1h\n", port))
		box := &OpenSSH{Address: "box", ConfigPath: "~/my config", Options: []Option{{"IdentityFile", "/keys/login"}, {"controlpath", "/tmp/mine"}}}
		u := new(user)
		h := dial(t, u.dialer(), Target{OpenSSH: box})
		wantVerbatim(t, h, "a\nb", false)
		wantText(t, strings.Join(u.notices, "\n"), "controlpath has no effect")
		wantEqual(t, strings.Count(read(t, sshdLog(port)), "Accepted publickey"), 1)
		must(t, h.Close())
		wantEqual(t, running("atoll-ssh-"), 0)
		wantEqual(t, shell(t, "ls -A /tmp"), "")

		box.Options = []Option{{"NoSuchOption", "yes"}}
		dialError(t, new(Dialer), Target{OpenSSH: box}, "nosuchoption")
		box.Options = nil
		dialError(t, new(Dialer), Target{OpenSSH: box}, "Permission denied")

		shell(t, `cp /keys/login /keys/locked; ssh-keygen -q -p -a 1 -N phrase -f /keys/locked; printf '#!/bin/sh\necho phrase' >/keys/ask; chmod +x /keys/ask`)
		must(t, os.Setenv("SSH_ASKPASS", "/keys/ask"))
		must(t, os.Setenv("SSH_ASKPASS_REQUIRE", "force"))
		box.KeyPath = "/keys/locked"
		dial(t, &Dialer{Ask: TerminalAsker()}, Target{OpenSSH: box})

		shell(t, "rm /usr/bin/ssh")
		dialError(t, new(Dialer), Target{OpenSSH: box}, "needs the program ssh")
		dial(t, new(Dialer), builtInTarget("", port))
	})
}
