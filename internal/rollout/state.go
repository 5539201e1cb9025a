package rollout

import "atoll.dev/atoll/api/k0sctl/v1beta1"

// State is a host's condition in one word.
type State string

// The states.
const (
	Unreachable  State = "Unreachable"
	Foreign      State = "Foreign"
	NotInstalled State = "NotInstalled"
	Stopped      State = "Stopped"
	// Unknown is the state of a running worker while no controller can say more.
	Unknown  State = "Unknown"
	NotReady State = "NotReady"
	Cordoned State = "Cordoned"
	Ready    State = "Ready"
)

// Works reports whether a host in that state does its job.
func (s State) Works() bool { return s == Ready || s == Cordoned }

// State sums up what is known of a host.
func (f *Facts) State(h *HostFacts) State {
	node, _ := f.Cluster.node(h.Name())
	switch {
	case h.Unreachable != nil:
		return Unreachable
	case h.Installed.Foreign != "":
		return Foreign
	case !h.Installed.Running && !h.Installed.Member:
		return NotInstalled
	case !h.Installed.Running:
		return Stopped
	case h.holdsCluster() && !h.Serves:
		return NotReady
	case h.Serves && h.Installed.Role == v1beta1.RoleController:
		return Ready
	case f.Cluster == nil:
		return Unknown
	case !node.Ready:
		return NotReady
	case node.Cordoned:
		return Cordoned
	}
	return Ready
}
