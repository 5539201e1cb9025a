package v1beta1

import (
	"slices"
	"strconv"
	"strings"

	"atoll.dev/atoll/api/yamldoc"
)

func (c hostChecker) flagAt(f flag) yamldoc.Path { return c.at("installFlags").Index(f.item) }

// foldFlags checks installFlags, and moves what they say into the host's fields.
func (c hostChecker) foldFlags() {
	h := c.host
	all := parseFlags(h.InstallFlags, func(item int, err error) { c.invalid(c.flagAt(flag{item: item}), "%v", err) })
	for _, f := range all {
		c.checkFlag(f)
	}
	c.foldRole(all)
	if f, given := all.last(flagNoTaints); given {
		h.NoTaints = f.on()
	}
	if f, given := all.last(flagDataDir); given {
		c.override(f, "dataDir", &h.DataDir, c.directory(c.flagAt(f), f.value))
	}
	if f, given := all.last(flagKubeletRootDir); given {
		c.override(f, "kubeletRootDir", &h.KubeletRootDir, c.directory(c.flagAt(f), f.value))
	}
	if f, given := all.last(flagDynamicConfig); given && h.IsController() {
		if !f.on() && c.cluster.Spec.K0s.DynamicConfig {
			c.invalid(c.flagAt(f), "turns off the dynamic config that the cluster has on; all controllers must agree, so remove one of the two")
		}
		c.cluster.Spec.K0s.DynamicConfig = c.cluster.Spec.K0s.DynamicConfig || f.on()
	}
	if f, given := all.last(flagKubeletArgs); given {
		c.foldKubeletArgs(f, all)
	}
}

func (c hostChecker) checkFlag(f flag) {
	at := c.flagAt(f)
	c.oneLine(at, f.value)
	if slices.Contains([]string{flagConfig, flagDynamicConfig}, f.name) && c.host.Role == RoleWorker {
		c.invalid(at, "--%s is for controllers; remove it from this worker", f.name)
	}
	switch f.name {
	case flagSingle, flagEnableWorker, flagNoTaints, flagDynamicConfig:
		if _, err := strconv.ParseBool(f.value); f.hasValue && err != nil {
			c.invalid(at, "--%s is a switch; write it alone, or with =true or =false", f.name)
		}
	case flagDataDir, flagKubeletRootDir, flagConfig, flagTokenFile:
		if f.value == "" {
			c.invalid(at, "--%s needs a path; write --%[1]s=/PATH", f.name)
		}
		c.absolute(at, f.value)
	case flagEnv:
		name, _, _ := strings.Cut(f.value, "=")
		c.checkVariable(at, name, "")
	case flagKubeletArgs:
		if _, err := splitWords(f.value); err != nil {
			c.invalid(at, "--%s %v", f.name, err)
		}
	case flagForce, flagStart:
		c.notice(at, "--%s has no effect: apply installs and starts the service when it has to", f.name)
	}
}

func (c hostChecker) foldRole(all flags) {
	h := c.host
	for _, name := range []string{flagEnableWorker, flagSingle} {
		f, given := all.last(name)
		role := h.Role
		switch {
		case !given:
		case name == flagSingle && f.on():
			role = RoleSingle
		case name == flagSingle && role == RoleSingle, name == flagEnableWorker && !f.on() && role == RoleControllerWorker:
			role = RoleController
		case name == flagEnableWorker && f.on() && role != RoleSingle:
			role = RoleControllerWorker
		}
		if role != h.Role {
			c.notice(c.flagAt(f), "--%s makes this host's role %s; write that as its role", name, role)
			h.Role = role
		}
	}
}

func (c hostChecker) override(f flag, key string, field *string, value string) {
	if *field != "" && *field != value {
		c.notice(c.at(key), "has no effect: --%s in installFlags replaces it", f.name)
	}
	*field = value
}

func (c hostChecker) foldKubeletArgs(f flag, all flags) {
	h, at := c.host, c.flagAt(f)
	if name, given := all.kubeletValue(kubeletHostname); given {
		c.override(f, "hostname", &h.Hostname, c.nodeName(at, name))
	}
	switch text, given := all.kubeletValue(kubeletNodeIP); {
	case !given:
	case !h.NodeIP().IsValid():
		c.invalid(at, "--%s: %s is not an address that other hosts can reach; write one such as 192.0.2.10, or with dual stack 192.0.2.10,2001:db8::10", kubeletNodeIP, quote(text))
	case h.PrivateAddress != "" && h.PrivateAddress != h.NodeIP().String():
		c.invalid(at, "--%s is %s and privateAddress is %s, but a host has one address in the cluster; remove one of them", kubeletNodeIP, text, h.PrivateAddress)
	}
}

// checkInstallArgs lets the install command judge the flags that it will get.
func (c *checker) checkInstallArgs() {
	check := c.around.CheckInstallArgs
	if check == nil || c.cluster.Spec.Distribution == K3s {
		return
	}
	report := func(at yamldoc.Path, err error) {
		for line := range strings.Lines(err.Error()) {
			c.invalid(at, "%s", strings.TrimSpace(line))
		}
	}
	for _, h := range c.cluster.Spec.Hosts {
		if known := h.IsController() || h.Role == RoleWorker; !known || len(h.InstallFlags) == 0 {
			continue
		}
		if err := check(h.InstallArgs(InstallOptions{})); err != nil {
			report(h.Path().Key("installFlags"), err)
		}
	}
	if c.cluster.Spec.K0s.DynamicConfig {
		if err := check(Host{Role: RoleController}.InstallArgs(InstallOptions{DynamicConfig: true})); err != nil {
			report(c.dynamicConfigSource(), err)
		}
	}
}

func (c *checker) dynamicConfigSource() yamldoc.Path {
	for _, h := range c.cluster.Spec.Hosts {
		if f, _ := h.flags().last(flagDynamicConfig); f.on() {
			return h.Path().Key("installFlags").Index(f.item)
		}
	}
	return "spec.k0s.dynamicConfig"
}
