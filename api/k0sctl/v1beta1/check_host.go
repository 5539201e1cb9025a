package v1beta1

import (
	"cmp"
	"encoding/base64"
	"maps"
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"atoll.dev/atoll/api/yamldoc"
)

type hostChecker struct {
	*checker
	host *Host
}

func (c hostChecker) at(key string) yamldoc.Path { return c.host.Path().Key(key) }

func (c hostChecker) run() {
	h := c.host
	c.oneOf(c.at("role"), string(h.Role), string(RoleController), string(RoleControllerWorker), string(RoleSingle), string(RoleWorker))
	c.checkConnection()
	h.Hostname = c.nodeName(c.at("hostname"), h.Hostname)
	h.DataDir = c.directory(c.at("dataDir"), h.DataDir)
	h.KubeletRootDir = c.directory(c.at("kubeletRootDir"), h.KubeletRootDir)
	c.checkPrivateNetwork()
	if c.foldFlags(); h.k3s {
		c.checkK3sHost()
	}
	h.DataDir = cmp.Or(h.DataDir, DefaultDataDir)
	if h.NoTaints && h.Role == RoleController {
		c.invalid(c.at("noTaints"), `is for a controller that runs pods; write "role: controller+worker", or remove it`)
	} else if h.NoTaints && h.Role == RoleWorker {
		c.invalid(c.at("noTaints"), "is for controller+worker, as a worker has no taints to begin with; remove it")
	}
	if strings.Contains(strings.ToLower(h.OS), "windows") {
		c.invalid(c.at("os"), "Windows hosts are not supported; remove this host, or make it a Linux host")
	} else if h.OS != "" {
		c.notice(c.at("os"), "has no effect: atoll treats all distributions alike")
	}
	c.checkBinary()
	for _, name := range slices.Sorted(maps.Keys(h.Environment)) {
		c.checkVariable(c.at("environment").Key(name), name, h.Environment[name])
	}
	for i := range h.Files {
		c.checkFile(c.at("files").Index(i), &h.Files[i])
	}
	if len(h.Hooks.Connect.Before) > 0 {
		c.invalid(c.at("hooks")+".connect.before", `cannot run, as nothing reaches the host before the connection; write "after"`)
	}
}

func (c hostChecker) checkConnection() {
	h := c.host
	var given []string
	if h.SSH != nil {
		given = append(given, "ssh")
	}
	for at, hop := c.at("ssh"), h.SSH; hop != nil; at, hop = at.Key("bastion"), hop.Bastion {
		hop.Address = c.endpoint(at, hop.Address, hop.User, hop.Port)
		if fields := strings.Fields(hop.HostKey); hop.HostKey != "" && (len(fields) < 2 || !isBase64(fields[1])) {
			c.invalid(at.Key("hostKey"), `is not a public key; write its type and the key, as in "ssh-ed25519 AAAA..."`)
		}
	}
	if ssh := h.OpenSSH; ssh != nil {
		given = append(given, "openSSH")
		ssh.Address = c.endpoint(c.at("openSSH"), ssh.Address, ssh.User, ssh.Port)
		c.checkSSHOptions(c.at("openSSH").Key("options"), ssh.Options)
	}
	if h.Localhost.Enabled {
		given = append(given, "localhost")
	}
	refused := func(key yamldoc.Path) bool { return c.node.Rejected(h.Path() + "." + key) }
	switch {
	case len(given) > 1:
		c.invalid(c.at(given[1]), "the host has %s too; keep one way to reach it", given[0])
	case len(given) == 0 && !slices.ContainsFunc([]yamldoc.Path{"winRM", "ssh", "openSSH", "localhost.enabled"}, refused):
		c.invalid(h.Path(), `has no way to reach it; add "ssh: {address: ...}", openSSH or localhost`)
	}
}

func isBase64(text string) bool {
	_, err := base64.StdEncoding.DecodeString(text)
	return err == nil
}

// endpoint returns the address without the brackets that IPv6 is often given.
func (c hostChecker) endpoint(at yamldoc.Path, address, user string, port int) string {
	if strings.HasPrefix(address, "[") && strings.HasSuffix(address, "]") {
		address = address[1 : len(address)-1]
	}
	switch _, err := netip.ParseAddr(address); {
	case address == "":
		c.invalid(at.Key("address"), "is required; give the host's IP address or name")
	case err != nil && strings.ContainsAny(address, "@:/"):
		c.invalid(at.Key("address"), `must be only an IP address or a name; give the rest as "user" and "port"`)
	default:
		c.word(at.Key("address"), address)
	}
	c.word(at.Key("user"), user)
	if port < 0 || port > 65535 {
		c.invalid(at.Key("port"), "%d is out of range; use 1 to 65535", port)
	}
	return address
}

