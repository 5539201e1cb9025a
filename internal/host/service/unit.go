//go:build linux

package service

import (
	"fmt"
	"io/fs"
	"strconv"
	"strings"
	"unicode/utf8"

	"atoll.dev/atoll/internal/cmdline"
	"atoll.dev/atoll/internal/host/layout"
)

const unitTemplate = mark + `
[Unit]
Description=atoll %s
After=network.target
StartLimitIntervalSec=0
%s
[Service]
# At boot, give DHCP a moment. After=network-online.target could take minutes on a host with no default route.
ExecStartPre=-/bin/sh -c "if systemctl is-system-running | grep -qx starting; then timeout 10 systemctl start network-online.target; fi"
ExecStart=%s
%sRestart=always
RestartSec=1
TimeoutStopSec=%d
# Pods outlive the daemon.
KillMode=process
Delegate=yes
LimitNOFILE=999999
LimitCORE=infinity
TasksMax=infinity

[Install]
WantedBy=multi-user.target
`

func (systemd) render(d Definition, environmentFile string) (string, fs.FileMode) {
	var mounts, environment string
	// On an empty mount point a controller would found a new cluster. This setting has no way to escape every path.
	if dir, _ := cmdline.Value(d.Args, "data-dir"); dir == "" {
		mounts = "RequiresMountsFor=" + layout.DefaultDataDir + "\n"
	} else if plainWord.MatchString(dir) {
		mounts = "RequiresMountsFor=" + dir + "\n"
	}
	if environmentFile != "" {
		environment = "EnvironmentFile=" + environmentFile + "\n"
	}
	command := joinQuoted(append([]string{d.Executable}, d.Args...), unitQuote)
	return fmt.Sprintf(unitTemplate, role(d.Name), mounts, command, environment, stopSeconds), 0o644
}

// unitQuote relies on systemd reading every escape that Go writes.
func unitQuote(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return strings.NewReplacer("%", "%%", "$", "$$").Replace(strconv.Quote(word))
}

func (systemd) parse(text string) (launch, error) {
	var l launch
	var logical string
	for line := range strings.Lines(text + "\n") {
		if line = strings.TrimSpace(line); strings.HasPrefix(line, "#") || strings.HasPrefix(line, ";") {
			continue
		}
		if backslashes := len(line) - len(strings.TrimRight(line, `\`)); backslashes%2 == 1 {
			logical += line[:len(line)-1] + " "
			continue
		}
		key, value, _ := strings.Cut(logical+line, "=")
		logical = ""
		if err := l.set(strings.TrimSpace(key), strings.ReplaceAll(strings.TrimSpace(value), "%%", "%")); err != nil {
			return launch{}, fmt.Errorf("%s: %w", key, err)
		}
	}
	return l, nil
}

func (l *launch) set(key, value string) (err error) {
	switch key {
	case "ExecStart":
		l.command, err = unitWords(strings.ReplaceAll(value, "$$", "$"))
	case "Environment":
		var pairs []string
		pairs, err = unitWords(value)
		l.environment = append(l.environment, pairs...)
	case "EnvironmentFile":
		l.environmentFiles = append(l.environmentFiles, strings.TrimPrefix(value, "-"))
	}
	return err
}

// unitWords undoes systemd's quoting, which has C's escapes within both kinds of quotes and outside them.
func unitWords(text string) ([]string, error) {
	var words []string
	var word []byte
	var quote byte
	inWord := false
	for text += " "; text != ""; {
		c, rest := text[0], text[1:]
		switch {
		case c == '\\':
			word, rest = appendEscape(word, text)
			inWord = true
		case quote != 0 && c == quote:
			quote = 0
		case quote == 0 && (c == '"' || c == '\''):
			quote, inWord = c, true
		case quote != 0 || c != ' ' && c != '\t':
			word, inWord = append(word, c), true
		case inWord:
			words, word, inWord = append(words, string(word)), nil, false
		}
		text = rest
	}
	if quote != 0 {
		return nil, errUnclosed
	}
	return words, nil
}

// appendEscape takes the escape that text begins with. An unknown one stays as it is.
func appendEscape(word []byte, text string) (longer []byte, rest string) {
	if rest, space := strings.CutPrefix(text, `\s`); space {
		return append(word, ' '), rest
	}
	for _, quote := range []byte{'"', '\''} {
		if r, multibyte, rest, err := strconv.UnquoteChar(text, quote); err == nil && multibyte {
			return utf8.AppendRune(word, r), rest
		} else if err == nil {
			return append(word, byte(r)), rest
		}
	}
	return append(word, '\\'), text[1:]
}
