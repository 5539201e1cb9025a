package sshconfig

import (
	"cmp"
	"crypto/sha1"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
)

func account() *user.User {
	// Windows numbers no users, and puts the domain before the name.
	if runtime.GOOS == "windows" {
		return &user.User{Username: os.Getenv("USERNAME"), HomeDir: filepath.ToSlash(os.Getenv("USERPROFILE"))}
	}
	if current, err := user.LookupId(strconv.Itoa(os.Getuid())); err == nil {
		return current
	}
	return &user.User{Username: os.Getenv("USER"), HomeDir: "/"}
}

// LocalUser returns the name of the user who runs this program.
func LocalUser() string { return account().Username }

// ExpandHome replaces a leading ~ or ~name.
func ExpandHome(path string) string {
	first, _, _ := strings.Cut(path, "/")
	rest := path[len(first):]
	if first == "~" {
		return cmp.Or(os.Getenv("HOME"), account().HomeDir) + rest
	}
	if name, found := strings.CutPrefix(first, "~"); found {
		if other, err := user.Lookup(name); err == nil {
			return other.HomeDir + rest
		}
	}
	return path
}

var (
	token           = regexp.MustCompile(`%.?`)
	tokenOrVariable = regexp.MustCompile(`%.?|\$\{\w+\}`)
)

func (r *reader) expand(d directive, text string) string {
	return token.ReplaceAllStringFunc(text, func(found string) string { return r.token(d, found) })
}

func (r *reader) path(d directive, text string) string {
	return ExpandHome(tokenOrVariable.ReplaceAllStringFunc(text, func(found string) string {
		if found[0] == '%' {
			return r.token(d, found)
		}
		value, set := os.LookupEnv(strings.Trim(found, "${}"))
		if !set {
			r.refuse(d, "uses "+found+", which is not set")
		}
		return value
	}))
}

func (r *reader) token(d directive, token string) string {
	machine, _ := os.Hostname()
	switch token {
	case "%%":
		return "%"
	case "%C":
		return fmt.Sprintf("%x", sha1.Sum([]byte(machine+r.hostName()+r.port()+r.user())))
	case "%d":
		return ExpandHome("~")
	case "%h":
		return r.hostName()
	case "%i":
		return strconv.Itoa(os.Getuid())
	case "%k":
		return cmp.Or(r.word("hostkeyalias"), r.query.Host)
	case "%L":
		short, _, _ := strings.Cut(machine, ".")
		return short
	case "%l":
		return machine
	case "%n":
		return r.query.Host
	case "%p":
		return r.port()
	case "%r":
		return r.user()
	case "%u":
		return LocalUser()
	}
	r.refuse(d, "has the unknown token "+token)
	return ""
}
