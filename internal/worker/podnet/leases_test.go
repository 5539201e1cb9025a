package podnet

import (
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"atoll.dev/atoll/internal/host/netnames"
)

func TestOnlyAddressesOfAFormerRangeAreStranded(t *testing.T) {
	cni := CNI{Pods: netip.MustParsePrefix("10.244.1.0/24"), Leases: t.TempDir()}
	if got, err := cni.Stranded(); err != nil || len(got) > 0 {
		t.Fatalf("before the first pod: %v, %v", got, err)
	}
	dir := filepath.Join(cni.Leases, netnames.Network)
	if err := os.Mkdir(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	for name, content := range map[string]string{
		"10.244.1.2": "current\r\neth0", "10.244.2.2": "former\r\neth0", "10.244.2.3": "", "last_reserved_ip.0": "10.244.2.3", "lock": "",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := cni.Stranded(); err != nil || !slices.Equal(got, []string{"former"}) {
		t.Fatalf("stranded: %v, %v", got, err)
	}
}
