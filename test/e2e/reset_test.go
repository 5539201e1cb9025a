package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"atoll.dev/atoll/internal/lab"
)

// footprint is all that a node changes on a host, but for its files.
func (h host) footprint(t *testing.T) string {
	t.Helper()
	processes, err := h.Processes()
	must(t, err)
	var commands, mounts []string
	for _, p := range processes {
		commands = append(commands, fmt.Sprint(p.Args))
	}
	slices.Sort(commands)
	table, err := os.ReadFile(h.Path("/proc/1/mounts"))
	must(t, err)
	for line := range strings.Lines(string(table)) {
		mounts = append(mounts, strings.Fields(line)[1])
	}
	cgroups, err := filepath.Glob(h.Path("/sys/fs/cgroup/*/kubepods*"))
	must(t, err)
	unified, err := filepath.Glob(h.Path("/sys/fs/cgroup/kubepods*"))
	must(t, err)
	return fmt.Sprintf("%s%s%s\nprocesses %v\nmounts %v\ncgroups %v %v", h.inNetwork(t, "", "ip", "-brief", "link"),
		h.inNetwork(t, "", "ip", "-4", "route", "show", "table", "all"), h.nft(t, "list ruleset"), commands, mounts, cgroups, unified)
}

func TestReset(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	h, outsider := s.host(t, lab.HostSpec{Name: "lone"}), s.host(t, lab.HostSpec{Name: "outsider"})
	h.nft(t, "table inet site { chain guard { type filter hook input priority 0; tcp dport 23 drop; }; }")
	h.write(t, "/srv/volume/rows", "precious")
	h.write(t, dataDir+"/notes.txt", "the operator's")
	before := h.footprint(t)

	h.load(t, "nginx.tar", "probe.tar")
	c := found(t, h, withPods("controller", "--single")...)
	c.deployWeb(t)
	c.run(t, probePod("one", h, hostPort(8001)))
	outsider.awaitPage(t, h.url(30080, "/"), "atoll")

	// As a storage driver would: a directory of the same disk, mounted below the kubelet's, with a file open.
	volume := fmt.Sprintf("%s/kubelet/pods/%s/volumes/kubernetes.io~csi/data/mount", dataDir, c.pod(t, "one").UID)
	var busy *os.File
	must(t, h.InMounts(func() (err error) {
		if err := os.MkdirAll(volume, 0o755); err != nil {
			return err
		}
		if err := unix.Mount("/srv/volume", volume, "", unix.MS_BIND, ""); err != nil {
			return err
		}
		busy, err = os.Open(volume + "/rows")
		return err
	}))
	defer busy.Close()

	h.stop(t)
	must(t, containing(h.footprint(t), "nginx", "atoll0", "kube-proxy", "dport 8001", "kubepods", volume))
	h.atoll(t, "reset")
	eventually(t, func() error {
		if now := h.footprint(t); now != before {
			return fmt.Errorf("the host was\n%s\n\nand is\n%s", before, now)
		}
		return nil
	})
	equal(t, "the volume's data", h.read(t, "/srv/volume/rows"), "precious")
	left, err := filepath.Glob(h.Path(dataDir + "/*"))
	must(t, err)
	equal(t, "what is left of the data directory", fmt.Sprint(left), fmt.Sprint([]string{h.Path(dataDir + "/notes.txt")}))
	h.atoll(t, "reset")

	h.write(t, configFile, "spec: {network: {podCIDR: 10.50.0.0/16}}")
	h.load(t, "nginx.tar", "probe.tar")
	c = found(t, h, withPods("controller", "--single")...)
	c.deployWeb(t)
	c.run(t, probePod("one", h))
	must(t, containing(c.pod(t, "one").Status.PodIP, "10.50."))
	c.awaitFetch(t, "one", "http://web/", "200 ")
	outsider.awaitPage(t, h.url(30080, "/"), "atoll")
}
