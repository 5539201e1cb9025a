// Package sshconfig works out what OpenSSH's client would do for a host, with no need for that client.
// The parsers in Go's libraries refuse a file with a Match block, which is what many systems ship.
package sshconfig

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Query is what a command line of ssh would say. It wins over the files.
type Query struct {
	Host, User string
	Port       int
	// DefaultUser counts if neither the query nor a file names one.
	DefaultUser string
}

// Settings are a host's, with defaults filled in and tokens expanded.
type Settings struct {
	HostName, User string
	Port           int
	// Network is tcp, tcp4 or tcp6.
	Network string
	// ConnectTimeout is zero if no file sets it.
	ConnectTimeout          time.Duration
	ProxyJump, ProxyCommand string

	IdentityFiles, DefaultIdentityFiles, CertificateFiles []string
	// IdentityAgent is the path of the agent's socket, or empty.
	IdentityAgent                                        string
	IdentitiesOnly, BatchMode                            bool
	PasswordAuthentication, KbdInteractiveAuthentication bool

	HostKeyAlias                               string
	UserKnownHostsFiles, GlobalKnownHostsFiles []string
	StrictHostKeyChecking, HashKnownHosts      bool

	// Unsupported names, with file and line, the settings that bear on reaching or trusting the host and are not among the above.
	Unsupported []string
}

// File is a config file, and the directory of its relative includes.
type File struct{ Path, IncludeDir string }

// Files returns the user's file and the system's.
func Files() []File {
	return []File{{ExpandHome("~/.ssh/config"), ExpandHome("~/.ssh")}, {"/etc/ssh/ssh_config", "/etc/ssh"}}
}

var unsupported = []string{
	"BindAddress", "BindInterface", "CanonicalizeHostname", "KnownHostsCommand",
	"PKCS11Provider", "ProxyUseFdpass", "RevokedHostKeys", "VerifyHostKeyDNS",
}

// Resolve reads the files, of which any may be missing.
func Resolve(ctx context.Context, files []File, query Query) (*Settings, error) {
	r := &reader{ctx: ctx, query: query, values: map[string][]directive{}}
	if err := r.readAll(files); err != nil {
		return nil, err
	}
	s := &Settings{
		HostName: r.hostName(), User: r.user(), Network: "tcp",
		HostKeyAlias:                 strings.ToLower(r.word("hostkeyalias")),
		IdentityFiles:                r.paths(r.values["identityfile"]),
		DefaultIdentityFiles:         defaultPaths("~/.ssh/id_", "rsa", "ecdsa", "ecdsa_sk", "ed25519", "ed25519_sk"),
		CertificateFiles:             r.paths(r.values["certificatefile"]),
		UserKnownHostsFiles:          r.pathsOr("userknownhostsfile", defaultPaths("~/.ssh/known_hosts", "", "2")),
		GlobalKnownHostsFiles:        r.pathsOr("globalknownhostsfile", defaultPaths("/etc/ssh/ssh_known_hosts", "", "2")),
		IdentityAgent:                r.agent(),
		IdentitiesOnly:               r.is("identitiesonly", "yes", "true"),
		BatchMode:                    r.is("batchmode", "yes", "true"),
		PasswordAuthentication:       !r.is("passwordauthentication", "no", "false"),
		KbdInteractiveAuthentication: !r.is("kbdinteractiveauthentication", "no", "false"),
		StrictHostKeyChecking:        r.is("stricthostkeychecking", "yes", "true"),
		HashKnownHosts:               r.is("hashknownhosts", "yes", "true"),
	}
	if len(r.values["identityfile"]) > 0 {
		s.DefaultIdentityFiles = nil
	}
	var err error
	if s.Port, err = strconv.Atoi(r.port()); err != nil || s.Port < 1 || s.Port > 65535 {
		r.refuse(r.first("port"), "is not a port")
	}
	if timeout := r.word("connecttimeout"); timeout != "" && timeout != "none" {
		if strings.ContainsAny(timeout[len(timeout)-1:], "0123456789") {
			timeout += "s"
		}
		if s.ConnectTimeout, err = time.ParseDuration(strings.ToLower(timeout)); err != nil || s.ConnectTimeout < 0 {
			r.refuse(r.first("connecttimeout"), "is not a time")
		}
	}
	if r.is("addressfamily", "inet") {
		s.Network = "tcp4"
	} else if r.is("addressfamily", "inet6") {
		s.Network = "tcp6"
	}
	switch proxy := r.first(proxyKeyword); {
	case r.is(proxyKeyword, "none"):
	case proxy.keyword == "proxyjump":
		s.ProxyJump = r.expand(proxy, proxy.args[0])
	case proxy.keyword == "proxycommand":
		s.ProxyCommand = r.expand(proxy, proxy.text)
	}
	for _, name := range unsupported {
		if keyword := strings.ToLower(name); !r.is(keyword, "", "no", "false", "none") {
			s.Unsupported = append(s.Unsupported, name+" in "+r.first(keyword).place)
		}
	}
	return s, r.problem
}

// first returns the directive that counts, which is the first that applied.
func (r *reader) first(keyword string) directive {
	if all := r.values[keyword]; len(all) > 0 {
		return all[0]
	}
	return directive{args: []string{""}}
}

func (r *reader) word(keyword string) string { return r.first(keyword).args[0] }

func (r *reader) is(keyword string, values ...string) bool {
	return slices.Contains(values, strings.ToLower(r.word(keyword)))
}

func (r *reader) hostName() string {
	if r.settledName != "" {
		return r.settledName
	}
	name := strings.NewReplacer("%%", "%", "%h", r.query.Host).Replace(r.word("hostname"))
	name, zone, zoned := strings.Cut(cmp.Or(name, r.query.Host), "%")
	if zoned {
		return name + "%" + zone
	}
	return strings.ToLower(name)
}

func (r *reader) user() string { return cmp.Or(r.query.User, r.word("user"), r.query.DefaultUser) }

func (r *reader) port() string {
	if r.query.Port != 0 {
		return strconv.Itoa(r.query.Port)
	}
	return cmp.Or(r.word("port"), "22")
}

func (r *reader) agent() string {
	switch socket := r.word("identityagent"); {
	case socket == "" || socket == "SSH_AUTH_SOCK":
		return os.Getenv("SSH_AUTH_SOCK")
	case socket == "none":
		return ""
	case socket[0] == '$' && !strings.HasPrefix(socket, "${"):
		return os.Getenv(socket[1:])
	default:
		return r.path(r.first("identityagent"), socket)
	}
}

func (r *reader) paths(directives []directive) (paths []string) {
	for _, d := range directives {
		for _, arg := range d.args {
			if path := r.path(d, arg); arg != "none" && !slices.Contains(paths, path) {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

func (r *reader) pathsOr(keyword string, defaults []string) []string {
	if all := r.values[keyword]; len(all) > 0 {
		return r.paths(all[:1])
	}
	return defaults
}

func defaultPaths(prefix string, suffixes ...string) (paths []string) {
	for _, suffix := range suffixes {
		paths = append(paths, ExpandHome(prefix+suffix))
	}
	return paths
}

// refuse keeps the first problem.
func (r *reader) refuse(d directive, reason string) {
	if r.problem == nil {
		r.problem = fmt.Errorf("%s: %s %s", d.place, d.name, reason)
	}
}
