package remote

import (
	"strings"
	"testing"
)

var awkward = []string{
	"", " ", "'", `"`, `\`, `\'`, "'\\''", "a\nb\n", "\n}\n", "$(echo no)", "`echo no`", "$HOME", "*", "~", "-n", "!!", "a;b&c|d",
	"%s%!", "#", "\x01\x7f\x81\x88\xff", "ünï", "\r", "\t",
}

// wantVerbatim passes a value as an argument, as a variable and as input.
func wantVerbatim(t *testing.T, h *Host, value string, root bool) {
	t.Helper()
	cmd := Script(`printf '%s|%s|%s|' "$#" "$1" "$VALUE"; cat`, value)
	cmd.Env, cmd.Stdin, cmd.Root = []string{"VALUE=" + value}, strings.NewReader(value), root
	wantOutput(t, h, cmd, "1|"+value+"|"+value+"|"+value)
}

func FuzzValuesStayText(f *testing.F) {
	for _, value := range awkward {
		f.Add(value)
	}
	f.Fuzz(func(t *testing.T, value string) {
		h := dial(t, new(Dialer), Target{Local: true})
		if strings.ContainsRune(value, 0) {
			wantError(t, h.Run(t.Context(), Script("true", value)), "NUL")
		} else if len(value) < 100_000 {
			wantVerbatim(t, h, value, false)
		}
	})
}

func TestBadRequests(t *testing.T) {
	d := new(Dialer)
	dialError(t, d, Target{}, "exactly one")
	dialError(t, d, Target{Local: true, SSH: &SSH{}}, "exactly one")
	for _, address := range []string{"", "-oBatchMode=yes", "a b", "a;b", "$(a)"} {
		dialError(t, d, Target{SSH: &SSH{Address: address}}, "not a host name")
		dialError(t, d, Target{OpenSSH: &OpenSSH{Address: address}}, "not a host name")
	}
	dialError(t, d, builtInTarget("-l", 22), "not a user name")
	dialError(t, d, builtInTarget("", 70000), "port 70000")

	h := dial(t, d, Target{Local: true})
	wantError(t, h.Run(t.Context(), Command{}), "name of a program")
	err := h.Run(t.Context(), Command{Args: []string{"true"}, Env: []string{"A=1", "not a name=secret"}})
	wantError(t, err, "entry 2")
	wantEqual(t, strings.Contains(err.Error(), "secret"), false)
	_, err = LocalFile(t.TempDir())
	wantError(t, err, "not a regular file")
	must(t, h.Close())
	wantIs(t, h.Run(t.Context(), Script("true")), errClosed)
}

func TestTrailerIsFoundHoweverItIsSplit(t *testing.T) {
	const trailer = "\x01end"
	for text, want := range map[string]bool{"a\x01b" + trailer: true, "a\x01en": false, trailer + "b": false} {
		for cut := range len(text) {
			var out strings.Builder
			f := trailerFilter{to: &out, trailer: trailer}
			_, _ = f.Write([]byte(text[:cut]))
			_, _ = f.Write([]byte(text[cut:]))
			wantEqual(t, f.finish(), want)
			wantEqual(t, out.String(), strings.TrimSuffix(text, trailer))
		}
	}
}
