//go:build linux

package service

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"atoll.dev/atoll/internal/host/hosttest"
)

var (
	must     = hosttest.Must
	oddTexts = []string{
		"", " ", "a  b", "\t", "'", `"`, `\`, `\\`, `\n`, "\n", "a\\\n", "\r\n", "%", "%%", "%n", "$", "$$", "${HOME}", "$(id)", "`id`",
		";", "#", "\n#\n", "*", "~", "é\u00a0\U0001F600", "\x01\x7f", "\nexec other\n", "\nExecStart=/other\n",
	}
)

func wantList(t *testing.T, got, want []string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestWhatIsWrittenIsReadBack(t *testing.T) {
	for _, init := range []initSystem{systemd{}, openRC{}} {
		d := Definition{Name: Worker, Executable: "/opt/my tools/100%/k0s", Args: oddTexts}
		text, _ := init.render(d, "/etc/k0s/k0sworker.a.env")
		l, err := init.parse(text)
		must(t, err)
		wantList(t, l.command, append([]string{d.Executable}, d.Args...))
		wantList(t, l.environmentFiles, []string{"/etc/k0s/k0sworker.a.env"})
		wantList(t, l.environment, nil)
	}
}

func TestShellAgreesOnText(t *testing.T) {
	file := filepath.Join(t.TempDir(), "env")
	for _, text := range oddTexts {
		pairs := []string{"A=" + text, "B=b"}
		must(t, os.WriteFile(file, []byte(renderEnvironment(pairs)), 0o600))
		read, err := readEnvironment([]string{file, file + ".missing"})
		must(t, err)
		wantList(t, read, pairs)

		output, err := exec.Command("sh", "-c", `. "$0"; printf '%s|%s' "$A" `+shellQuote(text), file).Output()
		must(t, err)
		wantList(t, strings.Split(string(output), "|"), []string{text, text})
	}
}

func TestReadsWhatOthersWrite(t *testing.T) {
	for init, text := range map[initSystem]string{
		systemd{}: "[Service]\nEnvironment=A=1 'B=b c'\n#ExecStart=/old\nExecStart = /bin/k0s worker \\\n; a note\n  --labels=a\\x20b '--profile=x\\sy'\n",
		openRC{}:  "# it's a note\nexport A=1 B='b c'\ncommand=/bin/k0s\ncommand_args=\"worker --labels=a\\ b \\\n  '--profile=x y'\"\n",
	} {
		l, err := init.parse(text)
		must(t, err)
		wantList(t, l.command, []string{"/bin/k0s", "worker", "--labels=a b", "--profile=x y"})
		wantList(t, l.environment, []string{"A=1", "B=b c"})
	}
}

func TestDamagedServiceNamesItsFile(t *testing.T) {
	for _, init := range []initSystem{systemd{}, openRC{}} {
		text, _ := init.render(Definition{Name: Worker, Executable: "/bin/k0s", Args: []string{"typo"}}, "")
		s := Service{File: "the-file", init: init, text: text[:strings.Index(text, "typo")] + `"`}
		_, err := s.Args()
		hosttest.WantError(t, err, "the-file", "never closed", "--force")
	}
}

func TestCheckQuotesNoSecret(t *testing.T) {
	err := Definition{Executable: "/opt/$x/k0s", Args: []string{"--profile=\xff"}, Environment: []string{"A=1", "my secret=1", "B=secret\xff"}}.Check()
	hosttest.WantError(t, err, "/opt/$x/k0s", "--profile", "number 2", "value of B")
	if strings.Contains(err.Error(), "secret") {
		t.Errorf("the error quotes a secret: %v", err)
	}
}

func TestLastLines(t *testing.T) {
	file := filepath.Join(t.TempDir(), "log")
	hosttest.Write(t, file, strings.Repeat("old\n", longestLine)+"a\nb\nunfinished")
	for count, want := range map[int]string{1: "unfinished", 3: "a\nb\nunfinished"} {
		got, err := lastLines(file, count)
		must(t, err)
		wantList(t, []string{got}, []string{want})
	}
	all, err := lastLines(file, 1<<20)
	if err != nil || strings.Count(all, "old\n") != longestLine {
		t.Errorf("got %d bytes, %v; want the whole file", len(all), err)
	}
}