var sshOptionName = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9]*$`)

func (c hostChecker) checkSSHOptions(at yamldoc.Path, options map[string]string) {
	for _, name := range slices.Sorted(maps.Keys(options)) {
		switch value := options[name]; {
		case !sshOptionName.MatchString(name):
			c.invalid(at.Key(name), "is not the name of an ssh option; write one from ssh_config, such as ConnectTimeout")
		case value == "":
			c.invalid(at.Key(name), "has no value; give one, or remove the key")
		case strings.EqualFold(value, "true"):
			options[name] = "yes"
		case strings.EqualFold(value, "false"):
			options[name] = "no"
		default:
			c.oneLine(at.Key(name), value)
		}
	}
}

func (c hostChecker) nodeName(at yamldoc.Path, written string) string {
	name := strings.ToLower(written)
	// The name also becomes the value of the label kubernetes.io/hostname.
	if name != "" && len(validation.IsDNS1123Subdomain(name))+len(validation.IsValidLabelValue(name)) > 0 {
		c.invalid(at, `%s cannot name a node; use up to 63 letters, digits, "-" and ".", with a letter or digit at each end`, quote(written))
	} else if name != written {
		c.notice(at, "the node is named %s, as Kubernetes allows no capitals", name)
	}
	return name
}

// absolute checks a path on the host, and returns it in its shortest form.
func (c hostChecker) absolute(at yamldoc.Path, file string) string {
	if file == "" {
		return ""
	}
	if !path.IsAbs(file) {
		c.invalid(at, `%s is not an absolute path; start it with "/"`, quote(file))
	}
	c.oneLine(at, file)
	return path.Clean(file)
}

var systemDirs = []string{"/", "/bin", "/boot", "/dev", "/etc", "/home", "/lib", "/proc", "/root", "/run", "/sbin", "/sys", "/tmp", "/usr", "/usr/local", "/var", "/var/lib"}

func (c hostChecker) directory(at yamldoc.Path, dir string) string {
	if dir = c.absolute(at, dir); slices.Contains(systemDirs, dir) {
		c.invalid(at, "%s belongs to the system; name a directory for atoll alone, such as %s", dir, DefaultDataDir)
	}
	return dir
}

func (c hostChecker) checkPrivateNetwork() {
	h := c.host
	c.word(c.at("privateInterface"), h.PrivateInterface)
	if _, err := netip.ParseAddr(h.PrivateInterface); err == nil {
		c.invalid(c.at("privateInterface"), `is an address; give it as "privateAddress", or name an interface such as eth1`)
	}
	if h.PrivateAddress == "" {
		return
	}
	switch addr, err := netip.ParseAddr(h.PrivateAddress); {
	case err != nil || addr.Zone() != "" || addr.Is4In6():
		c.invalid(c.at("privateAddress"), "%s is not an IP address; write one such as 192.0.2.10, without a port or prefix length", quote(h.PrivateAddress))
	case !addr.IsGlobalUnicast():
		c.invalid(c.at("privateAddress"), "%s is not an address at which others can reach the host; give one that is, or remove the key", addr)
	default:
		h.PrivateAddress = addr.String()
	}
}

func (c hostChecker) checkBinary() {
	h := c.host
	switch {
	case h.UseExistingK0s && (h.UploadBinary || h.K0sBinaryPath != "" || h.K0sDownloadURL != ""):
		c.invalid(c.at("useExistingK0s"), "excludes uploadBinary, k0sBinaryPath and k0sDownloadURL; remove it, or remove those")
	case h.K0sBinaryPath != "" && h.K0sDownloadURL != "":
		c.invalid(c.at("k0sDownloadURL"), "the host has k0sBinaryPath too; keep one source for the executable")
	case strings.Contains(h.K0sBinaryPath, "://"):
		c.invalid(c.at("k0sBinaryPath"), `is a URL; give it as "k0sDownloadURL"`)
	case h.K0sDownloadURL != "":
		c.checkURL(c.at("k0sDownloadURL"), h.K0sDownloadURL)
	}
	if strings.HasSuffix(h.K0sInstallPath, "/") {
		c.invalid(c.at("k0sInstallPath"), "names a directory; add the file's name, as in %s", DefaultInstallPath)
	}
	h.K0sInstallPath = cmp.Or(c.absolute(c.at("k0sInstallPath"), h.K0sInstallPath), DefaultInstallPath)
}

// checkURL returns nil for a bad URL, and never shows it: it may hold a password.
func (c hostChecker) checkURL(at yamldoc.Path, text string) *url.URL {
	u, err := url.Parse(Tokens{Version: "v1", Arch: "amd64"}.Expand(text))
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		c.invalid(at, `is not an http:// or https:// URL; correct it, and write a literal "%%" as %%25`)
		return nil
	}
	return u
}

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

func (c hostChecker) checkVariable(at yamldoc.Path, name, value string) {
	if !variableName.MatchString(name) {
		c.invalid(at, `does not name a variable; use letters, digits and "_", and no digit first`)
	}
	if strings.ContainsAny(value, "\x00\r\n") {
		c.invalid(at, `holds a line break, which a service's environment cannot; write it on one line, or put it in "files"`)
	}
}
