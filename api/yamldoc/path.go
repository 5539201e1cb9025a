package yamldoc

import (
	"strconv"
	"strings"
	"unicode"
)

// Path names a value, such as "spec.hosts[2].role". Keys have the case of the
// Go type's json tags, whatever case the file uses.
type Path string

// Key returns the path of a key below p.
func (p Path) Key(key string) Path { return p.join(Path(printable(key))) }

// Index returns the path of an item of the list at p.
func (p Path) Index(i int) Path { return p + "[" + Path(strconv.Itoa(i)) + "]" }

func (p Path) join(below Path) Path {
	if p == "" || below == "" {
		return p + below
	}
	return p + "." + below
}

func (p Path) parent() Path { return p[:max(0, strings.LastIndexAny(string(p), ".["))] }

func (p Path) last() string { return string(p[strings.LastIndex(string(p), ".")+1:]) }

func (p Path) steps() []string {
	return strings.FieldsFunc(string(p), func(r rune) bool { return r == '.' })
}

// encloses reports whether other is p or lies below it.
func (p Path) encloses(other Path) bool {
	return p == "" || p == other || strings.HasPrefix(string(other), string(p)+".")
}

// printable shortens a key for a message. It stops at a separator because a
// typo such as "password:secret" makes the value part of the key.
func printable(key string) string {
	const longest = 64
	for i, r := range key {
		if i >= longest || !unicode.IsPrint(r) || strings.ContainsRune(":= ", r) {
			return key[:i] + "..."
		}
	}
	if key == "" {
		return `""`
	}
	return key
}
