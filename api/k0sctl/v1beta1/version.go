package v1beta1

import "strings"

// ExactVersion returns Version if it names a release of atoll, which the
// executable must then match. For any other it returns "".
func (k K0s) ExactVersion() string {
	if strings.Contains(k.Version, "+atoll.") {
		return k.Version
	}
	return ""
}
