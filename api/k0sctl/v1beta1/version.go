package v1beta1

import (
	"regexp"
	"strings"
)

// ExactVersion returns Version if it names a release of atoll or K3s, which the
// executable must then match. For any other it returns "".
func (k K0s) ExactVersion() string {
	if strings.Contains(k.Version, "+atoll.") || strings.Contains(k.Version, "+k3s") {
		return k.Version
	}
	return ""
}

var versionForm = regexp.MustCompile(`^v(\d+\.\d+)\.\d+(-[0-9A-Za-z.-]+)?(\+(k0s\.|atoll\.|k3s)\d+)?$`)

func (c *checker) checkVersion() {
	const at = "spec.k0s.version"
	k0s := &c.cluster.Spec.K0s
	if k0s.VersionChannel != "" {
		c.oneOf("spec.k0s.versionChannel", k0s.VersionChannel, "stable", "latest")
		c.notice("spec.k0s.versionChannel", "has no effect: atoll looks up no releases")
	}
	if k0s.Version == "" {
		return
	}
	written := k0s.Version
	k0s.Version = "v" + strings.TrimPrefix(strings.TrimSpace(written), "v")
	switch match, ours := versionForm.FindStringSubmatch(k0s.Version), c.around.KubernetesMinor; {
	case c.cluster.Spec.Distribution == K3s && (match == nil || match[4] != "k3s"):
		c.invalid(at, "%s is no version of K3s; write one such as v1.34.5+k3s1, or remove the key", quote(written))
	case match != nil && match[4] == "k3s" && c.cluster.Spec.Distribution != K3s:
		c.invalid(at, "%s is a version of K3s; write \"distribution: k3s\" in spec", quote(written))
	case match == nil:
		c.invalid(at, "%s is not a version; write what `atoll version` prints, or remove the key", quote(written))
	case k0s.ExactVersion() != "":
	case ours != "" && match[1] != ours:
		c.invalid(at, "asks for Kubernetes %s, and this atoll has %s; use an atoll for %[1]s, or write what `atoll version` prints", match[1], ours)
	default:
		c.notice(at, "%s is taken as Kubernetes %s; the hosts run atoll, with the patch release that it has", k0s.Version, match[1])
	}
}
