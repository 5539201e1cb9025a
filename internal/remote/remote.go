// Package remote runs commands and places files on hosts: over SSH, through the system's ssh, or on this machine.
// A host needs sshd, a POSIX shell and the utilities that busybox has.
package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"time"
	"unicode"

	"golang.org/x/crypto/ssh"
)

// Target says how to reach a host. Exactly one field is set.
type Target struct {
	SSH     *SSH
	OpenSSH *OpenSSH
	Local   bool
}

// SSH is a host for the built-in client. What is empty comes from ssh_config; then the user is root and the port 22.
type SSH struct {
	Address, User string
	Port          int
	KeyPath       string
	// HostKey, as in "ssh-ed25519 AAAA...", is the only key to accept. known_hosts is then neither read nor written.
	HostKey string
	Bastion *SSH
}

// OpenSSH is a host for the system's client, which decides what is empty.
type OpenSSH struct {
	Address, User       string
	Port                int
	KeyPath, ConfigPath string
	DisableMultiplexing bool
	Options             []Option
}

// Option is a setting of ssh_config.
type Option struct{ Name, Value string }

// Dialer connects to hosts. Concurrent dials share it, and with it their jump hosts and the user's answers.
// The zero value uses ~/.ssh, /etc/ssh and SSH_AUTH_SOCK.
type Dialer struct {
	// Notice is told what the user should know, one call at a time.
	Notice func(string)
	// Ask asks the user for a secret, one call at a time. If it is nil, there is nobody to ask.
	Ask func(prompt string) (string, error)

	// Key, if set, gives the only key for an address. Then no ssh_config, agent or file of this machine counts.
	Key func(address string) ssh.Signer

	// silence replaces defaultSilence in tests.
	silence time.Duration

	notices   noticeBoard
	prompts   turns
	passwords sudoPasswords
	keys      keyring
	jumps     jumpHosts
	startups  startupLimits
}

const (
	defaultConnectTimeout = 10 * time.Second
	// defaultSilence is how long a lock outlives its holder's last word. The other patience is derived from it, and shorter.
	defaultSilence = 30 * time.Second
	// knownHostsVariable replaces UserKnownHostsFile, as it does for k0sctl.
	knownHostsVariable = "SSH_KNOWN_HOSTS"
)

func (d *Dialer) silenceLimit() time.Duration { return cmp.Or(d.silence, defaultSilence) }
func (d *Dialer) heartbeat() time.Duration    { return d.silenceLimit() / 6 }

// deadAfterBeats is how many heartbeats a connection may miss.
const deadAfterBeats = 4

// Dial connects to a host and checks that it runs commands. The Host outlives ctx.
func (d *Dialer) Dial(ctx context.Context, target Target) (*Host, error) {
	var (
		name string
		via  transport
		err  error
	)
	switch {
	case target.SSH != nil && target.OpenSSH == nil && !target.Local:
		name = target.SSH.Address
		via, err = d.dialBuiltIn(ctx, target.SSH)
	case target.OpenSSH != nil && runtime.GOOS == "windows":
		err = errors.New("openSSH needs connection sharing, which ssh lacks on Windows; use ssh in its place")
	case target.Local && runtime.GOOS != "linux":
		err = errors.New("localhost is no Linux, and so cannot be a host")
	case target.OpenSSH != nil && target.SSH == nil && !target.Local:
		name = target.OpenSSH.Address
		via, err = d.dialOpenSSH(ctx, target.OpenSSH)
	case target == Target{Local: true}:
		name, via = "localhost", local{}
	default:
		err = errors.New("a host needs exactly one of ssh, openSSH and localhost")
	}
	if err != nil {
		return nil, err
	}
	host := newHost(d, name, via)
	if err := host.identify(ctx); err != nil {
		return nil, errors.Join(err, host.Close())
	}
	return host, nil
}

// checkLogin refuses what could be taken for an option, or for code by the shell that runs a ProxyCommand.
func checkLogin(address, user string, port int) error {
	unsafe := func(value, special string) bool {
		return strings.HasPrefix(value, "-") || strings.ContainsFunc(value, func(r rune) bool {
			return unicode.IsSpace(r) || unicode.IsControl(r) || strings.ContainsRune("'\"`;&|<>(){}*?#"+special, r)
		})
	}
	switch {
	case address == "" || unsafe(address, `$\,`):
		return fmt.Errorf("address %q is not a host name or an IP address", address)
	case unsafe(strings.TrimSuffix(user, "$"), "$") || strings.HasSuffix(user, `\`):
		return fmt.Errorf("user %q is not a user name", user)
	case port < 0 || port > 65535:
		return fmt.Errorf("port %d is not between 1 and 65535", port)
	}
	return nil
}

// noticeBoard says each thing once, however many hosts give cause.
type noticeBoard struct {
	mu   sync.Mutex
	said map[string]bool
}

func (d *Dialer) notify(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	d.notices.mu.Lock()
	defer d.notices.mu.Unlock()
	if d.Notice == nil || d.notices.said[text] {
		return
	}
	if d.notices.said == nil {
		d.notices.said = map[string]bool{}
	}
	d.notices.said[text] = true
	d.Notice(text)
}
