// Package datastore runs what the API server keeps its objects in: a managed etcd member, or kine.
package datastore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/cmdline"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/controlplane/keys"
	"atoll.dev/atoll/internal/host/account"
	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/host/ports"
	"atoll.dev/atoll/internal/supervise"
)

const (
	clientPort, peerPort = 2379, 2380
	// EtcdURL is where the local member takes clients. No other host can reach it.
	EtcdURL = "https://127.0.0.1:2379"
	// How often each quiet watch is told the revision. The API server passes it on once a minute, and asks when it needs it sooner.
	progressInterval = "30s"
)

// Etcd is this controller's etcd member.
type Etcd struct {
	Config v1beta1.Etcd
	// Name is the controller's.
	Name     string
	Dir      string
	PKI      keys.Dir
	User     account.Account
	LogLevel string
	// InitialCluster lists the members as name=url when this one joins others.
	InitialCluster []string
}

// MemberName is how other members know this one.
func (e Etcd) MemberName() string { return cmp.Or(e.Config.ExtraArgs["name"], e.Name) }

// PeerURL is where other members reach this one.
func (e Etcd) PeerURL() string {
	return cmp.Or(e.Config.ExtraArgs["initial-advertise-peer-urls"], "https://"+net.JoinHostPort(e.Config.PeerAddress, strconv.Itoa(peerPort)))
}

// Ports lists where the member listens, unless the user has taken that in hand.
func (e Etcd) Ports() []ports.Need {
	needs := []ports.Need{{Host: "127.0.0.1", Port: clientPort, For: "etcd's clients"}}
	if _, moved := e.Config.ExtraArgs["listen-peer-urls"]; !moved {
		needs = append(needs, ports.Need{Host: e.Config.PeerAddress, Port: peerPort, For: "etcd's peers"})
	}
	return needs
}

// Start runs the member, and returns a client of it.
func (e Etcd) Start(g *supervise.Group) (*supervise.Process, *Members, error) {
	if err := durable.MkdirAll(e.Dir, 0o700); err != nil {
		return nil, nil, err
	}
	if err := e.User.OwnTree(e.Dir); err != nil {
		return nil, nil, err
	}
	members, err := connect(e, g.Log)
	if err != nil {
		return nil, nil, err
	}
	g.OnStop(members.close)
	process := g.Start(supervise.Program{
		Name: component.Etcd, Args: e.args(), User: e.User, Needs: []string{component.Disk, component.Clock}, Probe: members.probe, Alive: members.alive,
	})
	return process, members, nil
}

// Listens passes once the local member takes connections, which it serves after its election.
func Listens(ctx context.Context) error {
	return supervise.DialProbe("tcp", strings.TrimPrefix(EtcdURL, "https://"))(ctx)
}

func (e Etcd) args() []string {
	server, peer, ca := e.PKI.Pair("etcd/server"), e.PKI.Pair("etcd/peer"), e.PKI.EtcdCA().Cert
	flags := cmdline.Flags{
		"name": e.MemberName(), "data-dir": e.Dir, "log-level": e.LogLevel,

		"listen-client-urls": EtcdURL, "advertise-client-urls": EtcdURL,
		"cert-file": server.Cert, "key-file": server.Key, "trusted-ca-file": ca, "client-cert-auth": "true",

		"listen-peer-urls":            "https://" + net.JoinHostPort(e.Config.PeerAddress, strconv.Itoa(peerPort)),
		"initial-advertise-peer-urls": e.PeerURL(),
		"peer-cert-file":              peer.Cert, "peer-key-file": peer.Key, "peer-trusted-ca-file": ca, "peer-client-cert-auth": "true",

		"initial-cluster":                e.MemberName() + "=" + e.PeerURL(),
		"tls-min-version":                "TLS1.2",
		"enable-grpc-gateway":            "false",
		"watch-progress-notify-interval": progressInterval,
		// A write is safe once it is in the log. With these, a quiet cluster's writes share their pages in the database.
		"backend-batch-interval": "5s", "backend-batch-limit": "200",
	}
	if len(e.InitialCluster) > 0 {
		flags["initial-cluster"], flags["initial-cluster-state"] = strings.Join(e.InitialCluster, ","), "existing"
	}
	// etcd refuses to start when a flag and its variable are both set.
	for name := range flags {
		if variable(name) != "" {
			delete(flags, name)
		}
	}
	return flags.Args(e.Config.ExtraArgs, e.Config.RawArgs...)
}

func variable(flag string) string {
	return os.Getenv("ETCD_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_")))
}

// setting returns the value that etcd will use for a flag, wherever the user has set it.
func (e Etcd) setting(flag string) string {
	value, _ := cmdline.Value(e.args(), flag)
	return cmp.Or(value, variable(flag))
}

func (e Etcd) memberDir() string { return filepath.Join(e.setting("data-dir"), "member") }

// HasData reports whether the member has ever started.
func (e Etcd) HasData() bool {
	_, err := os.Stat(e.memberDir())
	return !errors.Is(err, fs.ErrNotExist)
}

// CheckData is for a member that has held the cluster's objects. Without
// its files etcd would found a new, empty cluster, and nodes would drop their pods.
func (e Etcd) CheckData() error {
	walDir := cmp.Or(e.setting("wal-dir"), filepath.Join(e.memberDir(), "wal"))
	entries, _ := os.ReadDir(walDir)
	var logs []string
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".wal" {
			logs = append(logs, filepath.Join(walDir, entry.Name()))
		}
	}
	if len(logs) == 0 {
		return lost(walDir, "holds no log")
	}
	return checkNotEmpty(append(logs, e.databaseFile())...)
}

func checkNotEmpty(paths ...string) error {
	for _, path := range paths {
		info, err := os.Stat(path)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return lost(path, "is missing")
		case err != nil:
			return err
		case info.Size() == 0:
			return lost(path, "is empty")
		}
	}
	return nil
}

func lost(path, how string) error {
	return fmt.Errorf("%s %s, but this controller has held a cluster, and starting would replace that with an empty one; "+
		"mount the disk or put the files back, or run `atoll reset` to start anew", path, how)
}
