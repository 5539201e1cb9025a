package podnet

import (
	"bytes"
	"errors"
	"io/fs"
	"net/netip"
	"os"

	"atoll.dev/atoll/internal/host/address"
)

// EnableForwarding lets the host route for its pods of one family, and lets Services work between pods on one bridge.
func EnableForwarding(pods netip.Prefix, bridged bool) error {
	forward, bridgeSetting := forwardIPv4, "/proc/sys/net/bridge/bridge-nf-call-iptables"
	if pods.Addr().Is6() {
		forward, bridgeSetting = forwardIPv6, "/proc/sys/net/bridge/bridge-nf-call-ip6tables"
	}
	err := forward()
	if !bridged || err != nil {
		return err
	}
	if err = change(bridgeSetting, "0", "1"); errors.Is(err, fs.ErrNotExist) {
		return errors.New("the kernel module br_netfilter is not loaded, so pods cannot reach Services on their own node; run `modprobe br_netfilter`")
	}
	return err
}

func forwardIPv4() error { return change("/proc/sys/net/ipv4/ip_forward", "0", "1") }

func ipv6Setting(link, name string) string { return "/proc/sys/net/ipv6/conf/" + link + "/" + name }

// forwardIPv6 first has the host's own interfaces go on listening to routers. By default a host that
// forwards drops the default route that it learnt from them, and its addresses run out.
func forwardIPv6() error {
	forwarding, err := os.ReadFile(ipv6Setting("all", "forwarding"))
	if errors.Is(err, fs.ErrNotExist) {
		return errors.New("the cluster has IPv6 ranges, but this kernel has no IPv6; boot it without ipv6.disable=1")
	} else if err != nil || !bytes.HasPrefix(forwarding, []byte("0")) {
		return err
	}
	network, err := address.Observe()
	if err != nil {
		return err
	}
	for _, link := range network.Interfaces {
		if address.IsVirtual(link) {
			continue
		}
		if err := KeepRouters(link); err != nil {
			return err
		}
	}
	return change(ipv6Setting("all", "forwarding"), "0", "1")
}

// KeepRouters has a link that would listen to IPv6 routers do so while the host forwards.
func KeepRouters(link string) error {
	if err := change(ipv6Setting(link, "accept_ra"), "1", "2"); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// change sets a sysctl if it has the value from.
func change(sysctl, from, to string) error {
	if value, err := os.ReadFile(sysctl); err != nil || string(bytes.TrimSpace(value)) != from {
		return err
	}
	return os.WriteFile(sysctl, []byte(to), 0o644)
}
