//go:build linux

package address

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"atoll.dev/atoll/internal/host/durable"
)

// How long a start waits for the interface that had the address: DHCP, a bond or a VLAN may come after us.
const networkWait = time.Minute

// remember adds the choice in file. The file is derived: when it is missing or damaged, the choice is made again.
func (h Hints) remember(file string) Hints {
	text, _ := os.ReadFile(file)
	addr, iface, _ := strings.Cut(strings.TrimSpace(string(text)), " ")
	if remembered, err := netip.ParseAddr(addr); err == nil {
		h.Remembered, h.Interface = remembered, iface
	}
	return h
}

// Recall chooses the address of the real host, minding the one remembered in file.
func Recall(file string, h Hints) (Choice, error) {
	network, err := Observe()
	if err != nil {
		return Choice{}, err
	}
	return network.Choose(h.remember(file))
}

// Settle is Recall that waits for a late network, and remembers its choice for the next start.
func Settle(ctx context.Context, log *slog.Logger, file string, h Hints) (Choice, error) {
	h = h.remember(file)
	network, err := Observe()
	if err == nil && network.awaits(h) {
		log.Warn("waiting for the interface that had this host's address", "interface", h.Interface, "address", h.Remembered, "at most", networkWait)
	}
	for deadline := time.Now().Add(networkWait); err == nil && network.awaits(h) && time.Now().Before(deadline); network, err = Observe() {
		select {
		case <-ctx.Done():
			return Choice{}, context.Cause(ctx)
		case <-time.After(200 * time.Millisecond):
		}
	}
	if err != nil {
		return Choice{}, err
	}
	choice, err := network.Choose(h)
	if errors.Is(err, ErrNotYet) {
		return choice, fmt.Errorf("%w; give it one, or remove %s to choose another interface", err, file)
	} else if err != nil {
		return choice, err
	}
	local, _ := network.Find(choice.Addr)
	return choice, durable.WriteFile(file, fmt.Appendln(nil, choice.Addr, local.Interface), 0o644)
}

// awaits reports whether neither the remembered address nor a successor on its interface is there.
func (n Network) awaits(h Hints) bool {
	return !h.Configured.IsValid() && h.Interface != "" && !slices.ContainsFunc(n.Addresses, func(l Local) bool {
		return l.Prefix.Addr() == h.Remembered || l.Interface == h.Interface && l.Usable() && l.Prefix.Addr().Is6() == n.wantsIPv6(h)
	})
}
