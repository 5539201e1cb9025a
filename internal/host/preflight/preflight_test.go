package preflight

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"atoll.dev/atoll/internal/host/hosttest"
)

type file struct{ path, content string }

func hostWith(files ...file) host {
	tree := fstest.MapFS{}
	for _, f := range files {
		tree[f.path] = &fstest.MapFile{Data: []byte(f.content)}
	}
	return host{files: tree, release: "6.1.0-9"}
}

func want(t *testing.T, results []Result, path string, category Category, text ...string) {
	t.Helper()
	i := slices.IndexFunc(results, func(r Result) bool { return strings.Join(r.Path, "/") == path })
	if i < 0 || results[i].Category != category {
		t.Fatalf("want %s to be %s in %v", path, category, results)
	}
	hosttest.WantText(t, results[i].String(), text...)
}

func TestReportFormats(t *testing.T) {
	h := hostWith(file{"proc/meminfo", "MemTotal:  4000000 kB\nSwapTotal: 524288 kB\n"})
	report := Report{h.memory(Options{}), h.swap(), hostname("", errors.New("no name"))}
	if err := report.Err(); err != nil || len(report.Warnings()) != 2 {
		t.Errorf("Err = %v, Warnings = %v", err, report.Warnings())
	}
	var text strings.Builder
	hosttest.Must(t, report.WriteText(&text))
	hosttest.WantText(t, text.String(), "Total memory: 3.8 GiB (pass)\nSwap: 512.0 MiB (warning: ", "Host name: unknown (error: no name)\n")
	encoded, err := json.Marshal(report[:1])
	hosttest.Must(t, err)
	hosttest.WantText(t, string(encoded), `[{"path":["memory"],"displayName":"Total memory","prop":"3.8 GiB","message":"","category":"pass"}]`)
	hosttest.WantError(t, append(Report{user(1000)}, h.cgroups()...).Err(), "use sudo", "mount -t cgroup2")
}

func TestKernelFeatures(t *testing.T) {
	unknown := Report(hostWith().features())
	if unknown.Err() != nil || len(unknown.Warnings()) != len(kernelFeatures) {
		t.Errorf("a host that tells nothing got %v", unknown)
	}

	var config bytes.Buffer
	zip := gzip.NewWriter(&config)
	_, err := zip.Write([]byte("#\nCONFIG_VETH=y\nCONFIG_NF_TABLES=m\nCONFIG_BRIDGE_CFM=y\n# CONFIG_BRIDGE is not set\n"))
	hosttest.Must(t, errors.Join(err, zip.Close()))
	results := hostWith(file{"proc/config.gz", config.String()}, file{"proc/filesystems", "nodev\toverlay\n"},
		file{"lib/modules/6.1.0-9/modules.dep", "kernel/net/netfilter/nf_conntrack.ko.xz:\nkernel/drivers/ieee802_bridge.ko:\n"}).features()
	want(t, results, "kernel/overlay", Pass, "active")
	want(t, results, "kernel/veth", Pass, "built in")
	want(t, results, "kernel/nf_conntrack", Pass, "module")
	want(t, results, "kernel/nf_tables", Warning, "install the modules")
	want(t, results, "kernel/vxlan", Warning, "CONFIG_VXLAN")
	want(t, results, "kernel/bridge", Rejected, "CONFIG_BRIDGE")

	want(t, hostWith(file{"proc/config.gz", config.String()[:30]}).features(), "kernel/bridge", Warning, "unknown")
}

func TestCgroups(t *testing.T) {
	v2 := hostWith(file{"sys/fs/cgroup/cgroup.controllers", "cpuset cpu io pids\n"}).cgroups()
	want(t, v2, "cgroups", Pass, "version 2")
	want(t, v2, "cgroups/cpu", Pass)
	want(t, v2, "cgroups/memory", Rejected, "cgroup_enable=memory")

	v1 := hostWith(file{"proc/self/mountinfo", "37 36 0:33 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"}).cgroups()
	want(t, v1, "cgroups", Warning, "version 1")
	want(t, v1, "cgroups/cpuacct", Pass)
	want(t, v1, "cgroups/freezer", Rejected)
}

func TestNamespaces(t *testing.T) {
	results := hostWith(file{"proc/self/ns/mnt", ""}, file{"proc/self/ns/net", ""}, file{"proc/sys/user/max_net_namespaces", "0\n"}).namespaces()
	want(t, results, "namespaces/mnt", Pass)
	want(t, results, "namespaces/pid", Rejected, "missing")
	want(t, results, "namespaces/net", Rejected, "sysctl")
	want(t, hostWith().namespaces(), "namespaces/pid", Warning)
}

