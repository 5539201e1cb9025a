//go:build linux

package service

import (
	"errors"
	"regexp"
	"strings"
)

var (
	// plainWord means the same to a shell and to systemd with quotes or without.
	plainWord   = regexp.MustCompile(`^[A-Za-z0-9_=+,./:@-]+$`)
	errUnclosed = errors.New("a quote is never closed")
)

func shellQuote(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

func joinQuoted(words []string, quote func(string) string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = quote(word)
	}
	return strings.Join(quoted, " ")
}

// shellLines cuts a script into lines of words, minding quotes and comments as a shell does. It expands nothing.
func shellLines(text string) ([][]string, error) {
	var lines [][]string
	var line []string
	for text += "\n"; text != ""; {
		switch text[0] {
		case ' ', '\t':
			text = text[1:]
		case '#':
			text = text[strings.IndexByte(text, '\n'):]
		case '\n':
			if len(line) > 0 {
				lines = append(lines, line)
			}
			line, text = nil, text[1:]
		default:
			if rest, continued := strings.CutPrefix(text, "\\\n"); continued {
				text = rest
				continue
			}
			word, rest, err := cutShellWord(text)
			if err != nil {
				return nil, err
			}
			line, text = append(line, word), rest
		}
	}
	return lines, nil
}

func cutShellWord(text string) (word, rest string, err error) {
	var unquoted []byte
	var quote byte
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case quote != 0 && c == quote:
			quote = 0
		case c == '\\' && i+1 < len(text) && (quote == 0 || quote == '"' && strings.IndexByte("\\\"$`\n", text[i+1]) >= 0):
			if i++; text[i] != '\n' {
				unquoted = append(unquoted, text[i])
			}
		case quote == 0 && (c == '"' || c == '\''):
			quote = c
		case quote == 0 && (c == ' ' || c == '\t' || c == '\n'):
			return string(unquoted), text[i:], nil
		default:
			unquoted = append(unquoted, c)
		}
	}
	return "", "", errUnclosed
}
