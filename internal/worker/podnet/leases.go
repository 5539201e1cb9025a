package podnet

import (
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"atoll.dev/atoll/internal/host/netnames"
)

// Stranded returns the sandboxes that have an address from a former range of this node.
func (c CNI) Stranded() (sandboxes []string, err error) {
	// host-local keeps a file for each address, which begins with the sandbox's ID.
	dir := filepath.Join(c.Leases, netnames.Network)
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		if addr, err := netip.ParseAddr(entry.Name()); err != nil || c.Pods.Contains(addr) || c.SecondPods.Contains(addr) {
			continue
		}
		lease, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		if fields := strings.Fields(string(lease)); len(fields) > 0 {
			sandboxes = append(sandboxes, fields[0])
		}
	}
	return sandboxes, nil
}
