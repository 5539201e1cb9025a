package identity

import (
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"

	"atoll.dev/atoll/internal/host/hosttest"
)

func TestNodeFromK0sIsTakenOverOnce(t *testing.T) {
	policy := Policy{
		Records:    Records{Pins: []Pin{{Name: "w1", Registered: true, FromK0s: true}}},
		NodeExists: sets.New("w1").Has, UnderK0s: sets.New("w1"),
	}
	_, err := policy.Join("w1", "key")
	hosttest.WantError(t, err, "k0s has just reported")
	hosttest.WantError(t, policy.Renew("w1", ""), "not the key")

	policy.UnderK0s = nil
	_, err = policy.Local(Pin{Name: "w1", Key: "key", Controller: "w1"})
	hosttest.Must(t, err)
	policy.Pins[0], err = policy.Join("w1", "key")
	hosttest.Must(t, err)
	hosttest.Must(t, policy.Renew("w1", "key"))
	_, err = policy.Join("w1", "another key")
	hosttest.WantError(t, err, "belongs to another host")
}
