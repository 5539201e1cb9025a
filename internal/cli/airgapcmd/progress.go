package airgapcmd

import (
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"atoll.dev/atoll/internal/airgap/bundle"
	"atoll.dev/atoll/internal/rollout"
)

const eraseLine = "\r\x1b[K"

// progress shows a fetch on standard error: on a terminal as one line that changes, and elsewhere as a line for every tenth.
type progress struct {
	mu       sync.Mutex
	out      io.Writer
	terminal bool
	// quiet leaves only the notices.
	quiet bool
	step  int64
}

func newProgress(cmd *cobra.Command) *progress {
	verbose, err := cmd.Flags().GetBool("verbose")
	return &progress{out: cmd.ErrOrStderr(), terminal: isTerminal(cmd.ErrOrStderr()), quiet: err == nil && !verbose}
}

func (p *progress) say(format string, args ...any) {
	if !p.quiet {
		p.line(fmt.Sprintf(format, args...) + "\n")
	}
}

func (p *progress) line(text string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.terminal {
		text = eraseLine + text
	}
	fmt.Fprint(p.out, text)
}

// end clears the way for an error.
func (p *progress) end() { p.line("") }

func (p *progress) Notice(text string) { p.line("Notice: " + text + "\n") }

func (p *progress) Found(image bundle.Image) { p.say("%s", imageLine(image)) }

// Fetched is called by one goroutine at a time.
func (p *progress) Fetched(done, total int64) {
	steps := int64(10)
	if p.terminal {
		steps = 1000
	}
	step := done * steps / max(total, 1)
	if p.quiet || step == p.step {
		return
	}
	p.step = step
	text := fmt.Sprintf("Fetched %s of %s (%d%%)", rollout.Size(done), rollout.Size(total), step*100/steps)
	if !p.terminal {
		text += "\n"
	}
	p.line(text)
}

func imageLine(image bundle.Image) string {
	name := image.Name
	if !strings.Contains(name, "@") {
		name += " " + image.Digest.String()
	}
	return fmt.Sprintf("%s (%s)", name, strings.Join(append(image.Platforms, rollout.Size(image.Size)), ", "))
}
