package v1beta1

import (
	"net/netip"
	slashed "path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"atoll.dev/atoll/api/yamldoc"
)

type path = yamldoc.Path

// checker applies the rules to a decoded spec. Where a file leaves something
// implied, it also completes the spec.
type checker struct {
	node  yamldoc.Node
	spec  *ClusterSpec
	gates []Gate
}

func (c *checker) run() {
	c.spec.fillItemDefaults()
	c.checkAPI()
	c.checkStorage()
	c.checkArgs("spec.controllerManager", c.spec.ControllerManager.Args)
	c.checkArgs("spec.scheduler", c.spec.Scheduler.Args)
	c.checkNetwork()
	c.checkRanges()
	c.checkFamilies()
	c.checkKubeProxy()
	c.checkNodeLocalBalancing()
	c.checkControlPlaneBalancing()
	c.checkPorts()
	c.checkWorkerProfiles()
	c.checkFeatureGates()
	c.checkUsers()
	c.checkPatches("spec.metricsServer.patches", c.spec.MetricsServer.Patches)
	c.checkExtensions()
	c.checkImages()
	c.checkBackup()
	c.checkLoadBalancer()
	c.checkLocalStorage()
	c.notePatchTargets()
	c.noteIneffective()
}

func (c *checker) invalid(at path, format string, args ...any) {
	c.node.Report(yamldoc.Invalid, at, format, args...)
}

func (c *checker) notice(at path, format string, args ...any) {
	c.node.Report(Notice, at, format, args...)
}

// blame picks the setting that the user wrote out of two that conflict.
func (c *checker) blame(first, second path) (written, other path) {
	if !c.node.Has(first) && c.node.Has(second) {
		return second, first
	}
	return first, second
}

// quote shows a value in a message, unless it may hold a password.
func quote(value string) string {
	const longest = 80
	if len(value) > longest || strings.Contains(value, "@") || secretWord.MatchString(value) {
		return "the value"
	}
	return strconv.Quote(value)
}

func (c *checker) required(at path, value, what string) bool {
	if strings.TrimSpace(value) == "" {
		c.invalid(at, "is required; give %s", what)
		return false
	}
	return true
}

func oneOf[T ~string](c *checker, at path, value T, allowed ...T) bool {
	if slices.Contains(allowed, value) {
		return true
	}
	names := make([]string, len(allowed))
	for i, name := range allowed {
		names[i] = string(name)
	}
	if meant, similar := yamldoc.Nearest(string(value), names); similar {
		c.invalid(at, "%s is not known; did you mean %q?", quote(string(value)), meant)
	} else {
		c.invalid(at, "%s is not known; use one of %s", quote(string(value)), strings.Join(names, ", "))
	}
	return false
}

func emptyOrOneOf[T ~string](c *checker, at path, value T, allowed ...T) bool {
	return value == "" || oneOf(c, at, value, allowed...)
}

func (c *checker) between(at path, value, least, most int) bool {
	if value < least || value > most {
		c.invalid(at, "%d is out of range; use %d to %d", value, least, most)
		return false
	}
	return true
}

// unique reports a value that an earlier item of the same list has too.
func (c *checker) unique(seen map[string]path, at path, value string) {
	if first, taken := seen[value]; taken {
		c.invalid(at, "%s is already used by %s; give each its own", quote(value), first)
	} else if value != "" {
		seen[value] = at
	}
}

func (c *checker) absolutePath(at path, file string) {
	if file != "" && !slashed.IsAbs(file) {
		c.invalid(at, `%s is not an absolute path; start it with "/"`, quote(file))
	}
}

// hostIP checks for an address that one host can have.
func (c *checker) hostIP(at path, text string) {
	addr, err := netip.ParseAddr(text)
	switch {
	case err != nil || addr.Zone() != "" || addr.Is4In6():
		c.invalid(at, "%s is not an IP address; write one such as 192.0.2.10, without a port or prefix length", quote(text))
	case addr.IsUnspecified() || addr.IsMulticast():
		c.invalid(at, "%s is not the address of one host; give one that other hosts can reach, or remove the key", addr)
	}
}

// Host names may have capitals and underscores, unlike Kubernetes names.
var (
	hostName    = regexp.MustCompile(`^(\w([\w-]{0,61}\w)?\.)*\w([\w-]{0,61}\w)?\.?$`)
	numericName = regexp.MustCompile(`(^|\.)\d+\.?$`)
)

// isHostName is false for mistyped addresses such as 10.0.0.256.
func isHostName(text string) bool {
	return len(text) <= 253 && hostName.MatchString(text) && !numericName.MatchString(text)
}

func isIP(text string) bool {
	addr, err := netip.ParseAddr(text)
	return err == nil && addr.Zone() == ""
}
