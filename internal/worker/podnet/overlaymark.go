package podnet

// These tell the VXLAN packets between nodes from any others.
const (
	OverlayPort = vxlanPort
	OverlayID   = vxlanID
)
