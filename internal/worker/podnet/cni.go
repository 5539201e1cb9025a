package podnet

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/host/netnames"
	"atoll.dev/atoll/internal/netpolicy/attach"
)

const cniVersion = "1.0.0"

// CNI is how the runtime attaches a pod to the node's bridge.
type CNI struct {
	// Pods is the node's range of the primary family, and SecondPods that of the other, with dual stack.
	Pods, SecondPods netip.Prefix
	MTU              int
	Hairpin          bool
	// Leases is the directory that records which addresses are in use.
	Leases string
	// NoPolicyPlugin says that the runtime lacks that plugin, and so could start no pod with it.
	NoPolicyPlugin bool
}

type pluginList struct {
	CNIVersion string   `json:"cniVersion"`
	Name       string   `json:"name"`
	Plugins    []plugin `json:"plugins"`
}

type plugin struct {
	Type         string          `json:"type"`
	Capabilities map[string]bool `json:"capabilities,omitempty"`
	Backend      string          `json:"backend,omitempty"`
	Socket       string          `json:"socket,omitempty"`

	Bridge           string `json:"bridge,omitempty"`
	IsDefaultGateway bool   `json:"isDefaultGateway,omitempty"`
	HairpinMode      bool   `json:"hairpinMode,omitempty"`
	MTU              int    `json:"mtu,omitempty"`
	IPAM             *ipam  `json:"ipam,omitempty"`
}

type ipam struct {
	Type    string        `json:"type"`
	Ranges  [][]ipamRange `json:"ranges"`
	DataDir string        `json:"dataDir"`
}

type ipamRange struct {
	Subnet netip.Prefix `json:"subnet"`
}

func (c CNI) ranges() [][]ipamRange {
	if c.SecondPods.IsValid() {
		return [][]ipamRange{{{c.Pods}}, {{c.SecondPods}}}
	}
	return [][]ipamRange{{{c.Pods}}}
}

var portmap = plugin{Type: "portmap", Backend: "nftables", Capabilities: map[string]bool{"portMappings": true}}

func (c CNI) plugins() []plugin {
	chain := []plugin{{
		Type: "bridge", Bridge: netnames.Bridge, IsDefaultGateway: true, HairpinMode: c.Hairpin, MTU: c.MTU,
		IPAM: &ipam{Type: "host-local", Ranges: c.ranges(), DataDir: c.Leases},
	}}
	if !c.NoPolicyPlugin {
		chain = append(chain, plugin{Type: attach.Plugin, Socket: attach.Socket(c.Leases)})
	}
	return append(chain, portmap, plugin{Type: "bandwidth", Capabilities: map[string]bool{"bandwidth": true}})
}

// Write stores the configuration, upon which the node becomes Ready.
func (c CNI) Write() error {
	data, err := json.MarshalIndent(pluginList{CNIVersion: cniVersion, Name: netnames.Network, Plugins: c.plugins()}, "", "  ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(layout.CNIConfigDir, 0o755); err != nil {
		return err
	}
	return durable.WriteFile(layout.CNIConfig, append(data, '\n'), 0o644)
}

// CheckPrecedence names a configuration that the runtime would take instead of ours.
// Multus is meant to come first, and hands pods on to us.
func CheckPrecedence() error {
	entries, err := os.ReadDir(layout.CNIConfigDir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		name := entry.Name()
		multus, _ := filepath.Match("*multus*", name)
		if name < filepath.Base(layout.CNIConfig) && !multus && slices.Contains([]string{".conf", ".conflist", ".json"}, filepath.Ext(name)) {
			return fmt.Errorf("%s sorts before atoll's network configuration, so new pods use it instead; remove it, or set spec.network.provider to custom",
				filepath.Join(layout.CNIConfigDir, name))
		}
	}
	return nil
}

// CNIPresent reports whether our configuration is there and not empty.
func CNIPresent() bool {
	info, err := os.Stat(layout.CNIConfig)
	return err == nil && info.Size() > 0
}

// RemoveCNI makes way for the user's network plugin.
func RemoveCNI() error {
	if err := os.Remove(layout.CNIConfig); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
