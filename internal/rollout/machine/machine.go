// Package machine learns what a host is, with no more than a POSIX shell there.
package machine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"atoll.dev/atoll/internal/remote"
)

// Facts describe a host, whatever is installed on it.
type Facts struct {
	// Kernel is "Linux" on a host that can be used.
	Kernel string
	// Arch is named as Go names it.
	Arch     string
	Hostname string
	// Init is systemd, openrc, or empty for any other.
	Init string
	// Clock is how far the host's clock is ahead of this machine's.
	Clock     time.Duration
	Addresses []Address
	// Disks are filled in from ObserveDisks.
	Disks []Disk
}

// Each section starts with a line of "@" and its name.
const script = `
echo @uname; uname -s; uname -m; uname -n
echo @init
if [ -d /run/systemd/system ]; then echo systemd; elif command -v rc-service >/dev/null; then echo openrc; fi
echo @ip; ip -o -4 addr show up 2>/dev/null
echo @ipv6; cat /proc/net/if_inet6 2>/dev/null
echo @routes; cat /proc/net/route
echo @trie; command -v ip >/dev/null || cat /proc/net/fib_trie
echo @date; date +%s
`

// Observe changes nothing on the host.
func Observe(ctx context.Context, h *remote.Host) (Facts, error) {
	output, err := h.Output(ctx, remote.Script(script).AsRoot())
	if err != nil {
		return Facts{}, err
	}
	return parse(string(output), time.Now())
}

func parse(output string, now time.Time) (Facts, error) {
	sections := Sections(output)
	uname, date := sections["uname"], sections["date"]
	if len(uname) != 3 || len(date) != 1 {
		return Facts{}, errors.New("the host's answer about itself is incomplete; it needs uname, date and a POSIX shell")
	}
	seconds, err := strconv.ParseInt(date[0], 10, 64)
	if err != nil {
		return Facts{}, fmt.Errorf("the host's date is %q, and not a number of seconds", date[0])
	}
	return Facts{
		Kernel: uname[0], Arch: goArch(uname[1]), Hostname: strings.ToLower(uname[2]), Init: strings.Join(sections["init"], ""),
		Clock:     time.Unix(seconds, 0).Sub(now.Truncate(time.Second)),
		Addresses: append(parseAddresses(sections["ip"], sections["trie"], sections["routes"]), parseIPv6(sections["ipv6"])...),
	}, nil
}

// Output is a script's, by section.
type Output map[string][]string

// Text returns one section.
func (o Output) Text(name string) string { return strings.Join(o[name], "\n") }

// Show defines `show SECTION FILE` for a script. It puts "|" before each line of the file, so that none passes for a heading.
const Show = `show() { echo "@$1"; [ ! -f "$2" ] || { sed 's/^/|/' "$2"; echo; }; }`

// File returns a section that Show has printed.
func (o Output) File(name string) []byte {
	var content []byte
	for _, line := range o[name] {
		if text, ok := strings.CutPrefix(line, "|"); ok {
			content = append(content, text+"\n"...)
		}
	}
	return content
}

// Has reports whether a section has one of the lines.
func (o Output) Has(name string, lines ...string) bool {
	return slices.ContainsFunc(lines, func(line string) bool { return slices.Contains(o[name], line) })
}

// Sections cuts a script's output at each line of "@" and a name, and returns the lines under each name.
func Sections(output string) Output {
	sections, current := Output{}, ""
	for line := range strings.Lines(output) {
		line = strings.TrimSuffix(line, "\n")
		if name, ok := strings.CutPrefix(line, "@"); ok {
			current = name
		} else {
			sections[current] = append(sections[current], line)
		}
	}
	return sections
}

func goArch(machine string) string {
	switch {
	case machine == "x86_64":
		return "amd64"
	case machine == "aarch64":
		return "arm64"
	case strings.HasPrefix(machine, "armv"):
		return "arm"
	}
	return machine
}
