package sshconfig

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"atoll.dev/atoll/internal/host/bounded"
)

// reader gathers the directives that apply to one host.
type reader struct {
	ctx     context.Context
	query   Query
	values  map[string][]directive
	problem error
	// wantsFinal is set by "Match final". The files are then read again, with settledName as the host.
	wantsFinal  bool
	settledName string
}

// directive is one line.
type directive struct {
	place         string
	name, keyword string
	// text is all that follows the name, and args the same in words.
	text string
	args []string
}

// proxyKeyword holds both ProxyJump and ProxyCommand, as the first of either counts.
const proxyKeyword = "proxy"

const maxIncludeDepth = 16

func (r *reader) readAll(files []File) error {
	for {
		for _, file := range files {
			if err := r.read(file, 0); err != nil {
				return err
			}
		}
		if !r.wantsFinal || r.settledName != "" {
			return nil
		}
		r.settledName = r.hostName()
	}
}

var directiveLine = regexp.MustCompile(`^([^\s=#][^\s=]*)\s*=?\s*(.*)$`)

const fileLimit bounded.Limit = 16

func (r *reader) read(file File, depth int) error {
	data, err := fileLimit.ReadFile(file.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return fmt.Errorf("read ssh_config: %w", err)
	}
	applies := true
	for i, line := range strings.Split(string(data), "\n") {
		parts := directiveLine.FindStringSubmatch(strings.TrimSpace(line))
		if parts == nil {
			continue
		}
		d := directive{place: fmt.Sprintf("%s:%d", file.Path, i+1), name: parts[1], keyword: strings.ToLower(parts[1]), text: parts[2]}
		var closed bool
		switch d.args, closed = splitWords(d.text); {
		case !closed:
			r.refuse(d, "has a quote that is not closed")
		case len(d.args) == 0:
			r.refuse(d, "has no value")
		case d.keyword == "host":
			applies = MatchList(d.args, r.patternHost())
		case d.keyword == "match":
			applies = r.match(d)
		case !applies:
		case d.keyword == "include":
			if err := r.include(d, file.IncludeDir, depth+1); err != nil {
				return err
			}
		case d.keyword == "proxyjump" || d.keyword == "proxycommand":
			r.values[proxyKeyword] = append(r.values[proxyKeyword], d)
		default:
			r.values[d.keyword] = append(r.values[d.keyword], d)
		}
	}
	return r.problem
}

func (r *reader) patternHost() string {
	if r.settledName != "" {
		return r.settledName
	}
	return r.query.Host
}

func (r *reader) include(d directive, dir string, depth int) error {
	if depth > maxIncludeDepth {
		r.refuse(d, "is nested too deeply: does the file include itself?")
		return r.problem
	}
	for _, arg := range d.args {
		pattern := r.path(d, arg)
		if !filepath.IsAbs(pattern) {
			pattern = filepath.Join(dir, pattern)
		}
		paths, err := filepath.Glob(pattern)
		if err != nil {
			r.refuse(d, "has a malformed pattern")
		}
		for _, path := range paths {
			// A shell's * passes over editors' hidden copies, and Go's does not.
			hidden := strings.HasPrefix(filepath.Base(path), ".") && !strings.HasPrefix(filepath.Base(pattern), ".")
			if info, err := os.Stat(path); hidden || err == nil && info.IsDir() {
				continue
			}
			if err := r.read(File{path, dir}, depth); err != nil {
				return err
			}
		}
	}
	return nil
}

// splitWords splits at blanks outside quotes, up to a word that starts with #.
func splitWords(text string) (words []string, closed bool) {
	var word []byte
	var open byte
	inWord := false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case !inWord && c == '#':
			return words, true
		case open == 0 && (c == ' ' || c == '\t'):
			if inWord {
				words = append(words, string(word))
			}
			word, inWord = nil, false
			continue
		case c == '\\' && i+1 < len(text) && (strings.ContainsRune(`'"\`, rune(text[i+1])) || open == 0 && text[i+1] == ' '):
			i++
			word = append(word, text[i])
		case open == 0 && (c == '"' || c == '\''):
			open = c
		case open != 0 && c == open:
			open = 0
		default:
			word = append(word, c)
		}
		inWord = true
	}
	if inWord {
		words = append(words, string(word))
	}
	return words, open == 0
}
