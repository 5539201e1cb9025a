package health

import (
	"maps"
	"slices"
)

// Troubled names the components whose last probe failed, in order.
func (h History) Troubled() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(h.Probes)), func(name string) bool { return h.Complaint(name) == "" })
}

// Complaint is what a component's last probe said against it.
func (h History) Complaint(name string) string {
	if probes := h.Probes[name]; len(probes) > 0 {
		return probes[len(probes)-1].Error
	}
	return ""
}

// Complaints has a line for each of those components that is troubled.
func (h History) Complaints(components []string) []string {
	var lines []string
	for _, name := range h.Troubled() {
		if slices.Contains(components, name) {
			lines = append(lines, name+": "+h.Complaint(name))
		}
	}
	return lines
}
