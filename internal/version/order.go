package version

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	kubeversion "k8s.io/apimachinery/pkg/util/version"
)

const releaseMark = "+atoll."

var form = regexp.MustCompile(`^v?(\d+\.\d+\.\d+(?:-[0-9A-Za-z.-]+)?)\+atoll\.(\d{1,9})$`)

// Number is a version of atoll. The zero value is an unknown one, which is older than all.
type Number struct {
	kubernetes *kubeversion.Version
	release    int
	// mark stands between the two.
	mark string
}

// Parse reads a version such as v1.37.2+atoll.0.
func Parse(text string) (Number, error) {
	if parts := form.FindStringSubmatch(text); parts != nil {
		if kubernetes, err := kubeversion.ParseSemantic(parts[1]); err == nil {
			release, err := strconv.Atoi(parts[2])
			return Number{kubernetes, release, releaseMark}, err
		}
	}
	if strings.Contains(text, "+k0s") {
		return Number{}, fmt.Errorf("%.60s is a version of k0s, which is never installed; name one of atoll, such as %s", text, Atoll())
	}
	return Number{}, fmt.Errorf("%.60q is no version of atoll; write it as `atoll version` does, such as %s", text, Atoll())
}

// Known is false for the zero value.
func (n Number) Known() bool { return n.kubernetes != nil }

func (n Number) String() string {
	if !n.Known() {
		return unknown
	}
	return fmt.Sprintf("v%s%s%d", n.kubernetes, n.mark, n.release)
}

// Minor is the 37 of v1.37.2.
func (n Number) Minor() int { return int(n.kubernetes.Minor()) }

// Compare orders by the Kubernetes version, and then by atoll's release.
func (n Number) Compare(other Number) int {
	return cmp.Or(n.compareKubernetes(other), cmp.Compare(n.release, other.release))
}

func (n Number) compareKubernetes(other Number) int {
	switch {
	case n.Known() && (!other.Known() || n.kubernetes.GreaterThan(other.kubernetes)):
		return 1
	case other.Known() && (!n.Known() || n.kubernetes.LessThan(other.kubernetes)):
		return -1
	}
	return 0
}

// CheckStep refuses a downgrade and a skipped minor version. Nothing can be said against an unknown version.
func CheckStep(from, to Number) error {
	switch {
	case !from.Known() || !to.Known():
	case to.Compare(from) < 0:
		return fmt.Errorf("it runs %s, and the executable is the older %s; use one that is at least as new", from, to)
	case to.kubernetes.Major() != from.kubernetes.Major() || to.Minor() > from.Minor()+1:
		return fmt.Errorf("it runs %s, and %s would skip a Kubernetes release; go through each minor version", from, to)
	}
	return nil
}

// CheckSkew refuses a kubelet that would be newer than a controller's API server.
func CheckSkew(node, controller Number, controllerName string) error {
	if controller.Known() && node.compareKubernetes(controller) > 0 {
		return fmt.Errorf("%s is newer than the %s of the controller %s; update all controllers first", node, controller, controllerName)
	}
	return nil
}
