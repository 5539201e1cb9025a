package remote

import (
	"bufio"
	"fmt"
	"slices"
	"strings"
)

// clientLog is what ssh has told on its standard error.
type clientLog struct {
	// said is without the lines for debugging.
	said     tail
	hostKey  string
	recorded bool
}

// readUntil reports whether a line with one of the signs came before the end.
func (l *clientLog) readUntil(r *bufio.Reader, signs ...string) bool {
	for {
		line, err := r.ReadString('\n')
		if slices.ContainsFunc(signs, func(sign string) bool { return strings.Contains(line, sign) }) {
			return true
		}
		if key, found := strings.CutPrefix(line, "debug1: Server host key: "); found {
			l.hostKey = strings.TrimSpace(key)
		} else if strings.HasPrefix(line, "Warning: Permanently added") {
			l.recorded = true
		} else if !strings.HasPrefix(line, "debug") && !strings.HasPrefix(line, "OpenSSH_") {
			fmt.Fprint(&l.said, line)
		}
		if err != nil {
			return false
		}
	}
}
