//go:build linux

package preflight

import (
	"compress/gzip"
	"fmt"
	"io"
	"strings"
	"sync"
)

// feature is a part of the kernel that may be a module.
type feature struct {
	name, module, option string
	// sign is a file that exists while the feature is active, for one that is built in and has no entry in /sys/module.
	sign    string
	purpose string
	without Category
}

var kernelFeatures = []feature{
	{"OverlayFS", "overlay", "OVERLAY_FS", "", "container images need it", Rejected},
	{"Bridges", "bridge", "BRIDGE", "/proc/sys/net/bridge", "the pod network needs it", Rejected},
	{"Virtual Ethernet pairs", "veth", "VETH", "", "the pod network needs it", Rejected},
	{"VXLAN", "vxlan", "VXLAN", "", "pods need it to reach nodes on other network segments", Warning},
	{"Bridge netfilter", "br_netfilter", "BRIDGE_NETFILTER", "/proc/sys/net/bridge", "Services need it between pods of one node", Warning},
	{"nftables", "nf_tables", "NF_TABLES", "", "the pod network needs it", Rejected},
	{"Connection tracking", "nf_conntrack", "NF_CONNTRACK", "/proc/sys/net/netfilter/nf_conntrack_max", "Services need it", Rejected},
}

// kernelFiles are read only when the running kernel gives no answer. Each is "" if the host lacks it.
type kernelFiles struct {
	builtIn, loadable, config func() string
}

func (h host) features() []Result {
	modules := "/lib/modules/" + h.release
	files := kernelFiles{
		builtIn:  sync.OnceValue(func() string { return h.read(modules + "/modules.builtin") }),
		loadable: sync.OnceValue(func() string { return h.read(modules + "/modules.dep") }),
		config:   sync.OnceValue(h.kernelConfig),
	}
	results := make([]Result, len(kernelFeatures))
	for i, f := range kernelFeatures {
		results[i] = h.feature(f, files)
	}
	return results
}

func (h host) feature(f feature, files kernelFiles) Result {
	found := func(prop string) Result { return passed("kernel/"+f.module, f.name, prop) }
	file, option := "/"+f.module+".ko", "CONFIG_"+f.option
	switch {
	case h.exists("/sys/module/"+f.module) || f.sign != "" && h.exists(f.sign) || strings.Contains(h.read("/proc/filesystems"), "\t"+f.module+"\n"):
		return found("active")
	case strings.Contains(files.builtIn(), file):
		return found("built in")
	case strings.Contains(files.loadable(), file):
		return found("module")
	case strings.Contains(files.config(), "\n"+option+"=y"):
		return found("built in")
	case strings.Contains(files.config(), "\n"+option+"=m"):
		return found("module not found").as(Warning, fmt.Sprintf(
			"%s; install the modules of kernel %s, or run `modprobe %s` outside if this host is a container", f.purpose, h.release, f.module))
	case files.config() == "":
		return found("unknown").as(Warning, fmt.Sprintf(
			"%s, and the host has no kernel configuration to tell; check with `modprobe %s`", f.purpose, f.module))
	}
	return found("missing").as(f.without, fmt.Sprintf("%s; use a kernel built with %s", f.purpose, option))
}

// kernelConfig returns "" unless it is read whole, since an option's absence is grounds for a rejection.
func (h host) kernelConfig() string {
	if unzip, err := gzip.NewReader(strings.NewReader(h.read("/proc/config.gz"))); err == nil {
		if config, err := io.ReadAll(unzip); err == nil {
			return string(config)
		}
	}
	if config := h.read("/boot/config-" + h.release); config != "" {
		return config
	}
	return h.read("/lib/modules/" + h.release + "/config")
}
