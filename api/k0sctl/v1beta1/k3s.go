package v1beta1

import (
	"cmp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"atoll.dev/atoll/api/yamldoc"
)

// Distribution is what a cluster's hosts run.
type Distribution string

// The distributions.
const (
	Atoll Distribution = "atoll"
	K3s   Distribution = "k3s"
)

// Where K3s goes unless the file says otherwise.
const (
	K3sDataDir     = "/var/lib/rancher/k3s"
	K3sInstallPath = "/usr/local/bin/k3s"

	// k3sClusterConfigPath is read by atoll alone.
	k3sClusterConfigPath = "/etc/rancher/k3s/atoll.yaml"
)

// k3sSettings are the parts of a k0s.yaml that carry over to K3s.
var k3sSettings = []string{
	"apiVersion", "kind", "metadata", "spec.api.sans", "spec.api.extraArgs", "spec.network.podCIDR", "spec.network.serviceCIDR",
	"spec.network.clusterDomain", "spec.network.controlPlaneLoadBalancing",
}

// k3sOwnFlags are written from other fields, or would bypass them. Each has what to use instead.
var k3sOwnFlags = map[string]string{
	"token": "", flagTokenFile: "", "agent-token": "", "agent-token-file": "", "server": "", "cluster-init": "", "cluster-reset": "",
	flagConfig: "", "datastore-endpoint": "", "disable-agent": "", "disable-etcd": "", "disable-apiserver": "", "https-listen-port": "",
	"write-kubeconfig": "", "bind-address": "", "with-node-id": "", flagDynamicConfig: "",
	"node-name": "hostname", "node-ip": "privateAddress", flagDataDir: "dataDir", flagEnv: "environment",
	flagSingle: "role", flagEnableWorker: "role", flagNoTaints: "noTaints", flagKubeletArgs: "--kubelet-arg", flagKubeletRootDir: "--kubelet-arg",
	"cluster-cidr": "podCIDR", "service-cidr": "serviceCIDR", "cluster-domain": "clusterDomain",
}

// k3sCommonFlags are those that K3s compares among its servers. It does not start on one that differs.
var k3sCommonFlags = []string{
	"cluster-dns", "flannel-backend", "flannel-external-ip", "flannel-ipv6-masq", "secrets-encryption", "secrets-encryption-provider",
	"egress-selector-mode", "embedded-registry", "disable-cloud-controller", "disable-helm-controller", "disable-network-policy",
}

// K3sCommonFlags returns those of a server's flags that all the others must have too, in one spelling.
func (h Host) K3sCommonFlags() string {
	var words []string
	for _, word := range h.Flags() {
		switch name, value, _ := strings.Cut(strings.TrimPrefix(word, "--"), "="); {
		case name == "disable" && slices.Contains(strings.Split(value, ","), "servicelb"):
			words = append(words, "--disable=servicelb")
		case slices.Contains(k3sCommonFlags, name) && value != "false":
			words = append(words, strings.TrimSuffix(word, "=true"))
		}
	}
	slices.Sort(words)
	return strings.Join(slices.Compact(words), " ")
}

func (c *checker) checkK3sServers() {
	servers := slices.DeleteFunc(slices.Clone(c.cluster.Spec.Hosts), func(h Host) bool { return !h.k3s || !h.IsController() || h.Reset })
	for _, h := range servers {
		if own, first := h.K3sCommonFlags(), servers[0].K3sCommonFlags(); own != first {
			c.invalid(h.Path().Key("installFlags"), "K3s needs these flags alike on all servers, and here they are %q and on the first %q; make them the same", own, first)
		}
	}
}

func (c *checker) checkDistribution(config Config) {
	spec := c.cluster.Spec
	if spec.Distribution != "" {
		c.oneOf("spec.distribution", string(spec.Distribution), string(Atoll), string(K3s))
	}
	if spec.Distribution != K3s {
		return
	}
	if spec.K0s.DynamicConfig {
		c.invalid("spec.k0s.dynamicConfig", "K3s has no dynamic config; remove the key")
	}
	if config.Written != nil {
		refuseBeyondK3s(config.Written, config.Written.Tree(), "")
	}
}

func refuseBeyondK3s(config *yamldoc.Node, section *yaml.Node, above string) {
	for pair := range slices.Chunk(section.Content, 2) {
		switch path := above + pair[0].Value; {
		case slices.ContainsFunc(k3sSettings, func(s string) bool { return strings.EqualFold(s, path) }):
		case pair[1].Kind == yaml.MappingNode:
			refuseBeyondK3s(config, pair[1], path+".")
		default:
			config.Report(yamldoc.Invalid, yamldoc.Path(path), "does not carry over to K3s; remove it, and give K3s's own flag in installFlags")
		}
	}
}

func (c hostChecker) checkK3sHost() {
	h := c.host
	h.DataDir, h.K0sInstallPath = cmp.Or(h.DataDir, K3sDataDir), cmp.Or(h.K0sInstallPath, K3sInstallPath)
	if h.Role == RoleController {
		c.invalid(c.at("role"), "each server of K3s is also a node; write controller+worker, whose taint keeps other pods off")
	}
	if h.KubeletRootDir != "" {
		c.invalid(c.at("kubeletRootDir"), "is not carried out for K3s; remove it")
	}
	for _, f := range h.flags() {
		if instead, own := k3sOwnFlags[f.name]; own && instead != "" {
			c.invalid(c.flagAt(f), "--%s is not for K3s's installFlags; use %s", f.name, instead)
		} else if own {
			c.invalid(c.flagAt(f), "--%s would take the cluster out of apply's hands; remove it", f.name)
		}
	}
}

// Flags returns installFlags with one word for each: --name=value, or a bare --name.
func (h Host) Flags() (words []string) {
	for _, f := range h.flags() {
		words = append(words, f.String())
	}
	return words
}
