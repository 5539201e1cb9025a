package controlplane

import (
	"slices"
	"strings"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/cmdline"
	"atoll.dev/atoll/internal/controlplane/revocation"
	"atoll.dev/atoll/internal/supervise"
)

// CanRevoke reports whether atoll, and not the user, says how the API server authorises requests.
func CanRevoke(api v1beta1.API) bool {
	return !slices.ContainsFunc(cmdline.Flags{}.Args(api.ExtraArgs, api.RawArgs...), func(arg string) bool {
		// The API server takes none of these beside a file.
		return strings.HasPrefix(arg, "--authorization-")
	})
}

func (p *Plane) guardAgainstRevoked(g *supervise.Group) (*revocation.Guard, error) {
	guard := &revocation.Guard{Memory: p.pki.File("revoked.json"), APIServer: p.users.apiServer, Serving: p.pki.Pair("k0s-api"), CAFile: p.pki.CA().Cert}
	if CanRevoke(p.spec.API) {
		guard.Config = p.Paths.AuthorizationConfig()
	}
	return guard, guard.Start(g)
}
