package clusterdns

import (
	"fmt"
	"strings"

	"github.com/coredns/caddy/caddyfile"
)

// statement is a line of a Corefile with its block: a server, a plugin or a plugin's option.
type statement struct {
	words []string
	block []statement
	// opens is set if it has a block, even an empty one.
	opens bool
	line  int
}

func (s statement) name() string   { return s.words[0] }
func (s statement) args() []string { return s.words[1:] }

func (s statement) errorf(format string, args ...any) error {
	return fmt.Errorf("%s:%d: %s", CorefileKey, s.line, fmt.Sprintf(format, args...))
}

func plain(words ...string) statement { return statement{words: words} }

func (s statement) with(block ...statement) statement {
	s.block, s.opens = block, true
	return s
}

// A server has a block and so has a plugin, but none of its options.
const maxDepth = 2

// parse takes only CoreDNS's words: its parser would also read files and variables of the host.
func parse(corefile string) ([]statement, error) {
	words := caddyfile.NewDispenser(CorefileKey, strings.NewReader(corefile))
	return parseBlock(&words, 0)
}

func parseBlock(words *caddyfile.Dispenser, depth int) (block []statement, err error) {
	opened := statement{line: words.Line()}
	for words.Next() {
		word, here := words.Val(), statement{line: words.Line()}
		var last *statement
		if len(block) > 0 && !block[len(block)-1].opens {
			last = &block[len(block)-1]
		}
		switch {
		case word == "}" && depth > 0:
			return block, nil
		case word == "}", word == "{" && (last == nil || depth == maxDepth):
			return nil, here.errorf("%q has no place here", word)
		case word == "{":
			last.opens = true
			if last.block, err = parseBlock(words, depth+1); err != nil {
				return nil, err
			}
		case strings.Contains(word, "{$"), strings.Contains(word, "{%"):
			return nil, here.errorf("the nodes' variables cannot be used; write the value")
		case strings.ContainsAny(word, "\r\n"):
			return nil, here.errorf("a quote is not closed on this line")
		// A server's zones may go on over several lines.
		case last != nil && (last.line == here.line || depth == 0):
			last.words = append(last.words, word)
		default:
			here.words = []string{word}
			block = append(block, here)
		}
	}
	if depth > 0 {
		return nil, opened.errorf(`this "{" is never closed`)
	}
	return block, nil
}

func write(b *strings.Builder, block []statement, indent string) {
	for _, s := range block {
		b.WriteString(indent)
		for i, word := range s.words {
			if i > 0 {
				b.WriteByte(' ')
			}
			b.WriteString(quote(word))
		}
		if s.opens {
			b.WriteString(" {\n")
			write(b, s.block, indent+"\t")
			b.WriteString(indent + "}")
		}
		b.WriteByte('\n')
	}
}

// quote keeps a word one word. A Corefile has no escape but for the quote itself.
func quote(word string) string {
	if fields := strings.Fields(word); len(fields) == 1 && fields[0] == word && word[0] != '"' && !strings.Contains(word, "#") {
		return word
	}
	return `"` + strings.ReplaceAll(word, `"`, `\"`) + `"`
}
