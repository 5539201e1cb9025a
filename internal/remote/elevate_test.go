package remote

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestElevate(t *testing.T) {
	onSite(t, func() {
		port := sshd(t)
		const password = `it's "$ecret"`
		for name, password := range map[string]string{"free": "-", "doer": "-", "plain": "-", "asked": password, "other": "another"} {
			addUser(t, name, password)
		}
		write(t, "/etc/sudoers", "Defaults secure_path=/usr/bin, logfile=/run/sudo.log, !loglinelen\nfree ALL=(ALL) NOPASSWD: ALL\nasked, other ALL=(ALL) ALL\n")
		write(t, "/etc/doas.conf", "permit nopass doer\n")
		// Without the delay after a wrong password.
		write(t, "/etc/pam.d/common-auth", "auth required pam_unix.so nodelay\n")
		shell(t, `printf '#!/bin/sh\nid -u; echo "$TOKEN"; cat' >/usr/local/bin/tool; chmod +x /usr/local/bin/tool`)
		wantRoot := func(t *testing.T, h *Host) {
			t.Helper()
			cmd := Command{Args: []string{"tool"}, Env: []string{"TOKEN=hush-hush"}, Root: true, Stdin: strings.NewReader("input")}
			wantOutput(t, h, cmd, "0\nhush-hush\ninput")
		}
		for _, name := range []string{"root", "free", "doer"} {
			h := dial(t, new(Dialer), builtInTarget(name, port))
			wantRoot(t, h)
			wantOutput(t, h, Script("id -un"), name+"\n")
			testCancellation(t, h)
		}

		eachClient(t, func(t *testing.T, target func(string, int) Target) {
			u := &user{answers: []string{"typo", password, "another"}}
			d := u.dialer()
			hosts := []*Host{dial(t, d, target("asked", port)), dial(t, d, target("asked", port)), dial(t, d, target("asked", port))}
			together(t, len(hosts), func(i int) error { return hosts[i].Elevate(t.Context()) })
			wantEqual(t, strings.Join(u.prompts, ""), "sudo password for asked@127.0.0.1: That was wrong. sudo password for asked@127.0.0.1: ")
			wantRoot(t, hosts[2])
			wantRoot(t, dial(t, d, target("other", port)))
			wantEqual(t, len(u.prompts), 3)
		})

		t.Run("a password that sudo stops asking for reaches no command", func(t *testing.T) {
			h := dial(t, (&user{answers: []string{"another"}}).dialer(), builtInTarget("other", port))
			wantRoot(t, h)
			shell(t, "echo 'other ALL=(ALL) NOPASSWD: ALL' >>/etc/sudoers")
			wantRoot(t, h)
		})
		log := read(t, "/run/sudo.log")
		wantText(t, log, "COMMAND=/bin/sh")
		wantEqual(t, strings.Contains(log, "hush-hush") || strings.Contains(log, "ecret"), false)

		t.Run("refusals", func(t *testing.T) {
			elevate := func(u *user, name string) error {
				return dial(t, u.dialer(), builtInTarget(name, port)).Elevate(t.Context())
			}
			wantError(t, elevate(&user{}, "asked"), "user asked cannot become root", "a password is required", "SUDO_ASKPASS")
			stubborn := &user{answers: []string{"wrong"}}
			wantError(t, elevate(stubborn, "asked"), "refused the password")
			wantEqual(t, len(stubborn.prompts), 2)
			wantError(t, elevate(&user{answers: []string{"-"}}, "plain"), "not in the sudoers file", "log in as root")
			shell(t, "rm /usr/bin/sudo /usr/bin/doas")
			wantError(t, elevate(&user{}, "plain"), "neither sudo nor doas")
		})
	})
}

func TestTerminal(t *testing.T) {
	onSite(t, func() {
		must(t, unix.Mount("devpts", "/dev/pts", "devpts", 0, "newinstance"))
		for typed, want := range map[string]string{"s3cret\r": "6 <nil>", "s3\x03": "0 the question was not answered"} {
			cmd := exec.Command("script", "-qc", fmt.Sprintf("%s=1 /proc/%d/exe; stty -a", askingChild, os.Getpid()), "/dev/null")
			keyboard, err := cmd.StdinPipe()
			must(t, err)
			var screen tail
			cmd.Stdout = &screen
			must(t, cmd.Start())
			eventually(t, "the question is shown", func() bool { return strings.Contains(screen.String(), "Secret:") })
			fmt.Fprint(keyboard, typed)
			must(t, cmd.Wait())
			wantText(t, screen.String(), want, " echo ")
			wantEqual(t, strings.Contains(screen.String(), "s3"), false)
		}
		wantEqual(t, shell(t, fmt.Sprintf("%s=1 setsid -w /proc/%d/exe", askingChild, os.Getpid())), "nobody to ask\n")
	})
}

func TestAskpass(t *testing.T) {
	for _, name := range []string{"SUDO_ASKPASS", "SSH_ASKPASS"} {
		program := t.TempDir() + "/ask"
		write(t, program, "#!/bin/sh\necho \""+name+" $1\"\n")
		must(t, os.Chmod(program, 0o755))
		t.Setenv(name, program)
	}
	for prompt, name := range map[string]string{"sudo password for a@b: ": "SUDO_ASKPASS", "Passphrase for k: ": "SSH_ASKPASS"} {
		answer, err := TerminalAsker()(prompt)
		must(t, err)
		wantEqual(t, answer, name+" "+prompt)
	}
}
