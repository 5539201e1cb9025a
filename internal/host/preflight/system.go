//go:build linux

package preflight

import (
	"errors"
	"fmt"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"atoll.dev/atoll/internal/host/firewall"
)

const (
	mib = 1 << 20
	gib = 1 << 30
)

func formatSize(bytes uint64) string {
	if bytes < gib {
		return fmt.Sprintf("%.1f MiB", float64(bytes)/mib)
	}
	return fmt.Sprintf("%.1f GiB", float64(bytes)/gib)
}

func (h host) kernel(o Options) Result {
	r := passed("os", "Operating system", fmt.Sprintf("Linux %s, %s", h.release, runtime.GOARCH))
	if o.Worker && !releaseAtLeast(h.release, 5, 13) {
		return r.as(Warning, "kube-proxy's nftables mode needs Linux 5.13; upgrade the kernel, or install iptables")
	}
	return r
}

func user(uid int) Result {
	if uid != 0 {
		return passed("user", "User", "ID "+strconv.Itoa(uid)).as(Rejected, "only root can run pods; use sudo")
	}
	return passed("user", "User", "root")
}

func (h host) meminfo(field string) (uint64, error) {
	_, rest, _ := strings.Cut(h.read("/proc/meminfo"), field+":")
	var kib uint64
	if _, err := fmt.Sscan(rest, &kib); err != nil {
		return 0, fmt.Errorf("/proc/meminfo has no %s; mount /proc", field)
	}
	return kib << 10, nil
}

func (h host) memory(o Options) Result {
	total, err := h.meminfo("MemTotal")
	r := passed("memory", "Total memory", formatSize(total))
	if err != nil {
		return r.failed(err)
	}
	var advised uint64 = 512 * mib
	if o.Controller {
		advised = gib
	}
	// The kernel keeps a share of a machine's memory out of the total.
	if total < advised/8*7 {
		return r.as(Warning, "the node may run out of memory; give the host "+formatSize(advised)+" or more")
	}
	return r
}

func (h host) swap() Result {
	total, err := h.meminfo("SwapTotal")
	r := passed("swap", "Swap", "off")
	if err != nil {
		return r.failed(err)
	}
	if total > 0 {
		r.Prop = formatSize(total)
		return r.as(Warning, "the node stalls if its own processes are swapped out; turn it off with `swapoff -a` and in /etc/fstab")
	}
	return r
}

func openFiles() Result {
	const advised = 65536
	var limit unix.Rlimit
	err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	// Go programs raise their own limit to the hard one.
	r := passed("openFiles", "Max. file descriptors per process", strconv.FormatUint(limit.Max, 10))
	if err != nil {
		return r.failed(err)
	}
	if limit.Max < advised {
		return r.as(Warning, fmt.Sprintf("a busy node may run out; raise the hard limit to %d or more with `ulimit -Hn` or LimitNOFILE", advised))
	}
	return r
}

var nodeName = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`)

// hostname only warns, since the kubelet can be given another name.
func hostname(name string, err error) Result {
	const fix = "; set another with `hostnamectl set-hostname`, or pass --kubelet-extra-args=--hostname-override=NAME"
	r := passed("hostname", "Host name", name)
	switch name = strings.ToLower(name); {
	case err != nil:
		return r.failed(err)
	case len(name) > 63 || !nodeName.MatchString(name):
		return r.as(Warning, "a node's name has at most 63 letters, digits, hyphens and dots, and begins and ends with a letter or digit"+fix)
	case name == "localhost" || strings.HasPrefix(name, "localhost."):
		return r.as(Warning, "every node needs a name of its own"+fix)
	}
	return r
}

// clock only warns: a host without a clock battery must start before it learns the time.
func clock(now time.Time) Result {
	const firstReleaseYear = 2026
	r := passed("clock", "Clock", now.UTC().Format(time.RFC3339))
	if now.Year() < firstReleaseYear || now.Year() > firstReleaseYear+50 {
		return r.as(Warning, "the date is wrong, so certificates will be refused; set it with `date -s` or NTP")
	}
	return r
}

func forwarding(blockers []firewall.Blocker, err error) []Result {
	const name = "Forwarding of pod traffic"
	var results []Result
	for i, b := range blockers {
		results = append(results, passed("firewall/"+strconv.Itoa(i+1), name, "blocked").as(Warning, b.Rule+"; "+b.Fix))
	}
	switch {
	case errors.Is(err, unix.EPERM) || errors.Is(err, unix.EACCES):
		return append(results, passed("firewall", name, "unknown").as(Warning, "only root can read the firewall; use sudo"))
	case err != nil:
		return append(results, passed("firewall", name, "").failed(err))
	case results == nil:
		return []Result{passed("firewall", name, "allowed")}
	}
	return results
}
