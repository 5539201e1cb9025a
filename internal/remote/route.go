package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/crypto/ssh"

	"atoll.dev/atoll/internal/remote/hostkeys"
	"atoll.dev/atoll/internal/remote/sshconfig"
)

// hop is one SSH server on the way to a host, or the host itself.
type hop struct {
	*sshconfig.Settings
	keyPath string
	trust   hostkeys.Policy
	// via is the jump host before this one.
	via *hop
	// identity is the same for hops that can share a connection.
	identity string
}

func (h *hop) address() string { return net.JoinHostPort(h.HostName, strconv.Itoa(h.Port)) }
func (h *hop) String() string  { return h.User + "@" + h.address() }

const maxHops = 10

// route settles how target is reached. via, if not nil, replaces any proxy of ssh_config.
func (d *Dialer) route(ctx context.Context, target *SSH, defaultUser string, via *hop, depth int) (*hop, error) {
	if depth > maxHops {
		return nil, fmt.Errorf("the jump hosts of %s form a loop: exclude the jump host from its own ProxyJump", target.Address)
	}
	if err := checkLogin(target.Address, target.User, target.Port); err != nil {
		return nil, err
	}
	var files []sshconfig.File
	if d.Key == nil {
		files = sshconfig.Files()
	}
	settings, err := sshconfig.Resolve(ctx, files, sshconfig.Query{
		Host: strings.Trim(target.Address, "[]"), User: target.User, Port: target.Port, DefaultUser: defaultUser,
	})
	if err != nil {
		return nil, err
	}
	for _, setting := range settings.Unsupported {
		d.notify("%s has no effect on ssh hosts. Use openSSH for those that need it.", setting)
	}
	h := &hop{Settings: settings, keyPath: sshconfig.ExpandHome(target.KeyPath), via: via}
	if h.trust, err = d.trustFor(settings, target.HostKey); err != nil {
		return nil, err
	}
	if target.Bastion != nil {
		if h.via, err = d.route(ctx, target.Bastion, "root", nil, depth+1); err != nil {
			return nil, err
		}
	} else if via == nil && settings.ProxyJump != "" {
		for spec := range strings.SplitSeq(settings.ProxyJump, ",") {
			jump, err := parseJump(spec)
			if err != nil {
				return nil, err
			}
			if h.via, err = d.route(ctx, jump, sshconfig.LocalUser(), h.via, depth+1); err != nil {
				return nil, err
			}
		}
	}
	h.identity = fmt.Sprintf("%q", []string{target.Address, h.String(), h.keyPath, target.HostKey})
	if h.via != nil {
		h.identity += h.via.identity
	}
	return h, nil
}

var jumpSpec = regexp.MustCompile(`^(?:ssh://)?(?:(.+)@)?(?:\[(.+)\]|([^:@]+))(?::(\d+))?$`)

func parseJump(spec string) (*SSH, error) {
	parts := jumpSpec.FindStringSubmatch(spec)
	if parts == nil {
		return nil, fmt.Errorf("ProxyJump %q in ssh_config is not [user@]host[:port]", spec)
	}
	port, _ := strconv.Atoi(parts[4])
	return &SSH{Address: parts[2] + parts[3], User: parts[1], Port: port}, nil
}

func knownHostsOverride() (file string, set bool) {
	file = os.Getenv(knownHostsVariable)
	return sshconfig.ExpandHome(file), file != ""
}

func (d *Dialer) trustFor(s *sshconfig.Settings, pinned string) (hostkeys.Policy, error) {
	policy := hostkeys.Policy{
		Host: s.HostName, Port: s.Port, UserFiles: s.UserKnownHostsFiles, GlobalFiles: s.GlobalKnownHostsFiles,
		Strict: s.StrictHostKeyChecking, Hash: s.HashKnownHosts,
		Recorded: func(text string) { d.notify("%s", text) },
	}
	if s.HostKeyAlias != "" {
		policy.Host, policy.Port = s.HostKeyAlias, 22
	}
	if file, set := knownHostsOverride(); set {
		policy.UserFiles = []string{file}
	}
	if pinned != "" {
		var err error
		if policy.Pinned, _, _, _, err = ssh.ParseAuthorizedKey([]byte(pinned)); err != nil {
			return policy, errors.New(`hostKey is not a public key: copy the host's /etc/ssh/ssh_host_ed25519_key.pub, "ssh-ed25519 AAAA..."`)
		}
	}
	return policy, nil
}

// jumpHosts holds one connection to each jump host, for as long as some host is reached through it.
type jumpHosts struct {
	mu     sync.Mutex
	shared map[string]*jumpHost
}

type jumpHost struct {
	users  int
	cancel context.CancelFunc
	// settled is closed after link or err is set.
	settled chan struct{}
	link    *link
	err     error
}

func (j *jumpHost) failed() bool {
	select {
	case <-j.settled:
		return j.err != nil || j.link.alive.Err() != nil
	default:
		return false
	}
}

// joinJumpHost returns the shared connection to a jump host, and a function to leave it.
func (d *Dialer) joinJumpHost(ctx context.Context, to *hop) (*link, func(), error) {
	all := &d.jumps
	all.mu.Lock()
	j := all.shared[to.identity]
	if j == nil || j.users == 0 || j.failed() {
		j = d.startJumpHost(to)
		if all.shared == nil {
			all.shared = map[string]*jumpHost{}
		}
		all.shared[to.identity] = j
	}
	j.users++
	all.mu.Unlock()

	leave := sync.OnceFunc(func() {
		all.mu.Lock()
		defer all.mu.Unlock()
		if j.users--; j.users == 0 {
			j.cancel()
		}
	})
	select {
	case <-ctx.Done():
	case <-j.settled:
		if j.err == nil {
			return j.link, leave, nil
		}
		leave()
		return nil, nil, fmt.Errorf("jump host: %w", j.err)
	}
	leave()
	return nil, nil, context.Cause(ctx)
}

func (d *Dialer) startJumpHost(to *hop) *jumpHost {
	// No single dial may end what the others wait for.
	ctx, cancel := context.WithCancel(context.Background())
	j := &jumpHost{cancel: cancel, settled: make(chan struct{})}
	go func() {
		if j.link, j.err = d.connect(ctx, to); j.err == nil {
			context.AfterFunc(ctx, j.link.close)
		}
		close(j.settled)
	}()
	return j
}

// startupLimits keeps the logins in progress at each server under sshd's default MaxStartups, 10.
type startupLimits struct {
	mu       sync.Mutex
	byServer map[string]slots
}

func (l *startupLimits) take(ctx context.Context, to *hop) (release func(), err error) {
	server := to.address() + " " + to.ProxyCommand
	if to.via != nil {
		server += to.via.identity
	} else if to.ProxyCommand != "" {
		// The commands of different hosts most likely log in to one gateway.
		server = "proxy"
	}
	l.mu.Lock()
	if l.byServer == nil {
		l.byServer = map[string]slots{}
	}
	limit := cmp.Or(l.byServer[server], make(slots, 6))
	l.byServer[server] = limit
	l.mu.Unlock()
	return limit.take(ctx)
}