func TestSystemProbes(t *testing.T) {
	small := hostWith(file{"proc/meminfo", "MemTotal: 480000 kB\n"})
	for _, c := range []struct {
		result Result
		want   Category
	}{
		{small.memory(Options{Worker: true}), Pass},
		{small.memory(Options{Controller: true}), Warning},
		{hostWith().memory(Options{}), Error},
		{host{release: "4.18.0-553.el8"}.kernel(Options{Worker: true}), Warning},
		{host{release: "4.18.0-553.el8"}.kernel(Options{Controller: true}), Pass},
		{host{release: "5.9.1"}.kernel(Options{Worker: true}), Warning},
		{host{release: "5.13-rc1"}.kernel(Options{Worker: true}), Pass},
		{host{release: "6.0.0"}.kernel(Options{Worker: true}), Pass},
		{hostname("Edge-1.example.org", nil), Pass},
		{hostname("edge_1", nil), Warning},
		{hostname("(none)", nil), Warning},
		{hostname("localhost.localdomain", nil), Warning},
		{clock(time.Unix(0, 0)), Warning},
		{clock(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)), Pass},
	} {
		if c.result.Category != c.want {
			t.Errorf("got %v, want %s", c.result, c.want)
		}
	}
}

func TestRunOnRealFileSystemsAndRules(t *testing.T) {
	hosttest.Isolated(t, func() {
		run := func() Report { return Run(Options{Controller: true, Worker: true}) }
		want(t, run(), "firewall", Pass)
		want(t, run(), "disk/containerd", Pass)
		if _, err := os.Stat("/var/lib/k0s"); err == nil {
			t.Error("the probes made the data directory")
		}

		hosttest.Shell(t, `cd /var/lib; mkdir k0s lower upper work
			mount -t tmpfs -o noexec,size=8m none k0s; mkdir k0s/containerd
			mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work none k0s/containerd
			nft 'add table inet site; add chain inet site transit { type filter hook forward priority 0; policy drop; }'`)
		report := run()
		want(t, report, "disk/free", Warning, "8.0 MiB")
		want(t, report, "disk/data", Warning, "reboot")
		want(t, report, "disk/bin", Rejected, "noexec")
		want(t, report, "disk/containerd", Rejected, "overlay")
		want(t, report, "firewall/1", Warning, "table inet site", "nft insert rule")
		hosttest.Must(t, Run(Options{Controller: true}).Err())

		hosttest.Shell(t, "mount -o remount,bind,ro /var/lib/k0s")
		want(t, run(), "disk/data", Rejected, "read-only")
	}, "nft", "mount")
}

func TestFacts(t *testing.T) {
	hosttest.Isolated(t, func() {
		if CanSizeConntrack() {
			t.Error("CanSizeConntrack in a second network namespace")
		}
		err := os.WriteFile("/proc/self/oom_score_adj", []byte("-999"), 0)
		if CanLowerOOMScore() != (err == nil) {
			t.Errorf("CanLowerOOMScore = %v, but trying gave %v", CanLowerOOMScore(), err)
		}
		if CgroupV2() {
			t.Error("CgroupV2 with a tmpfs of hierarchies")
		}
		hosttest.Shell(t, "mount --bind /sys/fs/cgroup/unified /sys/fs/cgroup")
		if !CgroupV2() {
			t.Error("no CgroupV2 with the unified hierarchy")
		}
	}, "mount")
}

func TestLoadModulesGoesOnAfterAFailure(t *testing.T) {
	dir := t.TempDir()
	hosttest.Must(t, os.WriteFile(dir+"/modprobe", []byte("#!/bin/sh\necho \"$3\" >>\"$0.log\"\nexit 1\n"), 0o755))
	t.Setenv("PATH", dir)
	LoadModules("first", "second")
	if got, err := os.ReadFile(dir + "/modprobe.log"); string(got) != "first\nsecond\n" {
		t.Errorf("modprobe was asked for %q, %v", got, err)
	}
}

func TestALargeDiskCanBeTooFullForPods(t *testing.T) {
	large := volume{size: 100_000 * mib, free: 14_900 * mib}
	if category, advice := large.judgeRoom(Options{Worker: true}); category != Warning || !strings.Contains(advice, "free 100.0 MiB more") {
		t.Errorf("for a worker: %v, %q", category, advice)
	}
	if category, advice := large.judgeRoom(Options{Controller: true}); category != Pass {
		t.Errorf("for a controller: %v, %q", category, advice)
	}
}
