//go:build linux

package service

import (
	"fmt"
	"io/fs"
	"slices"
	"strings"
)

// OpenRC would split and expand the daemon's arguments, and mix its environment with OpenRC's own
// variables. So it only starts a shell that calls the function daemon, as the script has it by then.
const scriptTemplate = `#!/sbin/openrc-run
` + mark + `

daemon() {
	trim_log
%[3]s	exec %[4]s
}

description="atoll %[1]s"
supervisor=supervise-daemon
command=/bin/sh
command_args="-c '. %[2]s && daemon'"
output_log=%[5]s
error_log=$output_log
respawn_delay=1
respawn_max=0
retry=TERM/%[6]d/KILL/5
# Pods outlive the daemon.
rc_cgroup_cleanup=no

depend() {
	want cgroups
	use localmount net dns
	after firewall
}

start_pre() {
	ulimit -n 999999 2>/dev/null || ulimit -n "$(ulimit -H -n)"
	checkpath --quiet --file --mode 0600 "$output_log"
}

trim_log() {
	[ -z "$(find "$output_log" -size +32768k)" ] || { cp -p "$output_log" "$output_log.1"; : >"$output_log"; }
}
`

func (o openRC) render(d Definition, environmentFile string) (string, fs.FileMode) {
	var environment string
	if environmentFile != "" {
		environment = "\tset -a\n\t. " + environmentFile + "\n"
	}
	command := joinQuoted(append([]string{d.Executable}, d.Args...), shellQuote)
	return fmt.Sprintf(scriptTemplate, role(d.Name), o.files(d.Name)[0], environment, command, logFile(d.Name), stopSeconds), 0o755
}

// parse also reads the usual kind of script, which sets command and command_args.
func (openRC) parse(text string) (launch, error) {
	lines, err := shellLines(text)
	if err != nil {
		return launch{}, err
	}
	var l launch
	var program, args []string
	for _, words := range lines {
		switch name, value, _ := strings.Cut(words[0], "="); {
		case name == "exec":
			l.command = words[1:]
		case name == "." && len(words) == 2:
			l.environmentFiles = append(l.environmentFiles, words[1])
		case name == "export":
			l.environment = append(l.environment, words[1:]...)
		case name == "command":
			program = []string{value}
		case name == "command_args":
			split, _ := shellLines(value)
			args = slices.Concat(split...)
		}
	}
	if l.command == nil && program != nil {
		l.command = append(program, args...)
	}
	return l, nil
}
