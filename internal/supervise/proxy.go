package supervise

import (
	"cmp"
	"os"
	"slices"
	"strings"
)

// NoProxy returns the variable that keeps a Kubernetes program's calls to nodes, pods and
// Services away from the site's HTTP proxy, or nothing when it inherits no proxy.
// Those calls go to addresses, and which those are changes while the program runs.
// Names outside the cluster, such as an identity provider's, still take the proxy.
func NoProxy(component string) []string {
	inherited := func(name string) string {
		return cmp.Or(getenv(component, name), getenv(component, strings.ToLower(name)))
	}
	if inherited("HTTPS_PROXY") == "" && inherited("HTTP_PROXY") == "" {
		return nil
	}
	return []string{"NO_PROXY=" + strings.TrimPrefix(inherited("NO_PROXY")+",0.0.0.0/0,::/0,.svc", ",")}
}

func getenv(component, name string) string {
	for _, entry := range slices.Backward(environment(component, os.Environ())) {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}
