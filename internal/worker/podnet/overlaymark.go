package podnet

// OverlayPort and OverlayID tell the VXLAN packets between nodes from any others.
const OverlayPort, OverlayID = vxlanPort, vxlanID
