package machine

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"atoll.dev/atoll/internal/remote"
)

func lines(text string) []string { return strings.Split(strings.TrimSpace(text), "\n") }

func describe(addresses []Address) string {
	var text []string
	for _, a := range addresses {
		text = append(text, fmt.Sprintf("%s %s default=%t secondary=%t", a.Prefix, a.Interface, a.DefaultRoute, a.Secondary))
	}
	return strings.Join(text, "\n")
}

const routes = `
Iface	Destination	Gateway 	Flags	RefCnt	Use	Metric	Mask		MTU	Window	IRTT
eth0	00000000	0202000A	0003	0	0	0	00000000	0	0	0
eth0	0002000A	00000000	0001	0	0	0	00FFFFFF	0	0	0
eth1	000200C0	00000000	0001	0	0	0	00FFFFFF	0	0	0`

func TestAddresses(t *testing.T) {
	const plain = "10.0.2.15/24 eth0 default=true secondary=false\n192.0.2.3/24 eth1 default=false secondary=false"
	withIP := describe(parseAddresses(lines(`
1: lo    inet 127.0.0.1/8 scope host lo\       valid_lft forever preferred_lft forever
2: eth0    inet 10.0.2.15/24 brd 10.0.2.255 scope global dynamic eth0\       valid_lft 86000sec preferred_lft 86000sec
3: eth1    inet 192.0.2.3/24 scope global eth1\       valid_lft forever preferred_lft forever
3: eth1    inet 192.0.2.200/32 scope global eth1\       valid_lft forever preferred_lft forever
3: eth1    inet 192.0.2.201/24 scope global secondary eth1\       valid_lft forever preferred_lft forever
4: tun0    inet 10.8.0.6 peer 10.8.0.5/32 scope global tun0\       valid_lft forever preferred_lft forever`), nil, lines(routes)))
	if want := plain + "\n192.0.2.200/32 eth1 default=false secondary=true\n192.0.2.201/24 eth1 default=false secondary=true\n" +
		"10.8.0.6/32 tun0 default=false secondary=false"; withIP != want {
		t.Errorf("with ip:\n%s\nwant:\n%s", withIP, want)
	}
	const table = `
  +-- 0.0.0.0/0 3 0 5
     |-- 10.0.2.0
        /24 link UNICAST
     |-- 10.0.2.15
        /32 host LOCAL
     |-- 10.0.2.255
        /32 link BROADCAST
     |-- 127.0.0.1
        /32 host LOCAL
     |-- 192.0.2.3
        /32 host LOCAL`
	if without := describe(parseAddresses(nil, lines("Main:"+table+"\nLocal:"+table), lines(routes))); without != plain {
		t.Errorf("without ip:\n%s\nwant:\n%s", without, plain)
	}
}

func TestDisks(t *testing.T) {
	got := parseDisks([]string{"/usr/local/bin", "/link/k0s", "/var/lib/k0s"}, lines(`
/dev/sda2 1000 900 100 90% /usr
/usr/local/bin/
my share 5000 1000 4000 20% /srv/big disk
/srv/big disk//k0s
garbled
/var/lib//k0s`), lines(`
/dev/sda1 / ext4 rw 0 0
/dev/sda2 /usr ext4 rw 0 0
/dev/sda2 /usr ext4 ro,relatime 0 0
/dev/sda3 /usr/lo ext4 rw 0 0
my\040share /srv/big\040disk nfs rw,noexec 0 0`), lines(`
# /dev/old /usr/local ext4 defaults 0 0
/dev/sda1 / ext4 defaults 0 1
/dev/sdc1 /usr/local/bin ext4 noauto 0 2
/dev/sdb1 /var/lib/k0s/ xfs nofail 0 2`))
	want := []Disk{
		{Path: "/usr/local/bin", MountPoint: "/usr", Type: "ext4", Free: 100 << 10, ReadOnly: true},
		{Path: "/link/k0s", MountPoint: "/srv/big disk", Type: "nfs", Free: 4000 << 10, NoExec: true},
		{Path: "/var/lib/k0s", MountPoint: "/", Type: "ext4", Free: -1, Unmounted: "/var/lib/k0s"},
	}
	if !slices.Equal(got, want) {
		t.Fatalf("got\n%+v\nwant\n%+v", got, want)
	}
}

// TestThisMachine only reads.
func TestThisMachine(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("the scripts run as root")
	}
	h, err := (&remote.Dialer{}).Dial(t.Context(), remote.Target{Local: true})
	if err != nil {
		t.Fatal(err)
	}
	defer h.Close()
	facts, err := Observe(t.Context(), h)
	if name, _ := os.Hostname(); err != nil || facts.Kernel != "Linux" || facts.Arch != runtime.GOARCH || facts.Hostname != strings.ToLower(name) {
		t.Fatalf("got %+v, %v", facts, err)
	}
	disks, err := ObserveDisks(t.Context(), h, []string{filepath.Join(t.TempDir(), "not yet", "$(there)"), "/proc/absent"})
	if err != nil || disks[0].Free <= 0 || disks[1].Type != "proc" {
		t.Fatalf("got %+v, %v", disks, err)
	}
}
