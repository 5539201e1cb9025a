package quiet

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"atoll.dev/atoll/internal/host/hosttest"
)

func TestRepeatsAreBoundedAndCounted(t *testing.T) {
	var out strings.Builder
	h := NewHandler(slog.NewTextHandler(&out, nil))
	now := time.Now()
	say := func(message string) {
		hosttest.Must(t, h.WithAttrs([]slog.Attr{slog.String("a", "b")}).Handle(t.Context(), slog.NewRecord(now, slog.LevelError, message, 0)))
	}
	for range 24 * 60 * 60 / 3 {
		now = now.Add(3 * time.Second)
		say("cannot connect")
	}
	if lines := strings.Count(out.String(), "\n"); lines < 24*6 || lines > 24*6+15 {
		t.Errorf("a day of one message made %d lines", lines)
	}
	say("something else")
	hosttest.WantText(t, out.String(), "repeated=199", "something else")

	out.Reset()
	now = now.Add(time.Hour)
	say("cannot connect")
	say("cannot connect")
	if lines := strings.Count(out.String(), "\n"); lines != 2 {
		t.Errorf("after an hour of silence, %d of 2 lines passed", lines)
	}
}
