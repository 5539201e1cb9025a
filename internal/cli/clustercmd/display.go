package clustercmd

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"golang.org/x/term"

	"atoll.dev/atoll/internal/cli/prompt"
)

const frameTime = 100 * time.Millisecond

// display shows a run. On a terminal each busy host has a line that is redrawn in place, below
// the results and notices, which scroll. Elsewhere, each step that changes something is a plain line.
type display struct {
	out     io.Writer
	verbose bool
	started time.Time
	// size is nil if out is no terminal.
	size func() (width, height int)

	mu     sync.Mutex
	busy   []*activity
	drawn  int
	closed bool
}

type activity struct {
	host, text  string
	since       time.Time
	sent, total int64
}

func newDisplay(out io.Writer, verbose bool) *display {
	d := &display{out: out, verbose: verbose, started: time.Now()}
	if file, ok := out.(*os.File); ok && prompt.IsTerminal(file) && !verbose && os.Getenv("TERM") != "dumb" {
		d.size = func() (int, int) {
			width, height, _ := term.GetSize(int(file.Fd()))
			return cmp.Or(width, 80), cmp.Or(height, 24)
		}
		go func() {
			for open := true; open; time.Sleep(frameTime) {
				d.update(func() { open = !d.closed })
			}
		}()
	}
	return d
}

// update makes a change while the live lines are off the screen.
func (d *display) update(change func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.drawn > 0 {
		fmt.Fprintf(d.out, "\x1b[%dA\x1b[J", d.drawn)
	}
	d.drawn = 0
	change()
	if d.size == nil || d.closed {
		return
	}
	lines := d.liveLines(time.Now())
	if d.drawn = len(lines); d.drawn > 0 {
		fmt.Fprint(d.out, strings.Join(lines, "\n")+"\n")
	}
}

// liveLines must fit the screen, as a line that wraps or scrolls away could not be erased.
func (d *display) liveLines(now time.Time) []string {
	width, height := d.size()
	var lines []string
	for i, a := range d.busy {
		line := fmt.Sprintf("%c %s", `|/-\`[now.Sub(d.started)/frameTime%4], hostLine(a.host, a.text))
		if a.total > 0 {
			line += fmt.Sprintf(" %d%%", 100*a.sent/a.total)
		}
		line += fmt.Sprintf(" (%s)", now.Sub(a.since).Truncate(time.Second))
		last := i >= height-3 && i < len(d.busy)-1
		if last {
			line = fmt.Sprintf("  and %d more", len(d.busy)-i)
		}
		runes := []rune(line)
		if lines = append(lines, string(runes[:min(len(runes), width-1)])); last {
			break
		}
	}
	return lines
}

func hostLine(host, text string) string {
	if host == "" {
		return text
	}
	return host + ": " + text
}

func noticeLine(host, text string) string {
	return "Notice: " + hostLine(host, strings.ReplaceAll(text, "\n", "\n    "))
}

// print keeps a host's words from steering the terminal.
func (d *display) print(line string) {
	if d.verbose {
		line = fmt.Sprintf("%7.2fs %s", time.Since(d.started).Seconds(), line)
	}
	fmt.Fprintln(d.out, strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && !strings.ContainsRune("\n\t", r) {
			return -1
		}
		return r
	}, line))
}

func (d *display) find(host string) int {
	return slices.IndexFunc(d.busy, func(a *activity) bool { return a.host == host })
}

func (d *display) begin(host, text string, worthALine bool) {
	d.update(func() {
		a := &activity{host: host, text: text, since: time.Now()}
		if i := d.find(host); i >= 0 {
			d.busy[i] = a
		} else {
			d.busy = append(d.busy, a)
		}
		if d.size == nil && (worthALine || d.verbose) {
			d.print(hostLine(host, text))
		}
	})
}

func (d *display) Doing(host, text string)   { d.begin(host, text, true) }
func (d *display) Looking(host, text string) { d.begin(host, text, false) }

func (d *display) Sent(host string, sent, total int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if i := d.find(host); i >= 0 {
		d.busy[i].sent, d.busy[i].total = sent, total
	}
}

func (d *display) Idle(host, result string) {
	d.update(func() {
		if i := d.find(host); i >= 0 {
			d.busy = slices.Delete(d.busy, i, i+1)
		}
		if result != "" {
			d.print(hostLine(host, result))
		}
	})
}

func (d *display) Notice(host, text string) { d.update(func() { d.print(noticeLine(host, text)) }) }

func (d *display) say(format string, args ...any) {
	d.update(func() { d.print(fmt.Sprintf(format, args...)) })
}

// aside gives the terminal to a question.
func (d *display) aside(ask func()) { d.update(ask) }

// close takes the live lines away for good, so that standard output can have the screen.
func (d *display) close() { d.update(func() { d.closed = true }) }
