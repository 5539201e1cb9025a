package supervise

import (
	"bytes"
	"log/slog"
	"regexp"
)

const (
	maxLine   = 64 << 10
	maxReason = 600
)

var (
	// The ways in which klog, zap, logrus, cobra and the Go runtime say that something failed.
	errorLine = regexp.MustCompile(`^([EF]\d{4} |Error:|error:|containerd: |node-services: )|level=(fatal|error)|"(level|severity)":"(fatal|panic|error)"`)
	crashLine = regexp.MustCompile(`^(panic|fatal error): `)
	flagLine  = regexp.MustCompile(`^(Error: |Incorrect Usage: |E\d{4} .*"command failed" err="failed to parse kubelet flag: )?` +
		`(unknown (shorthand )?flag|flag provided but not defined|flag needs an argument|bad flag syntax|invalid (argument|value|boolean value) .* for (flag )?\\?"?-|".*" does not take any arguments)`)
)

// output logs a child's lines and remembers the one that best explains an exit.
// os/exec calls Write from one goroutine at a time, and not after Wait has returned.
type output struct {
	log     *slog.Logger
	partial []byte
	// see is optional.
	see func(line string)

	lastLine, lastError, decisive string
}

func newOutput(log *slog.Logger, component string) *output {
	return &output{log: log.With("component", component)}
}

func (o *output) Write(p []byte) (int, error) {
	o.partial = append(o.partial, p...)
	for {
		line, rest, complete := bytes.Cut(o.partial, []byte("\n"))
		if !complete && len(line) < maxLine {
			return len(p), nil
		}
		o.record(string(line))
		o.partial = rest
	}
}

func (o *output) flush() {
	o.record(string(o.partial))
	o.partial = nil
}

func (o *output) record(line string) {
	if line == "" {
		return
	}
	o.log.Info(line)
	if o.see != nil {
		o.see(line)
	}
	o.lastLine = line
	switch {
	case o.decisive == "" && (crashLine.MatchString(line) || flagLine.MatchString(line)):
		// A stack trace or a usage text follows, and would bury it.
		o.decisive = line
	case errorLine.MatchString(line):
		o.lastError = line
	}
}

func (o *output) rejectedFlags() bool { return flagLine.MatchString(o.decisive) }

func (o *output) reason() string {
	for _, line := range []string{o.decisive, o.lastError, o.lastLine} {
		if len(line) > maxReason {
			return line[:maxReason] + "..."
		}
		if line != "" {
			return line
		}
	}
	return ""
}
