package worker

import (
	"fmt"
	"net/netip"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/host/address"
	"atoll.dev/atoll/internal/profile"
)

// FamilyError says that the node's address is not of the cluster's primary family.
type FamilyError struct {
	Have netip.Addr
	// Like is some address of the right family.
	Like netip.Addr
}

func (e FamilyError) Error() string {
	return fmt.Sprintf("this node's address %s is %s, but the cluster's primary family is %s", e.Have, v1beta1.FamilyOf(e.Have), v1beta1.FamilyOf(e.Like))
}

func (w *Worker) checkFamily(s profile.Settings) error {
	if like := s.PodCIDR.Addr(); like.Is6() != w.Address.Is6() {
		return FamilyError{w.Address, like}
	}
	return nil
}

func (w *Worker) localAddress() (address.Local, error) {
	locals, err := w.localAddresses(profile.Settings{})
	if err != nil {
		return address.Local{}, err
	}
	return locals[0], nil
}

// localAddresses returns the node's address and, with dual stack, its one of the other family if it has any.
func (w *Worker) localAddresses(s profile.Settings) ([]address.Local, error) {
	network, err := address.Observe()
	if err != nil {
		return nil, err
	}
	local, ok := network.Find(w.Address)
	if !ok {
		return nil, fmt.Errorf("the node's address %s is no longer on this host; bring it back, or restart the daemon to move to a new one", w.Address)
	}
	second, ok := network.Sibling(w.Address)
	if w.SecondAddress.IsValid() {
		second, ok = network.Find(w.SecondAddress)
	}
	if !ok || !s.SecondPodCIDR.IsValid() {
		return []address.Local{local}, nil
	}
	return []address.Local{local, second}, nil
}

// secondAddress is not valid if the node has none. A router's advertisement may bring or change it at any time.
func (w *Worker) secondAddress(s profile.Settings) (netip.Addr, error) {
	locals, err := w.localAddresses(s)
	if len(locals) < 2 {
		return netip.Addr{}, err
	}
	return locals[1].Prefix.Addr(), nil
}
