package supervise

import (
	"slices"
	"strings"
)

var (
	// The join token is no child's business, and only the daemon may speak to the service manager.
	withheld = []string{"K0S_TOKEN", "NOTIFY_SOCKET", "ATOLL_TRIAL"}
	proxies  = []string{"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"}
)

// environment returns what a component inherits: <COMPONENT>_X also reaches it as X.
// os/exec keeps the last of equal names, so those come last.
func environment(component string, daemon []string) []string {
	prefix := strings.ToUpper(strings.ReplaceAll(component, "-", "_")) + "_"
	var shared, own []string
	for _, entry := range daemon {
		name, value, _ := strings.Cut(entry, "=")
		if slices.Contains(withheld, name) {
			continue
		}
		short, prefixed := strings.CutPrefix(name, prefix)
		isProxy := slices.Contains(proxies, short)
		// etcd reads its own settings from ETCD_*.
		if prefixed && short != "" && (component != "etcd" || isProxy) {
			own = append(own, short+"="+value)
		}
		if !prefixed || !isProxy {
			shared = append(shared, entry)
		}
	}
	return append(shared, own...)
}
