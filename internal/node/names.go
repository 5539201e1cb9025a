package node

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/cmdline"
	"atoll.dev/atoll/internal/host/address"
	"atoll.dev/atoll/internal/worker"
)

// names are what the host and its node go by.
type names struct {
	hostname, nameOverride string
	nodeIP, secondIP       netip.Addr
}

// readNames takes the node's name and address out of the kubelet's flags: certificates need them too.
func (d *daemon) readNames(runsPods bool) error {
	hostname, err := os.Hostname()
	if err != nil {
		return err
	}
	d.hostname = strings.ToLower(strings.TrimSpace(hostname))
	name, overridden := cmdline.Value(d.Worker.KubeletArgs, "hostname-override")
	if overridden {
		d.nameOverride = strings.ToLower(name)
		d.hostname = d.nameOverride
	}
	// A node's name is also the value of a label.
	if len(validation.IsDNS1123Subdomain(d.hostname)) > 0 || runsPods && len(validation.IsValidLabelValue(d.hostname)) > 0 {
		return fmt.Errorf("%q cannot be a node's name, which has at most 63 letters, digits, dots and hyphens; rename the host, "+
			"or set --kubelet-extra-args=--hostname-override=NAME", d.hostname)
	}
	if text, ok := cmdline.Value(d.Worker.KubeletArgs, "node-ip"); ok {
		if d.nodeIP, d.secondIP, ok = v1beta1.ParseNodeIP(text); !ok {
			return fmt.Errorf("--node-ip=%s must be an address that other hosts can reach, or one of each IP family with a comma between them", text)
		}
		// A node runs without its second address, which a router may bring later.
		if err := checkLocal(d.secondIP, "--node-ip"); d.secondIP.IsValid() && err != nil {
			d.Log.Warn(err.Error())
		}
		return checkLocal(d.nodeIP, "--node-ip")
	}
	return nil
}

var errNotLocal = errors.New("is no address of this host")

func checkLocal(addr netip.Addr, setting string) error {
	network, err := address.Observe()
	if _, ok := network.Find(addr); ok || err != nil {
		return err
	}
	var own []string
	for _, local := range network.Addresses {
		if local.Usable() {
			own = append(own, local.Prefix.Addr().String()+" on "+local.Interface)
		}
	}
	return fmt.Errorf("%s %s %w, which has: %s", setting, addr, errNotLocal, strings.Join(own, ", "))
}

func (d *daemon) chooseAddress(ctx context.Context, hints address.Hints) (netip.Addr, error) {
	if !hints.Configured.IsValid() {
		hints.Configured, hints.Setting = d.nodeIP, "--node-ip"
	}
	if hints.Configured.IsValid() && hints.Like.IsValid() && hints.Configured.Is6() != hints.Like.Is6() {
		return netip.Addr{}, fmt.Errorf("%w; begin %s with an address of that family", worker.FamilyError{Have: hints.Configured, Like: hints.Like}, hints.Setting)
	}
	choice, err := address.Settle(ctx, d.Log, d.Worker.Paths.AddressFile(), hints)
	if err != nil {
		return netip.Addr{}, err
	}
	d.Log.Info("this host's address", "address", choice.Addr, "reason", choice.Reason)
	d.status.Address, d.status.AddressReason = choice.Addr.String(), choice.Reason
	return choice.Addr, nil
}
