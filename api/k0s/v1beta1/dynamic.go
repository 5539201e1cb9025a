package v1beta1

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"atoll.dev/atoll/api/yamldoc"
)

// ClusterWide returns the settings that a dynamic config holds, without those that each
// controller takes from its own file. It shares lists and maps with s.
func (s ClusterSpec) ClusterWide() ClusterSpec {
	s = s.withNodeLocal(ClusterSpec{})
	// Two ports would suggest two balancers.
	if balancing := &s.Network.NodeLocalLoadBalancing; balancing.Type != BalancerTraefik {
		balancing.Traefik = NodeLocalBalancer{}
	}
	return s
}

func (s ClusterSpec) withNodeLocal(local ClusterSpec) ClusterSpec {
	s.API, s.Storage, s.InstallConfig, s.Backup = local.API, local.Storage, local.InstallConfig, local.Backup
	s.Network.ServiceCIDR, s.Network.ClusterDomain = local.Network.ServiceCIDR, local.Network.ClusterDomain
	s.Network.ControlPlaneLoadBalancing = local.Network.ControlPlaneLoadBalancing
	s.Network.PrimaryAddressFamily = local.Network.PrimaryAddressFamily
	return s
}

// nodeLocalPaths are the fields that withNodeLocal copies.
var nodeLocalPaths = []path{
	"spec.api", "spec.storage", "spec.installConfig", "spec.backup", "spec.network.serviceCIDR", "spec.network.clusterDomain",
	"spec.network.controlPlaneLoadBalancing", "spec.network.primaryAddressFamily",
}

func isNodeLocal(at path) bool {
	return slices.ContainsFunc(nodeLocalPaths, func(local path) bool { return at == local || strings.HasPrefix(string(at), string(local)+".") })
}

// WithDynamic returns what a controller with the settings s runs with under the spec of a ClusterConfig
// object, given as JSON, and the notices about that spec. The object may repeat a node-local
// or fixed setting, but not change it. An error has one line for each problem.
func (s ClusterSpec) WithDynamic(spec []byte) (ClusterSpec, []string, error) {
	fixed := ClusterSpec{Network: Network{Provider: s.Network.Provider, PodCIDR: s.Network.PodCIDR, DualStack: s.Network.DualStack}}.withNodeLocal(s)
	base, err := json.Marshal(fixed)
	if err != nil {
		return s, nil, err
	}
	document, err := json.Marshal(map[string]json.RawMessage{"spec": overlay(base, spec)})
	if err != nil {
		return s, nil, err
	}
	// Lines mean nothing in an object.
	describe := func(f Finding) string { return strings.TrimPrefix(string(f.Path)+": "+f.Message, ": ") }
	config, findings, err := Parse("", document, IPv6SingleStack) // The ranges are the file's, which has passed the gate.
	var invalid *yamldoc.Error
	if errors.As(err, &invalid) {
		findings = append(invalid.Problems, findings...)
	} else if err != nil {
		return s, nil, err
	}
	var notices []string
	var problems []error
	for _, finding := range findings {
		if finding.Kind != Notice {
			problems = append(problems, errors.New(describe(finding)))
		} else if !isNodeLocal(finding.Path) {
			notices = append(notices, describe(finding))
		}
	}
	if config != nil {
		problems = append(problems, s.checkUnchanged(config.Spec)...)
	}
	if len(problems) > 0 {
		return s, nil, errors.Join(problems...)
	}
	return config.Spec.withNodeLocal(s), notices, nil
}

func (s ClusterSpec) checkUnchanged(next ClusterSpec) (problems []error) {
	const cannotChange = "%s: cannot change in a cluster that exists; set it back to %s"
	if next.Network.PodPrefix() != s.Network.PodPrefix() {
		problems = append(problems, fmt.Errorf(cannotChange, "spec.network.podCIDR", s.Network.PodCIDR))
	}
	if next.Network.DualShape() != s.Network.DualShape() {
		problems = append(problems, fmt.Errorf(cannotChange, "spec.network.dualStack", s.Network.DualShape()))
	}
	if next.Network.Provider != s.Network.Provider {
		problems = append(problems, fmt.Errorf(cannotChange, "spec.network.provider", s.Network.Provider))
	}
	// An empty family is that of the ranges, which validation has compared with the given one.
	if s.Network.PrimaryAddressFamily == "" {
		next.Network.PrimaryAddressFamily = ""
	}
	for _, at := range nodeLocalPaths {
		if next.valueAt(at) != s.valueAt(at) {
			problems = append(problems, fmt.Errorf("%s: is set in each controller's own file, which says otherwise; remove it from the object", at))
		}
	}
	return problems
}

// valueAt returns a field as JSON.
func (s ClusterSpec) valueAt(at path) string {
	value, _ := json.Marshal(s)
	for key := range strings.SplitSeq(strings.TrimPrefix(string(at), "spec."), ".") {
		value = fields(value)[key]
	}
	return string(value)
}

// fields returns nil for anything but an object.
func fields(value json.RawMessage) (object map[string]json.RawMessage) {
	if json.Unmarshal(value, &object) != nil {
		return nil
	}
	return object
}

// overlay lays top over base, key by key and in any case, as Parse reads keys. Null keeps what is there.
func overlay(base, top json.RawMessage) json.RawMessage {
	if len(top) == 0 || string(top) == "null" {
		return base
	}
	merged, changes := fields(base), fields(top)
	if merged == nil || changes == nil {
		return top
	}
	for _, known := range slices.Collect(maps.Keys(merged)) {
		for _, key := range slices.Sorted(maps.Keys(changes)) {
			if strings.EqualFold(key, known) {
				changes[key] = overlay(merged[known], changes[key])
				delete(merged, known)
				break
			}
		}
	}
	maps.Copy(merged, changes)
	data, _ := json.Marshal(merged)
	return data
}
