package proxmox

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"strings"

	"golang.org/x/crypto/ssh"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	"atoll.dev/atoll/internal/fleet/infra"
)

// settings say what a VM is.
type settings struct {
	// Template is a name, which each node may have a copy of, or an ID.
	Template    string   `json:"template"`
	Bridge      string   `json:"bridge"`
	VLAN        int      `json:"vlan"`
	User        string   `json:"user"`
	PublicKey   string   `json:"publicKey"`
	Nameservers []string `json:"nameservers"`
}

// placement says where a new VM goes.
type placement struct {
	Nodes   []string `json:"nodes"`
	Pool    string   `json:"pool"`
	Full    bool     `json:"full"`
	Storage string   `json:"storage"`
	FirstID int      `json:"firstID"`
	// Addresses are single ones, and ranges such as 192.0.2.20-192.0.2.29. Without any, the VM asks DHCP.
	Addresses []string `json:"addresses"`
	Prefix    int      `json:"prefix"`
	Gateway   string   `json:"gateway"`
}

// spec is a machine's make, understood.
type spec struct {
	settings
	placement
	v1alpha1.Size
	pool []addressRange
}

type addressRange struct{ first, last netip.Addr }

// Such a word cannot end a property, or begin another.
var plainWord = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]*$`)

func readSpec(made v1alpha1.Make) (s spec, err error) {
	var settingsErr, placementErr error
	s.settings, settingsErr = infra.Read[settings]("the settings", made.Settings)
	s.placement, placementErr = infra.Read[placement]("the placement", made.Placement)
	if err := errors.Join(settingsErr, placementErr); err != nil {
		return s, err
	}
	s.Size, s.User = made.Size, cmp.Or(s.User, "atoll")
	refuse := func(wrong bool, format string, args ...any) {
		if wrong {
			err = errors.Join(err, fmt.Errorf(format, args...))
		}
	}
	refuse(s.Template == "", "vmTemplate is missing; give the name or the ID of a template of Proxmox")
	refuse(s.Bridge != "" && !plainWord.MatchString(s.Bridge), "network %q is no bridge's name; write one such as vmbr0", s.Bridge)
	refuse(!plainWord.MatchString(s.User), "ssh.user %q is no user's name", s.User)
	refuse(s.VLAN < 0 || s.VLAN > 4094, "vlan %d is not between 1 and 4094", s.VLAN)
	refuse(s.Storage != "" && !s.Full, "storage is for full clones, as a linked one stays with its template; set full, or remove it")
	refuse(s.CPUs < 0 || s.MemoryMiB < 0 || s.DiskGiB < 0 || s.FirstID < 0, "a size or an ID is negative")
	for key := range strings.Lines(strings.TrimSpace(s.PublicKey)) {
		_, _, _, _, keyErr := ssh.ParseAuthorizedKey([]byte(key))
		refuse(keyErr != nil, "ssh.publicKey must have one public key on each line, such as ssh-ed25519 AAAA...")
	}
	for _, server := range s.Nameservers {
		_, addrErr := netip.ParseAddr(server)
		refuse(addrErr != nil, "the name server %q is no address", server)
	}
	gateway, _ := netip.ParseAddr(s.Gateway)
	refuse(s.Gateway != "" && (!gateway.Is4() || len(s.Addresses) == 0), "gateway must be an IPv4 address, and is only for static addresses")
	refuse(len(s.Addresses) > 0 && (s.Prefix < 8 || s.Prefix > 30), "prefix %d is not between 8 and 30", s.Prefix)
	for _, text := range s.Addresses {
		from, to, _ := strings.Cut(strings.ReplaceAll(text, " ", ""), "-")
		var r addressRange
		r.first, _ = netip.ParseAddr(from)
		r.last, _ = netip.ParseAddr(cmp.Or(to, from))
		segment := netip.PrefixFrom(cmp.Or(gateway, r.first), s.Prefix)
		valid := r.first.Is4() && r.last.Is4() && !r.last.Less(r.first)
		refuse(!valid, "addresses: %q is neither an IPv4 address nor a range such as 192.0.2.20-192.0.2.29", text)
		refuse(valid && segment.IsValid() && (!segment.Contains(r.first) || !segment.Contains(r.last)), "addresses: %s is not within %s", text, segment.Masked())
		s.pool = append(s.pool, r)
	}
	return s, err
}

// freeAddress is not valid if the pool has none.
func (s spec) freeAddress(taken map[string]bool) netip.Addr {
	for _, r := range s.pool {
		for address := r.first; address.IsValid() && !r.last.Less(address); address = address.Next() {
			segment := netip.PrefixFrom(address, s.Prefix).Masked()
			if !taken[address.String()] && address.String() != s.Gateway && address != segment.Addr() && segment.Contains(address.Next()) {
				return address
			}
		}
	}
	return netip.Addr{}
}

// Check says what would be refused of a machine. It asks no server.
func Check(made v1alpha1.Make) error {
	_, err := readSpec(made)
	if made.Identity == "" {
		err = errors.Join(err, errors.New("spec.credential must name a Credential with a token of Proxmox"))
	}
	return err
}
