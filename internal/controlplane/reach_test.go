package controlplane

import (
	"encoding/json"
	"fmt"
	"net"
	"testing"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/controlplane/identity"
	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/host/layout"
)

func TestCouldServe(t *testing.T) {
	listen := func() net.Listener {
		listener, err := (&net.ListenConfig{}).Listen(t.Context(), "tcp", "127.0.0.1:0")
		hosttest.Must(t, err)
		return listener
	}
	open, closed := listen(), listen()
	defer open.Close()
	hosttest.Must(t, closed.Close())
	up, down, paths := open.Addr().String(), closed.Addr().String(), layout.Paths{Data: t.TempDir()}

	for _, c := range []struct {
		peers []string
		want  bool
	}{{nil, true}, {[]string{down}, false}, {[]string{up, down}, true}, {[]string{down, down}, false}, {[]string{up, down, down, down}, false}} {
		known := knownControllers{Self: "0"}
		for i, peer := range append([]string{down}, c.peers...) {
			known.All = append(known.All, identity.Controller{Name: fmt.Sprint(i), EtcdMember: "a", EtcdPeer: "https://" + peer})
		}
		data, _ := json.Marshal(known)
		if hosttest.Write(t, paths.ControllersFile(), string(data)); CouldServe(t.Context(), paths, v1beta1.Storage{Type: v1beta1.StorageEtcd}) != c.want {
			t.Errorf("with the peers %v, of which %s is up, want %t", c.peers, up, c.want)
		}
	}
	for source, want := range map[string]bool{
		"": true, "sqlite://file:/a.db": true, "postgres://": true,
		"postgres://me:pw@" + up + "/db": true, "postgres://me:pw@" + down + "/db": false, "mysql://me:pw@tcp(" + up + ")/db": true, "mysql://me:pw@tcp(" + down + ")/db": false,
	} {
		if CouldServe(t.Context(), paths, v1beta1.Storage{Type: v1beta1.StorageKine, Kine: v1beta1.Kine{DataSource: source}}) != want {
			t.Errorf("with %q, want %t", source, want)
		}
	}
}
