package v1beta1

import (
	"fmt"
	"strconv"
	"strings"
)

// Gate is one of atoll's own feature gates, given with --feature-gates. It is
// not a Kubernetes feature gate; those are in the config.
type Gate string

// IPv6SingleStack makes a config with only IPv6 ranges valid.
const IPv6SingleStack Gate = "IPv6SingleStack"

// ParseGates reads a "Name=bool,..." flag and returns the gates that are on.
func ParseGates(flag string) ([]Gate, error) {
	var gates []Gate
	for _, setting := range strings.FieldsFunc(flag, func(r rune) bool { return r == ',' }) {
		name, value, _ := strings.Cut(setting, "=")
		if name = strings.TrimSpace(name); Gate(name) != IPv6SingleStack {
			return nil, fmt.Errorf("unknown feature gate %q; the only one is %s, and Kubernetes gates go in spec.featureGates", name, IPv6SingleStack)
		}
		on, err := strconv.ParseBool(strings.TrimSpace(value))
		if err != nil {
			return nil, fmt.Errorf("feature gate %s needs a value; write %[1]s=true or %[1]s=false", name)
		}
		gates = nil
		if on {
			gates = []Gate{IPv6SingleStack}
		}
	}
	return gates, nil
}
