package v1beta1

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	k0s "atoll.dev/atoll/api/k0s/v1beta1"
)

// InstallOptions are the facts about a host that the file does not have.
type InstallOptions struct {
	// Address is the host's address in the cluster.
	Address netip.Addr
	// Joins is false for the controller that founds the cluster.
	Joins         bool
	DynamicConfig bool
}

// ownFlags are written by InstallArgs from the host's fields, or left to the caller.
var ownFlags = []string{
	flagSingle, flagEnableWorker, flagNoTaints, flagDataDir, flagKubeletRootDir,
	flagConfig, flagTokenFile, flagDynamicConfig, flagKubeletArgs, flagForce, flagStart,
}

// InstallArgs returns the words that follow "atoll install", the role first.
// Each flag is one word, --name=value or a bare --name, and they are sorted by name.
// Environment is not among them.
func (h Host) InstallArgs(o InstallOptions) []string {
	all := slices.DeleteFunc(h.flags(), func(f flag) bool { return slices.Contains(ownFlags, f.name) })
	add := func(wanted bool, name, value string) {
		if wanted && value != "" {
			all = append(all, flag{name: name, value: value, hasValue: true})
		}
	}
	add(h.Role == RoleSingle, flagSingle, "true")
	add(h.Role == RoleControllerWorker, flagEnableWorker, "true")
	add(h.Role == RoleControllerWorker && h.NoTaints, flagNoTaints, "true")
	add(h.IsController(), flagConfig, h.ConfigPath())
	add(h.IsController() && o.DynamicConfig, flagDynamicConfig, "true")
	add(o.Joins, flagTokenFile, h.TokenPath())
	add(true, flagDataDir, cmp.Or(h.DataDir, DefaultDataDir))
	add(true, flagKubeletRootDir, h.KubeletRootDir)
	add(true, flagKubeletArgs, h.kubeletArgs(o.Address))
	slices.SortStableFunc(all, func(a, b flag) int { return cmp.Compare(a.name, b.name) })

	args := []string{string(RoleWorker)}
	if h.IsController() {
		args[0] = string(RoleController)
	}
	for _, f := range all {
		args = append(args, f.String())
	}
	return args
}

// kubeletArgs keeps the user's text as it is, and adds what it does not set.
// A controller without pods takes its name from there too.
func (h Host) kubeletArgs(address netip.Addr) string {
	given := h.flags()
	args := given.kubeletArgs()
	if _, set := given.kubeletValue(kubeletHostname); !set && h.Hostname != "" {
		args += " --" + kubeletHostname + "=" + h.Hostname
	}
	// A cloud provider assigns the node's addresses.
	cloud, _ := given.last(flagCloudProvider)
	if _, set := given.kubeletValue(kubeletNodeIP); !set && address.IsValid() && h.RunsPods() && !cloud.on() {
		args += " --" + kubeletNodeIP + "=" + address.String()
	}
	return strings.TrimSpace(args)
}

// ConfigPath returns where a controller's k0s.yaml goes.
func (h Host) ConfigPath() string {
	if h.k3s {
		return k3sClusterConfigPath
	}
	f, _ := h.flags().last(flagConfig)
	return cmp.Or(f.value, DefaultConfigPath)
}

// TokenPath returns where the host's join token goes.
func (h Host) TokenPath() string {
	f, _ := h.flags().last(flagTokenFile)
	return cmp.Or(f.value, DefaultTokenPath)
}

// NodeIP returns the first address in the user's own --node-ip. It is not valid if there is none.
func (h Host) NodeIP() netip.Addr {
	text, _ := h.flags().kubeletValue(kubeletNodeIP)
	if addr, _, ok := k0s.ParseNodeIP(text); ok {
		return addr
	}
	return netip.Addr{}
}
