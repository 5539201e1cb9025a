package firewall

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The socket options of linux/netfilter_ipv4/ip_tables.h, which IPv6 shares.
const (
	optionGetInfo    = 64
	optionGetEntries = 65

	tableNameSize = 32
	hookCount     = 5
)

// legacyInfo is the kernel's struct ipt_getinfo. Starts and Policies are offsets of entries, by hook.
type legacyInfo struct {
	Name             [tableNameSize]byte
	ValidHooks       uint32
	Starts, Policies [hookCount]uint32
	Entries, Size    uint32
}

func inspectLegacy(pods netip.Prefix, packets []packet) ([]Blocker, error) {
	abi := legacyIPv4
	if pods.Addr().Is6() {
		abi = legacyIPv6
	}
	// Asking for a table that is not listed would create it.
	names, err := os.ReadFile("/proc/thread-self/net/" + abi.namesFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var hooks []hook
	for _, table := range strings.Fields(string(names)) {
		// The others, kube-proxy's large nat table among them, have no forward chain.
		if !slices.Contains([]string{"filter", "mangle", "security"}, table) {
			continue
		}
		h, err := abi.forwardHook(table)
		if err != nil {
			return nil, fmt.Errorf("table %s: %w", table, err)
		}
		hooks = append(hooks, h)
	}
	return findBlockers(hooks, pods, packets)
}

func (abi legacyABI) forwardHook(table string) (hook, error) {
	socket, err := unix.Socket(abi.domain, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_RAW)
	if err != nil {
		return hook{}, err
	}
	defer func() { _ = unix.Close(socket) }()

	info, entries, err := abi.read(socket, table)
	// The table changed between the two requests.
	for tries := 0; errors.Is(err, unix.EAGAIN) && tries < 3; tries++ {
		info, entries, err = abi.read(socket, table)
	}
	if err != nil {
		return hook{}, err
	}
	return abi.parse(table, info, entries)
}

func (abi legacyABI) read(socket int, table string) (info legacyInfo, entries []byte, err error) {
	raw := make([]byte, binary.Size(info))
	copy(raw, table)
	if err := getsockopt(socket, abi.level, optionGetInfo, raw); err != nil {
		return info, nil, err
	}
	if _, err := binary.Decode(raw, binary.NativeEndian, &info); err != nil {
		return info, nil, err
	}
	// struct ipt_get_entries: the name, the size, padding, and the entries.
	const headerSize = 40
	raw = make([]byte, headerSize+info.Size)
	copy(raw, table)
	binary.NativeEndian.PutUint32(raw[tableNameSize:], info.Size)
	return info, raw[headerSize:], getsockopt(socket, abi.level, optionGetEntries, raw)
}

// getsockopt passes buffer both in and out, which no function of x/sys does.
func getsockopt(socket, level, option int, buffer []byte) error {
	size := uint32(len(buffer))
	_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(socket), uintptr(level), uintptr(option),
		uintptr(unsafe.Pointer(&buffer[0])), uintptr(unsafe.Pointer(&size)), 0)
	if errno != 0 {
		return errno
	}
	return nil
}
