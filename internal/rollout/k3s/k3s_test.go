package k3s

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"atoll.dev/atoll/internal/clusterfile"
	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/rollout"
	"atoll.dev/atoll/internal/rollout/machine"
	"atoll.dev/atoll/internal/version"
)

func load(host, more string) (*clusterfile.File, error) {
	return clusterfile.Load(clusterfile.Source{Paths: []string{"-"}, Stdin: strings.NewReader(
		"{apiVersion: k0sctl.k0sproject.io/v1beta1, kind: Cluster, spec: {distribution: k3s, hosts: [{ssh: {address: a}, " + host + "}], " + more + "}}")})
}

func shown(name string, content []byte) string {
	return "@" + name + "\n|" + strings.ReplaceAll(strings.TrimSuffix(string(content), "\n"), "\n", "\n|") + "\n"
}

func TestWhatIsWrittenIsReadBack(t *testing.T) {
	file, err := load(`role: controller+worker, hostname: one, environment: {A: 'b "c" \d $$e'}, installFlags: [--disable traefik, --disable=servicelb, --secrets-encryption, "--node-label='a=b: #c'", --etcd-snapshot-retention=7]`,
		"k0s: {config: {spec: {api: {sans: [api.test], extraArgs: {v: '2'}}}}}")
	hosttest.Must(t, err)
	host := file.Cluster.Spec.Hosts[0]
	want, err := Driver{}.Setup(rollout.Placement{Host: host, Address: netip.MustParseAddr("192.0.2.1"), Config: file.ConfigSource()})
	hosttest.Must(t, err)
	config := flagsOf(want.Args[1:]).file()
	hosttest.WantText(t, string(config), "disable:\n  - \"traefik\"\n  - \"servicelb\"\n", "secrets-encryption: true\n", `node-label: "a=b: #c"`, `kube-apiserver-arg: "v=2"`,
		`node-ip: "192.0.2.1"`, `node-name: "one"`, `cluster-cidr: "10.244.0.0/16"`, "control-plane:NoSchedule")
	read := func(config, service []byte) rollout.Setup {
		return installation(host, machine.Sections("@service\nk3s.service\n"+shown("config", config)+shown("unit", service)+shown("cluster", want.Config)+
			shown("environment", environmentFile(want.Environment)))).Setup
	}
	service := unit(want.Executable, server)
	if have := read(config, service); fmt.Sprint(have) != fmt.Sprint(want) {
		t.Errorf("got %q, want %q", have, want)
	}
	if got := commonFlagsIn(want.Config); got != "--disable=servicelb --secrets-encryption" {
		t.Errorf("the common flags are %q", got)
	}
	for _, edited := range []string{"debug: true\n", "{"} {
		if slices.Equal(read(append(config, edited...), service).Args, want.Args) {
			t.Errorf("the line %q goes unseen", edited)
		}
	}
	if read(config, append(service, "Nice=5\n"...)).Executable == want.Executable {
		t.Error("an edit of the unit goes unseen")
	}
}

func TestAnotherOwnersHostIsForeign(t *testing.T) {
	file, err := load("role: single", "")
	hosttest.Must(t, err)
	for output, foreign := range map[string]bool{
		"@foreign\n/etc/systemd/system/k3s.service\n": true, "@entries\nserver/db/state.db\n": true, "@entries\nserver/db/etcd\njoin\n": false, "": false,
	} {
		if got := installation(file.Cluster.Spec.Hosts[0], machine.Sections(output)).Foreign; (got != "") != foreign {
			t.Errorf("%q: %q", output, got)
		}
	}
}

func TestWhatK3sCannotDoIsRefused(t *testing.T) {
	for want, parts := range map[string][2]string{
		"each server of K3s is also a node":  {"role: controller", ""},
		"--token would take the cluster":     {"role: single, installFlags: [--token=a]", ""},
		"alike on all servers":               {"role: controller+worker, installFlags: [--flannel-backend=none]}, {ssh: {address: b}, role: controller+worker", ""},
		"use podCIDR":                        {"role: single, installFlags: [--cluster-cidr=10.0.0.0/8]", ""},
		"storage.type: does not carry over":  {"role: single", "k0s: {config: {spec: {storage: {type: etcd}}}}"},
		"is no version of K3s":               {"role: single", "k0s: {version: v1.37.2+atoll.0}"},
		"K3s has no dynamic config; remove ": {"role: single", "k0s: {dynamicConfig: true}"},
	} {
		_, err := load(parts[0], parts[1])
		hosttest.WantError(t, err, want)
	}
	hosttest.WantError(t, version.CheckStep(version.OfAny("v1.34.5+k3s2"), version.OfAny("v1.34.5+k3s1")), "the older v1.34.5+k3s1")
	hosttest.WantError(t, version.CheckStep(version.OfAny("v1.34.5+k3s1"), version.OfAny("v1.36.0+k3s1")), "would skip")
}

func TestABackupMustBeWhole(t *testing.T) {
	pack := func(names ...string) []byte {
		var archive bytes.Buffer
		zipper := gzip.NewWriter(&archive)
		entries := tar.NewWriter(zipper)
		for _, name := range names {
			hosttest.Must(t, entries.WriteHeader(&tar.Header{Name: name, Size: 2, ModTime: time.Unix(1000, 0)}))
			fmt.Fprint(entries, "{}")
		}
		_, _ = entries.Close(), zipper.Close()
		return archive.Bytes()
	}
	whole := pack(configEntry, joinEntry, caEntry, snapshotEntry)
	if backup, err := (Driver{}).InspectBackup(bytes.NewReader(whole)); err != nil || backup.Created.Unix() != 1000 {
		t.Fatal(backup, err)
	}
	for want, archive := range map[string][]byte{"not whole": whole[:len(whole)-4], "no backup of K3s;": pack(configEntry, caEntry, snapshotEntry), "no backup of K3s": []byte("text")} {
		_, err := Driver{}.InspectBackup(bytes.NewReader(archive))
		hosttest.WantError(t, err, want)
	}
}
