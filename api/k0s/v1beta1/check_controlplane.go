package v1beta1

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

func (c *checker) checkAPI() {
	api := c.spec.API
	if api.Address != "" {
		c.hostIP("spec.api.address", api.Address)
	}
	c.checkExternalAddress("spec.api.externalAddress", api.ExternalAddress)
	c.checkExternalAddress("spec.konnectivity.externalAddress", c.spec.Konnectivity.ExternalAddress)
	for i, san := range api.SANs {
		if !isIP(san) && !isHostName(strings.TrimPrefix(san, "*.")) {
			c.invalid(path("spec.api.sans").Index(i), "%s is not an IP address or a DNS name; give one in each item, without a port", quote(san))
		}
	}
	c.checkCA("spec.api.ca", api.CA)
	c.checkArgs("spec.api", api.Args)
}

func (c *checker) checkExternalAddress(at path, address string) {
	host, port := splitHostPort(address, maxPort)
	switch {
	case address == "":
	case strings.ContainsAny(address, "/@"):
		c.invalid(at, "must not be a URL; give only the host and an optional port, such as k8s.example.com:6443")
	case port == 0:
		c.invalid(at, "%s has no valid port after the colon; use 1 to %d, or leave the port out", quote(address), maxPort)
	case isIP(host):
		c.hostIP(at, host)
	case !isHostName(host):
		c.invalid(at, "%s is not an IP address or a DNS name; write one such as 192.0.2.10 or k8s.example.com", quote(host))
	}
}

func (c *checker) checkCA(at path, ca CA) {
	if ca.ExpiresAfter.Duration <= 0 {
		c.invalid(at.Key("expiresAfter"), "must be longer than zero; write a lifetime such as 87600h")
	}
	if ca.CertificatesExpireAfter.Duration <= 0 {
		c.invalid(at.Key("certificatesExpireAfter"), "must be longer than zero; write a lifetime such as 8760h")
	}
}

var (
	flagName = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]*$`)
	// flagAndValue matches two arguments that were written as one.
	flagAndValue = regexp.MustCompile(`^--?[\w.-]+\s`)
)

func (c *checker) checkArgs(component path, args Args) {
	for _, name := range slices.Sorted(maps.Keys(args.ExtraArgs)) {
		at := component.Key("extraArgs").Key(name)
		switch {
		case strings.HasPrefix(name, "-"):
			c.invalid(at, "starts with a dash; write the flag's name without leading dashes")
		case !flagName.MatchString(name):
			c.invalid(at, `is not a flag name; write "flag-name: value" in lower case, or check the line's indentation`)
		}
	}
	for i, arg := range args.RawArgs {
		at := component.Key("rawArgs").Index(i)
		switch {
		case strings.TrimSpace(arg) == "":
			c.invalid(at, "is empty; fill it in, or remove the item")
		case flagAndValue.MatchString(arg):
			c.invalid(at, "would be passed as one argument, space included; write --flag=value")
		case i == 0 && !strings.HasPrefix(arg, "-"):
			c.invalid(at, "is not a flag; write --flag=value")
		}
	}
}

// flag returns the value that the arguments give a flag, or "".
func (a Args) flag(name string) string {
	value := a.ExtraArgs[name]
	for i, arg := range a.RawArgs {
		if given, ok := strings.CutPrefix(arg, "--"+name+"="); ok {
			value = given
		} else if arg == "--"+name && i+1 < len(a.RawArgs) {
			value = a.RawArgs[i+1]
		}
	}
	return value
}

func (a Args) empty() bool { return len(a.ExtraArgs) == 0 && len(a.RawArgs) == 0 }

var (
	gateName       = regexp.MustCompile(`^[A-Z][A-Za-z0-9]*$`)
	gateComponents = []string{ComponentAPIServer, ComponentControllerManager, ComponentScheduler, ComponentKubelet, ComponentKubeProxy}
)

func (c *checker) checkFeatureGates() {
	type use struct{ gate, component string }
	settings := map[use]bool{}
	for i, gate := range c.spec.FeatureGates {
		at := path("spec.featureGates").Index(i)
		switch {
		case !c.required(at.Key("name"), gate.Name, "the name of a Kubernetes feature gate"):
		case Gate(gate.Name) == IPv6SingleStack:
			c.invalid(at.Key("name"), "%s is not a Kubernetes gate; pass --feature-gates=%[1]s=true instead", IPv6SingleStack)
		case !gateName.MatchString(gate.Name):
			c.invalid(at.Key("name"), `%s is not the name of a gate; write one such as UserNamespacesSupport, and its value under "enabled"`, quote(gate.Name))
		case !c.node.Has(at.Key("enabled")):
			c.notice(at.Key("enabled"), `is missing, which turns the gate off; write "enabled: true" to turn it on`)
		}
		for j, component := range gate.Components {
			oneOf(c, at.Key("components").Index(j), component, gateComponents...)
		}
		for _, component := range gateComponents {
			if !gate.appliesTo(component) {
				continue
			}
			if earlier, set := settings[use{gate.Name, component}]; set && earlier != gate.Enabled {
				c.invalid(at, "an earlier item sets %s the other way; remove one, or give them different components", quote(gate.Name))
			}
			settings[use{gate.Name, component}] = gate.Enabled
		}
	}
}

var userName = regexp.MustCompile(`^[A-Za-z_][\w.-]{0,31}$`)

func (c *checker) checkUsers() {
	users := c.spec.InstallConfig.Users
	for _, user := range []struct{ key, name string }{
		{"etcdUser", users.Etcd},
		{"kineUser", users.Kine},
		{"kubeAPIserverUser", users.KubeAPIServer},
		{"kubeSchedulerUser", users.KubeScheduler},
	} {
		if !userName.MatchString(user.name) {
			c.invalid(path("spec.installConfig.users").Key(user.key),
				`%s is not a user name; use up to 32 letters, digits, "-" and "_", starting with a letter`, quote(user.name))
		}
	}
}
