package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/zstd"
	"sigs.k8s.io/yaml"
)

// list is a key that may be repeated.
type list []string

func (l *list) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		data = fmt.Appendf(nil, "[%s]", data)
	}
	*l = nil
	return json.Unmarshal(data, (*[]string)(l))
}

// config has only the keys that the stand-in can carry out.
type config struct {
	Server     string `json:"server"`
	Token      string `json:"token"`
	DataDir    string `json:"data-dir"`
	NodeName   string `json:"node-name"`
	NodeIP     string `json:"node-ip"`
	NodeLabel  list   `json:"node-label"`
	NodeTaint  list   `json:"node-taint"`
	KubeletArg list   `json:"kubelet-arg"`

	ClusterInit bool `json:"cluster-init"`
	TLSSAN      list `json:"tls-san"`
	critical

	isServer bool
}

// critical must be the same on all servers.
type critical struct {
	AgentToken    string `json:"agent-token"`
	ClusterCIDR   string `json:"cluster-cidr"`
	ServiceCIDR   string `json:"service-cidr"`
	ClusterDomain string `json:"cluster-domain"`
}

func readConfig() (c config, err error) {
	more, _ := filepath.Glob("/etc/rancher/k3s/config.yaml.d/*.yaml")
	for _, file := range append([]string{"/etc/rancher/k3s/config.yaml"}, more...) {
		text, readErr := os.ReadFile(file)
		if err := cmp.Or(readErr, yaml.UnmarshalStrict(text, &c)); err != nil {
			return c, fmt.Errorf("%s: %w", file, err)
		}
		if info, _ := os.Stat(file); strings.Contains(string(text), "token") && info.Mode()&0o077 != 0 {
			return c, breach("%s holds a token, and others can read it", file)
		}
	}
	hostname, err := os.Hostname()
	c.DataDir, c.NodeName = cmp.Or(c.DataDir, "/var/lib/rancher/k3s"), cmp.Or(c.NodeName, hostname)
	return c, err
}

func (c config) path(below string) string { return filepath.Join(c.DataDir, below) }

// inner is the real node's data directory. It lies where K3s has its programs, by which an uninstall finds the shims.
func (c config) inner() string { return c.path("data/standin") }

func (c config) hasJoined() bool {
	_, err := os.Stat(c.path("agent/client-kubelet.crt"))
	return err == nil
}

// password takes a token's secure form apart.
func password(token string) string { return token[strings.LastIndex(token, ":")+1:] }

// check holds the installation to K3s's manual.
func (c config) check() (err error) {
	demand := func(holds bool, format string, args ...any) {
		if !holds {
			err = errors.Join(err, breach(format, args...))
		}
	}
	unit, _ := os.ReadFile(map[bool]string{true: "/etc/systemd/system/k3s.service", false: "/etc/systemd/system/k3s-agent.service"}[c.isServer])
	for _, line := range []string{"Type=notify", "KillMode=process", "Delegate=yes", "Restart=always", "TimeoutStartSec=0", "After=network-online.target", "WantedBy=multi-user.target"} {
		demand(strings.Contains(string(unit), "\n"+line+"\n"), "the unit lacks %s", line)
	}
	routes, _ := os.ReadFile("/proc/net/route")
	demand(strings.Contains(string(routes), "\t00000000\t"), "there is no default route")
	demand(c.Token != "", "there is no token")
	demand(c.ClusterInit != (c.Server != ""), "it needs either cluster-init or server")
	demand(!c.ClusterInit || c.hasJoined() || !strings.HasPrefix(c.Token, "K10"), "the first server takes only a short token")
	demand(c.isServer || !c.ClusterInit && c.TLSSAN == nil && c.critical == critical{}, "an agent has keys of a server")
	// The tests' archive holds only the version that it is for.
	archives, _ := filepath.Glob(c.path("agent/images/*.tar.zst"))
	demand(len(archives) == 1, "the image archives are %q, and not one", archives)
	for _, archive := range archives {
		packed, _ := os.ReadFile(archive)
		unpacker, _ := zstd.NewReader(nil)
		text, _ := unpacker.DecodeAll(packed, nil)
		demand(string(text) == version, "%s is for %q, and the executable is %s", archive, text, version)
	}
	return err
}
