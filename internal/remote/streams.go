package remote

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"io"
	"strings"
	"sync"
)

// marks tell our own words in a session's output from those of the login shell, sudo and the command.
type marks string

func newMarks() marks { return marks("atoll-" + rand.Text()) }

func (m marks) prompt() string   { return string(m) + "-password" }
func (m marks) admitted() string { return string(m) + "-admitted" }
func (m marks) begun() string    { return string(m) + "-begun" }

// status255 ends the standard error of a command whose status is the one with which ssh reports a lost connection.
func (m marks) status255() string { return "\x01" + string(m) }

// skipTo reads up to the first of the marks and returns it. What came before goes to skipped.
func skipTo(r *bufio.Reader, skipped io.Writer, wanted ...string) (string, error) {
	var seen []byte
	for {
		b, err := r.ReadByte()
		if err != nil {
			_, _ = skipped.Write(seen)
			return "", err
		}
		seen = append(seen, b)
		for _, mark := range wanted {
			if before, found := bytes.CutSuffix(seen, []byte(mark)); found {
				_, _ = skipped.Write(before)
				return mark, nil
			}
		}
		if len(seen) > 2*tailSize {
			seen = seen[tailSize:]
		}
	}
}

// trailerFilter passes on all but a trailer, whose first byte occurs in it only once.
type trailerFilter struct {
	to      io.Writer
	trailer string
	held    []byte
}

func (f *trailerFilter) Write(p []byte) (int, error) {
	data := append(f.held, p...)
	f.held = nil
	if i := bytes.LastIndexByte(data, f.trailer[0]); i >= 0 && strings.HasPrefix(f.trailer, string(data[i:])) {
		data, f.held = data[:i], bytes.Clone(data[i:])
	}
	_, err := f.to.Write(data)
	return len(p), err
}

// finish reports whether the stream ended in the trailer.
func (f *trailerFilter) finish() bool {
	if string(f.held) == f.trailer {
		return true
	}
	_, _ = f.to.Write(f.held)
	return false
}

const tailSize = 4096

// tail keeps the end of what is written to it.
type tail struct {
	mu   sync.Mutex
	data []byte
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.data = append(t.data, p...)
	t.data = t.data[max(0, len(t.data)-tailSize):]
	return len(p), nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return strings.TrimSpace(strings.ToValidUTF8(strings.ReplaceAll(string(t.data), "\r", ""), ""))
}

// gate guards a caller's writers: one write at a time, and none after the call has returned.
type gate struct {
	mu     sync.Mutex
	closed bool
}

func (g *gate) pass(action func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.closed {
		action()
	}
}

func (g *gate) shut() { g.pass(func() { g.closed = true }) }

// writer passes writes on to w, which may be nil, and tells failed of an error.
func (g *gate) writer(w io.Writer, failed func(error)) io.Writer {
	return writerFunc(func(p []byte) (int, error) {
		if w != nil && len(p) > 0 {
			g.pass(func() {
				if _, err := w.Write(p); err != nil {
					failed(err)
				}
			})
		}
		return len(p), nil
	})
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }
