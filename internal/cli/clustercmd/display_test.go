package clustercmd

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestPlainLinesShowOnlyChanges(t *testing.T) {
	var out strings.Builder
	d := newDisplay(&out, false)
	d.Looking("c1", "checking")
	d.Doing("c1", "uploading")
	d.Sent("c1", 1, 2)
	d.Notice("c1", "a hook says: one\x1b[2J\ntwo")
	d.Idle("c1", "Ready")
	d.Idle("c1", "")
	d.close()
	if want := "c1: uploading\nNotice: c1: a hook says: one[2J\n    two\nc1: Ready\n"; out.String() != want {
		t.Fatalf("got %q, want %q", &out, want)
	}
}

func TestLiveLinesFitTheScreen(t *testing.T) {
	var out strings.Builder
	d := &display{out: &out, started: time.Now(), size: func() (int, int) { return 30, 6 }}
	for i := range 10 {
		d.Doing(fmt.Sprint("w", i), "uploading")
	}
	d.Doing("w1", "doing something that takes a lot of words")
	d.Sent("w0", 1, 4)
	for _, a := range d.busy {
		a.since = d.started
	}
	want := "| w0: uploading 25% (0s)\n| w1: doing something that ta\n| w2: uploading (0s)\n  and 7 more"
	if got := strings.Join(d.liveLines(d.started), "\n"); got != want {
		t.Fatalf("got\n%s\nwant\n%s", got, want)
	}
	out.Reset()
	if d.close(); out.String() != "\x1b[4A\x1b[J" {
		t.Fatalf("closing printed %q, and should only erase the four lines", &out)
	}
}
