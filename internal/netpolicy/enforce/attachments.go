package enforce

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"atoll.dev/atoll/internal/host/netnames"
	"atoll.dev/atoll/internal/netpolicy"
	"atoll.dev/atoll/internal/netpolicy/attach"
)

// attachment is a pod's interface on the bridge.
type attachment struct {
	sandbox   string
	ref       netpolicy.Ref
	addresses []netip.Addr
	// port is the node's end of the interface, and hardware the pod's. Both are set, or neither.
	port     string
	hardware net.HardwareAddr
}

// bridgeResult is the part that we need of a CNI result.
type bridgeResult struct {
	Interfaces []struct{ Name, Mac, Sandbox string }
	IPs        []struct {
		Address   netip.Prefix
		Interface int
	}
}

var portName = regexp.MustCompile(`^veth[0-9a-z]{1,11}$`)

func readAttachment(r attach.Request) (*attachment, error) {
	var result bridgeResult
	if err := json.Unmarshal(r.Result, &result); err != nil {
		return nil, fmt.Errorf("read the bridge plugin's result: %w", err)
	}
	if len(result.IPs) == 0 {
		return nil, errors.New("the bridge plugin's result has no address")
	}
	args := map[string]string{}
	for _, arg := range r.Args {
		args[arg[0]] = arg[1]
	}
	a := &attachment{sandbox: r.Sandbox, ref: netpolicy.Ref{Namespace: args["K8S_POD_NAMESPACE"], Name: args["K8S_POD_NAME"], UID: args["K8S_POD_UID"]}}
	for _, ip := range result.IPs {
		if !ip.Address.IsValid() {
			return nil, errors.New("the bridge plugin's result has an empty address")
		}
		a.addresses = append(a.addresses, ip.Address.Addr())
	}
	// The bridge plugin lists the node's end of the pair just before the pod's.
	if i := result.IPs[0].Interface; i > 0 && i < len(result.Interfaces) {
		hardware, _ := net.ParseMAC(result.Interfaces[i].Mac)
		if port := result.Interfaces[i-1].Name; len(hardware) == 6 && portName.MatchString(port) {
			a.port, a.hardware = port, hardware
		}
	}
	return a, nil
}

// attachments knows which pod has each of the node's addresses. The address leases decide, as they end with their
// pods and with a reboot. For a pod that was there before this daemon, the runtime's record says the rest.
type attachments struct {
	leases, records string
	byAddress       map[netip.Addr]*attachment
	// nameless holds the leases that have no record, and since when.
	nameless map[netip.Addr]time.Time
}

func (s *attachments) add(a *attachment) {
	for _, addr := range a.addresses {
		s.byAddress[addr] = a
	}
}

// refresh reports whether anything has changed.
func (s *attachments) refresh() (changed bool, err error) {
	dir := filepath.Join(s.leases, netnames.Network)
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	current, nameless := map[netip.Addr]*attachment{}, map[netip.Addr]time.Time{}
	for _, entry := range entries {
		addr, err := netip.ParseAddr(entry.Name())
		if err != nil {
			continue
		}
		lease, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return false, err
		}
		// A lease holds the sandbox's ID and the interface's name.
		holder := strings.Fields(string(lease))
		if len(holder) != 2 {
			continue
		}
		a := s.byAddress[addr]
		if a == nil || a.sandbox != holder[0] {
			a = s.recorded(holder[0], holder[1], addr)
		}
		if a != nil {
			current[addr] = a
		} else if nameless[addr] = s.nameless[addr]; nameless[addr].IsZero() {
			nameless[addr] = time.Now()
		}
	}
	changed = !maps.Equal(current, s.byAddress)
	s.byAddress, s.nameless = current, nameless
	return changed, nil
}

// recorded looks under every network's name, as behind Multus the runtime knows only that one.
func (s *attachments) recorded(sandbox, ifName string, addr netip.Addr) *attachment {
	entries, _ := os.ReadDir(s.records)
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), "-"+sandbox+"-"+ifName) {
			continue
		}
		var r attach.Request
		data, err := os.ReadFile(filepath.Join(s.records, entry.Name()))
		if err != nil || json.Unmarshal(data, &r) != nil {
			continue
		}
		if a, err := readAttachment(r); err == nil && slices.Contains(a.addresses, addr) {
			return a
		}
	}
	return nil
}

// list returns each attachment once, with the addresses that it still holds.
func (s *attachments) list() (list []attachment) {
	type link struct{ sandbox, port string }
	place := map[link]int{}
	for _, addr := range slices.SortedFunc(maps.Keys(s.byAddress), netip.Addr.Compare) {
		a := s.byAddress[addr]
		i, listed := place[link{a.sandbox, a.port}]
		if !listed {
			i, list = len(list), append(list, *a)
			place[link{a.sandbox, a.port}], list[i].addresses = i, nil
		}
		list[i].addresses = append(list[i].addresses, addr)
	}
	return list
}
