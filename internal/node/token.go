package node

import (
	"fmt"

	"atoll.dev/atoll/internal/pki"
)

// checkUnusedToken says so when a host that is in one cluster is given a token of another. It ends nothing:
// a host must come back whatever its token file holds, and tools overwrite that file after a join.
func (d *daemon) checkUnusedToken() {
	if d.Token == nil {
		return
	}
	t, err := d.Token()
	if err != nil {
		return
	}
	own, _ := pki.Read(pki.PairIn(d.Worker.Paths.PKI(), "ca").Cert)
	if theirs, ours := pki.ClusterID(t.CA), pki.ClusterID(own); theirs != "" && ours != "" && ours != theirs {
		d.group.Health.Report("join-token", fmt.Errorf(
			"the %s is for another cluster than the one this host is in, and was not used; to move the host, run `atoll reset` and start it again", t))
	}
}
