package v1beta1

import (
	"cmp"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

const (
	flagSingle         = "single"
	flagEnableWorker   = "enable-worker"
	flagNoTaints       = "no-taints"
	flagDataDir        = "data-dir"
	flagKubeletRootDir = "kubelet-root-dir"
	flagConfig         = "config"
	flagTokenFile      = "token-file"
	flagDynamicConfig  = "enable-dynamic-config"
	flagKubeletArgs    = "kubelet-extra-args"
	flagCloudProvider  = "enable-cloud-provider"
	flagEnv            = "env"
	flagForce          = "force"
	flagStart          = "start"

	kubeletHostname = "hostname-override"
	kubeletNodeIP   = "node-ip"
)

var longNames = map[string]string{"-c": flagConfig, "-d": "debug", "-e": flagEnv, "-l": "logging", "-v": "verbose"}

// flag is one flag out of installFlags.
type flag struct {
	name, value string
	hasValue    bool
	// item is its index in the list.
	item int
}

func (f flag) String() string {
	if !f.hasValue {
		return "--" + f.name
	}
	return "--" + f.name + "=" + f.value
}

// on reads a switch. The zero flag is off.
func (f flag) on() bool {
	on, _ := strconv.ParseBool(f.value)
	return on || f.name != "" && !f.hasValue
}

type flags []flag

func (h Host) flags() flags { return parseFlags(h.InstallFlags, func(int, error) {}) }

func (all flags) last(name string) (flag, bool) {
	for _, f := range slices.Backward(all) {
		if f.name == name {
			return f, true
		}
	}
	return flag{}, false
}

// kubeletArgs joins every --kubelet-extra-args, of which the daemon would take only the last.
func (all flags) kubeletArgs() string {
	var texts []string
	for _, f := range all {
		if f.name == flagKubeletArgs {
			texts = append(texts, f.value)
		}
	}
	return strings.Join(texts, " ")
}

func (all flags) kubeletValue(name string) (value string, found bool) {
	words, _ := splitWords(all.kubeletArgs())
	for i, word := range words {
		if v, ok := strings.CutPrefix(word, "--"+name+"="); ok {
			value, found = v, true
		} else if word == "--"+name && i+1 < len(words) {
			value, found = words[i+1], true
		}
	}
	return value, found
}

var (
	flagName = regexp.MustCompile(`^--[A-Za-z0-9][\w.-]*$`)
	// Flags for another program need no quotes around them when they fill their item.
	unquotedExtraArgs = regexp.MustCompile(`(?s)^(--[a-z-]+-extra-args)(?:=|\s+)(-.*)$`)
)

// parseFlags reads the items as a shell would read them on one line, but expands nothing.
func parseFlags(items []string, reject func(item int, err error)) flags {
	var all flags
	for i, item := range items {
		if match := unquotedExtraArgs.FindStringSubmatch(strings.TrimSpace(item)); match != nil {
			all = append(all, flag{name: match[1][2:], value: match[2], hasValue: true, item: i})
			continue
		}
		words, err := splitWords(item)
		for _, word := range words {
			if all, err = all.with(word, i); err != nil {
				break
			}
		}
		if err != nil {
			reject(i, err)
		}
	}
	return all
}

// with takes one more word: a flag, or the value of the flag before it.
func (all flags) with(word string, item int) (flags, error) {
	if len(all) > 0 {
		open := &all[len(all)-1]
		if !open.hasValue && (!strings.HasPrefix(word, "-") || strings.HasSuffix(open.name, "-extra-args")) {
			open.value, open.hasValue = word, true
			return all, nil
		}
	}
	name, value, hasValue := strings.Cut(word, "=")
	if long, short := longNames[name]; short {
		name = "--" + long
	}
	if !flagName.MatchString(name) {
		return all, errors.New(`holds a word that is not a flag; write --name=value, with quotes around a value that has spaces`)
	}
	return append(all, flag{name: name[2:], value: value, hasValue: hasValue, item: item}), nil
}

// splitWords follows the shell's rules for quotes and backslashes.
func splitWords(text string) ([]string, error) {
	var words []string
	var word strings.Builder
	var quote rune
	inWord, escaped := false, false
	for _, r := range text {
		switch {
		case escaped:
			if quote == '"' && !strings.ContainsRune("\"\\$`", r) {
				word.WriteByte('\\')
			}
			word.WriteRune(r)
			escaped = false
		case r == '\\' && quote != '\'':
			escaped, inWord = true, true
		case quote != 0 && r == quote:
			quote = 0
		case quote == 0 && (r == '"' || r == '\''):
			quote, inWord = r, true
		case quote != 0 || !unicode.IsSpace(r):
			word.WriteRune(r)
			inWord = true
		case inWord:
			words, inWord = append(words, word.String()), false
			word.Reset()
		}
	}
	if quote != 0 || escaped {
		return nil, errors.New("has a " + string(cmp.Or(quote, '\\')) + " that nothing closes or follows; complete it, or remove it")
	}
	if inWord {
		words = append(words, word.String())
	}
	return words, nil
}
